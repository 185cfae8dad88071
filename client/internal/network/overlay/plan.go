package overlay

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// All nodes of all versions must agree on these, and on macOf and gatewayOf.
const (
	vxlanPort = 4789
	vxlanID   = 4646
)

const (
	// What VXLAN adds to a packet: its own header, UDP's, IP's and the inner Ethernet's.
	overheadIPv4, overheadIPv6 = 50, 70
	maxPacket                  = 65535
	minMTUIPv6                 = 1280
)

type mac [6]byte

func (m mac) String() string { return net.HardwareAddr(m[:]).String() }

// macOf derives a tunnel's address from its node, so that peers need not hear of a new device.
func macOf(nodeID string) mac {
	sum := sha256.Sum256([]byte(nodeID))
	sum[0] = sum[0]&^1 | 2 // unicast, locally administered
	return mac(sum[:6])
}

// gatewayOf returns the node's own address in a block, which its bridge and its tunnel share.
func gatewayOf(block netip.Prefix) netip.Addr { return block.Addr().Next() }

// endpointOf returns the address to which peers send a node's traffic.
func endpointOf(node *structs.Node) netip.Addr {
	for _, device := range node.NodeResources.NodeNetworks {
		for _, address := range device.Addresses {
			if address.Alias == structs.DefaultHostNetwork {
				return address.Address
			}
		}
	}
	return netip.Addr{}
}

// underlay is the host's own network, which carries the tunnel.
type underlay struct {
	endpoint netip.Addr
	device   string
	mtu      int
	// addresses are all of the host's, but for the bridge's and the tunnel's.
	addresses []netip.Prefix
}

func (u *underlay) innerMTU() int {
	if u.endpoint.Is4() {
		return min(u.mtu, maxPacket) - overheadIPv4
	}
	return min(u.mtu, maxPacket) - overheadIPv6
}

func (u *underlay) carries(blocks []netip.Prefix) error {
	hasIPv6 := slices.ContainsFunc(blocks, func(block netip.Prefix) bool { return block.Addr().Is6() })
	if short := minMTUIPv6 - u.innerMTU(); short > 0 && hasIPv6 {
		return fmt.Errorf("the MTU of interface %s is too small to tunnel IPv6: raise it from %d to %d", u.device, u.mtu, u.mtu+short)
	}
	return nil
}

func (u *underlay) reaches(endpoint netip.Addr) bool {
	return endpoint.BitLen() == u.endpoint.BitLen() && endpoint != u.endpoint && !endpoint.IsLoopback() && !u.endpoint.IsLoopback()
}

// tunnel is all that the kernel should hold.
type tunnel struct {
	mac       mac
	endpoint  netip.Addr
	mtu       int
	addresses map[netip.Prefix]struct{}
	// A packet takes a route to a peer's gateway, a neighbour entry to that
	// gateway's MAC address, and a forwarding entry to the peer's endpoint.
	routes     map[netip.Prefix]netip.Addr
	neighbours map[netip.Addr]mac
	forwarding map[mac]netip.Addr

	// problem is a fault of this node. unreachable tells of peers whose fault it is.
	problem     error
	unreachable string
}

// planTunnel leaves out whatever overlaps the subnets that the bridge has yet to give up.
func planTunnel(nodeID string, t topology, under *underlay, outgoing []netip.Prefix) *tunnel {
	plan := &tunnel{
		mac: macOf(nodeID), endpoint: under.endpoint, mtu: under.innerMTU(), addresses: map[netip.Prefix]struct{}{},
		routes: map[netip.Prefix]netip.Addr{}, neighbours: map[netip.Addr]mac{}, forwarding: map[mac]netip.Addr{},
	}
	for _, block := range t.Own {
		if !slices.ContainsFunc(outgoing, block.Overlaps) {
			plan.addresses[netip.PrefixFrom(gatewayOf(block), block.Addr().BitLen())] = struct{}{}
		}
	}
	hosts := hostsInside(t, under)
	var unreachable []string
	for _, id := range slices.Sorted(maps.Keys(t.Peers)) {
		peer := t.Peers[id]
		if !under.reaches(peer.Endpoint) {
			unreachable = append(unreachable, id)
			continue
		}
		for _, block := range peer.Blocks {
			if i := slices.IndexFunc(hosts, block.Overlaps); i >= 0 {
				plan.problem = fmt.Errorf("%s, the block of node %s, overlaps the hosts' own %s: "+
					"give cluster_network a range that no host uses", block, id, hosts[i])
			} else if !slices.ContainsFunc(outgoing, block.Overlaps) {
				plan.routes[block] = gatewayOf(block)
				plan.neighbours[gatewayOf(block)] = macOf(id)
				plan.forwarding[macOf(id)] = peer.Endpoint
			}
		}
	}
	if len(unreachable) == 0 {
		return plan
	}
	text := fmt.Sprintf("no tunnel leads from this node's address %s to %s of node %s: "+
		"set network_interface and preferred_address_family so that all nodes have routable addresses of one family",
		under.endpoint, t.Peers[unreachable[0]].Endpoint, unreachable[0])
	// One odd node must not stop the work of all the others.
	if under.endpoint.IsLoopback() || 2*len(unreachable) > len(t.Peers)+1 {
		plan.problem = errors.New(text)
	} else {
		plan.unreachable = text
	}
	return plan
}

// hostsInside returns what the hosts use of the cluster's ranges. A route to it
// through the tunnel could cut the node off.
func hostsInside(t topology, under *underlay) []netip.Prefix {
	candidates := slices.Clone(under.addresses)
	for _, peer := range t.Peers {
		candidates = append(candidates, netip.PrefixFrom(peer.Endpoint, peer.Endpoint.BitLen()))
	}
	var inside []netip.Prefix
	for _, address := range candidates {
		for _, cluster := range t.Network.CIDRs {
			switch {
			case !cluster.Contains(address.Addr()):
			case address.Bits() >= cluster.Bits():
				inside = append(inside, address.Masked())
			default:
				inside = append(inside, netip.PrefixFrom(address.Addr(), address.Addr().BitLen()))
			}
		}
	}
	slices.SortFunc(inside, netip.Prefix.Compare)
	return inside
}
