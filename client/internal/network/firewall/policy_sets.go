package firewall

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
)

// These sets describe the cluster's workloads, and every table that enforces policy has the same of them.
const (
	// classesMap leads from a workload's address to the number of its class, and groupsMap to that of its group.
	classesMap = "classes"
	groupsMap  = "groups"
	// limitedInSet and limitedOutSet hold the addresses whose ingress, or egress, a policy limits.
	limitedInSet  = "limited_in"
	limitedOutSet = "limited_out"
	// declaredSet holds the addresses and ports that every namespace may call.
	declaredSet = "declared"
	// The same for a node's address and a port that is mapped there.
	mappedClassesMap = "mapped_classes"
	mappedGroupsMap  = "mapped_groups"
	mappedLimitedSet = "mapped_limited"
	// nodesSet holds the addresses behind which other nodes' workloads may call.
	nodesSet = "nodes"
	// portedSet holds the protocols that have ports.
	portedSet = "ported"
)

// These describe the allocations for which a table enforces policy.
const (
	localSet = "local"
	// resolversSet pairs an address with its name servers.
	resolversSet = "resolvers"
	// hostSet holds, in an allocation's namespace, the addresses of its host, whose table has judged what it sends.
	hostSet = "host"
	// leasedSet holds the addresses that come from DHCP.
	leasedSet = "leased"
	// These three count. The last is for what leaves with an address that is not the allocation's.
	droppedInSet  = "dropped_in"
	droppedOutSet = "dropped_out"
	strayedSet    = "strayed"
)

// Each of these is two sets: one for every port and protocol, and one with portsSuffix whose keys end with a port.
const (
	// The first four pair a class or a group with a local address. They are named for the
	// direction that passes, and for whether that is the local end's or the other's.
	ownIngress  = "own_ingress"
	ownEgress   = "own_egress"
	peerIngress = "peer_ingress"
	peerEgress  = "peer_egress"
	// fromNode pairs a node's address with a local one, and fromNodes has the local ones that any node may call.
	fromNode  = "from_node"
	fromNodes = "from_nodes"
	// fromAnybody has the local addresses that every workload may call, for which no node need vouch.
	fromAnybody = "from_anybody"
	// openingsInSet and openingsOutSet pair a class or a group with a range of outsiders.
	openingsInSet  = "openings_in"
	openingsOutSet = "openings_out"

	portsSuffix = "_ports"
)

// The bridge's guard has these besides localSet and strayedSet, whose keys are there the names of the bridge's ports.
const (
	guardedSet = "guarded"
	// sourcesSet pairs a port with its addresses.
	sourcesSet = "sources"
	// openMap leads from the port of an allocation that no policy limits to its class, and openSet pairs the two.
	openMap = "open"
	openSet = "open_to"
)

var portedProtocols = []uint8{syscall.IPPROTO_TCP, syscall.IPPROTO_UDP, 132} // The last is SCTP.

func numberField(number uint32) string { return string(binary.NativeEndian.AppendUint32(nil, number)) }

func deviceField(name string) string {
	const size = 16
	return name + string(make([]byte, size-len(name)))
}

func member(set string, v family, key string) element { return element{slot: slot{set, v, key}} }

func addressMembers(set string, addresses ...netip.Addr) (all []element) {
	for _, address := range addresses {
		all = append(all, member(set, familyOf(address), bytesOf(address)))
	}
	return all
}

func portedMembers() (all []element) {
	for _, protocol := range portedProtocols {
		all = append(all, member(portedSet, noFamily, string([]byte{protocol})))
	}
	return all
}

// strayedMembers are for a table in a namespace, where the key is the packet's family.
func strayedMembers(allocID string) (all []element) {
	const nfprotoIPv4, nfprotoIPv6 = "\x02", "\x0a"
	for _, key := range []string{nfprotoIPv4, nfprotoIPv6} {
		all = append(all, element{slot: slot{strayedSet, noFamily, key}, comment: allocID})
	}
	return all
}

// grantMembers lets calls to some ports pass, for a key that ends with a local address.
func grantMembers(set, prefix string, local netip.Addr, ports netpolicy.Ports) (all []element) {
	v, key := familyOf(local), prefix+bytesOf(local)
	if ports.All {
		return []element{member(set, v, key)}
	}
	for _, port := range ports.List {
		all = append(all, member(set+portsSuffix, v, key+portBytes(port)))
	}
	return all
}

// openingMembers merges openings, since the kernel refuses ranges that overlap.
func openingMembers(set string, number uint32, openings []netpolicy.Opening) (all []element) {
	var wide netipx.IPSetBuilder
	byPort := map[uint16]*netipx.IPSetBuilder{}
	for _, opening := range openings {
		if opening.Ports.All {
			wide.AddPrefix(opening.CIDR)
		}
		for _, port := range opening.Ports.List {
			if byPort[port] == nil {
				byPort[port] = &netipx.IPSetBuilder{}
			}
			byPort[port].AddPrefix(opening.CIDR)
		}
	}
	add := func(set string, addresses *netipx.IPSet, port string) {
		for _, r := range addresses.Ranges() {
			key := numberField(number) + bytesOf(r.From()) + port + numberField(number) + bytesOf(r.To()) + port
			all = append(all, member(set, familyOf(r.From()), key))
		}
	}
	everything, _ := wide.IPSet() // The servers have refused invalid ranges.
	add(set, everything, "")
	for port, builder := range byPort {
		addresses, _ := builder.IPSet()
		add(set+portsSuffix, addresses, portBytes(port))
	}
	return all
}
