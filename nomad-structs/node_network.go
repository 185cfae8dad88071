package structs

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// NodeNetwork is a network mode that a node offers.
type NodeNetwork struct {
	Mode   string // host, bridge or cni/<name>; every node offers none
	Device string
	CIDR   netip.Prefix
	IP     netip.Addr
	MBits  int

	// Source is the CNI file that defines the network, if one does.
	Source string
	// Problem says why the network takes no new allocations, and how to fix
	// it. It is empty when the network is ready.
	Problem string
	// AddressCapacity is how many allocations the network can address on this
	// node, less leases that are not Berth's. Nil means no known limit.
	AddressCapacity *int64
	// MaxAllocations is a limit other than addresses, or 0. LimitedBy says what
	// sets it, such as "there is only one device eth2".
	MaxAllocations int64  `msg:",omitempty" level:"2"`
	LimitedBy      string `msg:",omitempty" level:"2"`
	// Excludes lists the networks that cannot have allocations on the node while this one has.
	Excludes []NetworkConflict `msg:",omitempty" level:"2"`
	// TakesAddresses is set if the plugins can be told which address to use, and
	// NeedsAddresses if they have none of their own, so that a pool must serve them.
	TakesAddresses bool
	NeedsAddresses bool
	// SharedLink is set if other machines may be on the network's link.
	SharedLink bool `msg:",omitempty" level:"2"`
	// RangeSets has the file's own addresses, if the servers must choose among them: on a
	// shared link for the whole cluster, and otherwise for this node alone.
	RangeSets []RangeSet `msg:",omitempty" level:"2"`
	// MAC is the address that the file gives to every interface, if it has one.
	MAC string `msg:",omitempty" level:"2"`
	// StacksOn names the allocation's own interface that is this network's master, such as eth0. An earlier network must make it.
	StacksOn string `msg:",omitempty" level:"2"`
	// Leased has the addresses in those that host-local has leased to anything but the node's
	// allocations and, without a shared link, the host's own.
	Leased []netip.Addr `msg:",omitempty" level:"2"`
	// HostAddresses has, on a shared link, the host's own, be they in a host network or not.
	HostAddresses []netip.Addr `msg:",omitempty" level:"2"`
	// Subnets are the bridge's. With a cluster network, the bridge takes work
	// only once these are the node's CIDRs, in the same order.
	Subnets []netip.Prefix
}

// Capacity returns how many allocations the network holds on its node, or nil if no limit is known.
func (n *NodeNetwork) Capacity() *int64 {
	if n.MaxAllocations > 0 && (n.AddressCapacity == nil || n.MaxAllocations < *n.AddressCapacity) {
		return new(n.MaxAllocations)
	}
	return n.AddressCapacity
}

// AllocInterface names the interface of a group's network by its place among them.
func AllocInterface(index int) string { return "eth" + strconv.Itoa(index) }

// NetworkConflict names another network that needs the same part of the host.
type NetworkConflict struct {
	Mode  string
	Needs string // such as "device eth2"
}

// NetworkFault is a CNI file that cannot be used.
type NetworkFault struct {
	File    string
	Problem string
}

// HostInterface is one of the host's network interfaces.
type HostInterface struct {
	Mode       string
	Device     string
	MacAddress string
	Speed      int
	Addresses  []HostAddress
	// NoCarrier is set while no other machine can reach it. Its addresses stay the node's, but take no new ports.
	NoCarrier bool `msg:",omitempty" level:"2"`
}

// HostAddress is an address's membership of one host network. A port is taken
// on every address of its host network, and advertised on the first.
type HostAddress struct {
	Family        string // ipv4 or ipv6
	Alias         string // the host network's name; "default" unless configured
	Address       netip.Addr
	ReservedPorts string // such as "22,8000-8100"
}

// Network returns the node's first network with the given mode, or nil.
func (n *Node) Network(mode string) *NodeNetwork {
	for i := range n.NodeResources.Networks {
		if network := &n.NodeResources.Networks[i]; network.Mode == mode {
			return network
		}
	}
	return nil
}

// PortRange is an inclusive range of ports.
type PortRange struct{ First, Last uint16 }

// ParsePortRanges reads a list such as "22,8000-8100".
func ParsePortRanges(list string) ([]PortRange, error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	var ranges []PortRange
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
		last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
		if errFirst != nil || errLast != nil || first == 0 || first > last {
			return nil, fmt.Errorf("%q is not a port from 1 to 65535 or a range such as 8000-8100", strings.TrimSpace(item))
		}
		ranges = append(ranges, PortRange{uint16(first), uint16(last)})
	}
	return ranges, nil
}
