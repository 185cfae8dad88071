package overlay

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/client/internal/network/wireguard"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// All nodes of all versions must agree on these, and on macOf and gatewayOf.
const (
	vxlanPort = 4789
	vxlanID   = 4646
)

const (
	// What a tunnel adds to a packet over IPv4: its own header, UDP's and IP's, and an Ethernet header or a tag.
	overheadVXLAN, overheadWireGuard = 50, 60
	extraOverheadIPv6                = 20

	maxPacket  = 65535
	minMTUIPv6 = 1280
)

func isWireGuard(g structs.Generation) bool { return g != structs.GenerationVXLAN }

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

// innerMTU returns the size of the packets that fit through every one of the tunnels.
func (u *underlay) innerMTU(tunnels structs.Tunnels) int {
	overhead := overheadVXLAN
	if slices.ContainsFunc(tunnels.Generations, isWireGuard) {
		overhead = overheadWireGuard
	}
	if u.endpoint.Is6() {
		overhead += extraOverheadIPv6
	}
	return min(u.mtu, maxPacket) - overhead
}

func (u *underlay) carries(blocks []netip.Prefix, tunnels structs.Tunnels) error {
	hasIPv6 := slices.ContainsFunc(blocks, func(block netip.Prefix) bool { return block.Addr().Is6() })
	if short := minMTUIPv6 - u.innerMTU(tunnels); short > 0 && hasIPv6 {
		return fmt.Errorf("the MTU of interface %s is too small to tunnel IPv6: raise it from %d to %d", u.device, u.mtu, u.mtu+short)
	}
	return nil
}

func (u *underlay) reaches(endpoint netip.Addr) bool {
	return endpoint.BitLen() == u.endpoint.BitLen() && endpoint != u.endpoint && !endpoint.IsLoopback() && !u.endpoint.IsLoopback()
}

// planner has all but the peers that a plan depends on.
type planner struct {
	tunnels structs.Tunnels
	// own are the tunnels that this node is in, in the order of the cluster's.
	own   []structs.Generation
	under *underlay
	// outgoing are the subnets that the bridge has yet to give up. Whatever overlaps them is left out.
	outgoing []netip.Prefix
	hosts    []netip.Prefix
}

// plan is what the kernel should hold for some peers.
type plan struct {
	routes map[netip.Prefix]structs.Generation
	// In VXLAN a packet takes a route to a peer's gateway, a neighbour entry to
	// that gateway's MAC address, and a forwarding entry to the peer's endpoint.
	neighbours map[netip.Addr]mac
	forwarding map[mac]netip.Addr
	// In WireGuard it takes a route to the device, which finds the peer by its blocks.
	peers [structs.TunnelSlots]wireguard.Peers

	// unmoved lists the peers that are reached in another tunnel than the target, and unreachable those that none leads to.
	unmoved, unreachable []string
	// overlap is a fault of this node.
	overlap error
}

func (p *planner) plan(peers map[string]peer) *plan {
	next := &plan{
		routes: map[netip.Prefix]structs.Generation{}, neighbours: map[netip.Addr]mac{}, forwarding: map[mac]netip.Addr{},
		peers: [...]wireguard.Peers{{}, {}},
	}
	for _, id := range slices.Sorted(maps.Keys(peers)) {
		switch peer := peers[id]; {
		case len(peer.Blocks) == 0:
		case p.under.reaches(peer.Endpoint):
			p.add(next, id, peer)
		default:
			next.unreachable = append(next.unreachable, id)
		}
	}
	return next
}

func (p *planner) add(to *plan, id string, peer peer) {
	var blocks []netip.Prefix
	for _, block := range peer.Blocks {
		if i := slices.IndexFunc(p.hosts, block.Overlaps); i >= 0 {
			to.overlap = fmt.Errorf("%s, the block of node %s, overlaps the hosts' own %s: "+
				"give cluster_network a range that no host uses", block, id, p.hosts[i])
		} else if !slices.ContainsFunc(p.outgoing, block.Overlaps) {
			blocks = append(blocks, block)
		}
	}
	shared := slices.DeleteFunc(slices.Clone(p.own), func(g structs.Generation) bool { return !peer.has(g) })
	if len(blocks) == 0 || len(shared) == 0 {
		return
	}
	// Traffic stays in the oldest tunnel until the target is known to work. VXLAN has no handshake to tell.
	target, via := p.tunnels.Target(), shared[0]
	if shared[len(shared)-1] == target && (peer.Moved == p.tunnels.Change || target == structs.GenerationVXLAN) {
		via = target
	}
	if via != target {
		to.unmoved = append(to.unmoved, id)
	}
	for _, block := range blocks {
		to.routes[block] = via
	}
	for _, g := range shared {
		if key, found := peer.Ends.Key(g); found {
			to.peers[g.Slot()][key.Public] = wireguard.Peer{
				Endpoint: netip.AddrPortFrom(peer.Endpoint, g.Port()), Blocks: blocks, Probe: g == target && via != target,
			}
			continue
		}
		hardware := macOf(id)
		to.forwarding[hardware] = peer.Endpoint
		for _, block := range blocks {
			to.neighbours[gatewayOf(block)] = hardware
		}
	}
}

// addresses returns those that each of the node's tunnels has.
func (p *planner) addresses(own []netip.Prefix) map[netip.Prefix]struct{} {
	addresses := map[netip.Prefix]struct{}{}
	for _, block := range own {
		if !slices.ContainsFunc(p.outgoing, block.Overlaps) {
			addresses[netip.PrefixFrom(gatewayOf(block), block.Addr().BitLen())] = struct{}{}
		}
	}
	return addresses
}

// explainUnreachable returns a warning if that is the peers' fault, and a problem if it is this node's.
func (p *planner) explainUnreachable(ids []string, peers map[string]peer) (warning string, problem error) {
	if len(ids) == 0 {
		return "", nil
	}
	text := fmt.Sprintf("no tunnel leads from this node's address %s to %s of node %s: "+
		"set network_interface and preferred_address_family so that all nodes have routable addresses of one family",
		p.under.endpoint, peers[ids[0]].Endpoint, ids[0])
	// One odd node must not stop the work of all the others.
	if p.under.endpoint.IsLoopback() || 2*len(ids) > len(peers)+1 {
		return "", errors.New(text)
	}
	return text, nil
}

// sealed returns the cluster's ranges, less what is on the host's own links. under may be nil.
func sealed(cluster []netip.Prefix, under *underlay) []netip.Prefix {
	var builder netipx.IPSetBuilder
	for _, cidr := range cluster {
		builder.AddPrefix(cidr)
	}
	if under != nil {
		for _, own := range inside(cluster, under.addresses) {
			builder.RemovePrefix(own)
		}
	}
	set, _ := builder.IPSet() // It leaves out an invalid prefix.
	return set.Prefixes()
}

// hostsInside returns what the hosts use of the cluster's ranges. A route to it
// through the tunnel could cut the node off.
func hostsInside(t topology, under *underlay) []netip.Prefix {
	candidates := slices.Clone(under.addresses)
	for _, peer := range t.Peers {
		candidates = append(candidates, netip.PrefixFrom(peer.Endpoint, peer.Endpoint.BitLen()))
	}
	return inside(t.Network.CIDRs, candidates)
}

func inside(ranges, addresses []netip.Prefix) (used []netip.Prefix) {
	for _, address := range addresses {
		for _, cluster := range ranges {
			switch {
			case !cluster.Contains(address.Addr()):
			case address.Bits() >= cluster.Bits():
				used = append(used, address.Masked())
			default:
				used = append(used, netip.PrefixFrom(address.Addr(), address.Addr().BitLen()))
			}
		}
	}
	slices.SortFunc(used, netip.Prefix.Compare)
	return used
}
