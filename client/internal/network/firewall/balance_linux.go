package firewall

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A connection is balanced by drawing a random slot below 2^order until one exists. More than half of them do,
// so that takes fewer than two draws on average. The rules are thus the same for any number of slots, and need no
// verdict map, for each of whose new elements the kernel would check the whole table.
//
// The number passes through the first packet's priority, since nft cannot read back a key that has numgen in it.

// draws is how many may miss before slot 0 is taken.
const draws = 16

const (
	// beforeTracking sees packets as they arrive.
	beforeTracking = -300
	// beforeOthersFilter answers a call before another chain can drop it in silence.
	beforeOthersFilter = 0 - 10
)

var (
	isTCP = protocolIs(unix.IPPROTO_TCP)
	isUDP = protocolIs(unix.IPPROTO_UDP)

	keepNumber  = rule{&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: first, SourceRegister: true}}
	fromOwnHost = source.isThisHost()
)

func constant(register uint32, value []byte) rule {
	return rule{&expr.Immediate{Register: register, Data: value}}
}

// drawing is the maps and chains that balance one kind of front.
type drawing struct {
	feature string
	// byPort is set if a front is a TCP port of an IPv4 address, and not a whole address.
	byPort bool
}

var virtualDrawing, upstreamDrawing = drawing{feature: virtualFeature}, drawing{feature: upstreamFeature, byPort: true}

func (d drawing) sets() []set {
	front := fields(anyAddress)
	if d.byPort {
		front = fields(anyAddress, nftables.TypeInetService)
	}
	return []set{
		{name: d.feature + ordersMap, key: front, value: fields(nftables.TypeClassID)},
		{
			name: d.feature + slotsMap, key: slices.Concat(front, fields(nftables.TypeClassID)),
			value: fields(anyAddress, nftables.TypeInetService),
		},
	}
}

// forEachFront makes a rule for each family and protocol. load puts the front in the first registers, up to next.
func (d drawing) forEachFront(then func(v family, load rule, next uint32) rule) (rules []rule) {
	if d.byPort {
		load := when(ipv4.load(destination, first), transport(word0+1, portOffset, 2))
		return []rule{when(isTCP, ipv4.only(), then(ipv4, load, word0+2))}
	}
	for _, protocol := range []rule{isTCP, isUDP} {
		for _, v := range families {
			rules = append(rules, when(protocol, v.only(), then(v, v.load(destination, first), word0+v.words())))
		}
	}
	return rules
}

// chains ends with the one named after the feature, which returns if the packet is for no front that has slots.
func (d drawing) chains() []chain {
	roll, draw, balance := d.feature+"_roll", d.feature+"_draw", d.feature+"_balance"
	withOrder := func(then rule) []rule {
		return d.forEachFront(func(v family, load rule, _ uint32) rule {
			return when(load, v.numberFrom(d.feature+ordersMap), then)
		})
	}
	toSlot := d.forEachFront(func(v family, load rule, next uint32) rule {
		return when(load, rule{&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: next}}, v.mapPort(d.feature+slotsMap))
	})
	var rolls []rule
	for order := range maxOrder + 1 {
		random := &expr.Numgen{Register: first, Type: unix.NFT_NG_RANDOM, Modulus: 1 << order}
		rolls = append(rolls, when(
			metaIs(expr.MetaKeyPRIORITY, []byte(numberField(uint32(order)))), rule{random}, keepNumber, rule{&expr.Verdict{Kind: expr.VerdictReturn}},
		))
	}
	giveUp := priorityBecomes(0)
	return []chain{
		{name: roll, rules: rolls},
		{name: draw, rules: slices.Concat(withOrder(jump(roll)), toSlot)},
		{name: balance, rules: slices.Concat(slices.Repeat([]rule{jump(draw)}, draws), []rule{giveUp}, toSlot)},
		{name: d.feature, rules: withOrder(jump(balance))},
	}
}

func (virtualPart) sets() []set {
	return append(virtualDrawing.sets(), set{name: sidecarsSet, key: fields(anyAddress)})
}

func (p virtualPart) chains() []chain {
	const nat, filter, refuse = nftables.ChainTypeNAT, nftables.ChainTypeFilter, "virtual_refuse"
	toVirtual := func(condition rule, next string) (rules []rule) {
		for _, virtual := range p.ranges {
			rules = append(rules, when(condition, familyOf(virtual.Addr()).only(), destination.within(virtual), jump(next)))
		}
		return rules
	}
	output := slices.Concat(toVirtual(nil, virtualFeature), toVirtual(nil, refuse))
	chains := append(virtualDrawing.chains(),
		chain{name: refuse, rules: []rule{
			when(isTCP, rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}),
			{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}},
		}},
		chain{"virtual_output", nat, nftables.ChainHookOutput, beforeOthersDNAT, output},
		chain{"virtual_source", nat, nftables.ChainHookPostrouting, beforeOthersSNAT, p.sourceRules()},
	)
	if p.device == "" {
		return chains
	}
	return append(chains,
		// Only the bridge is served, so that no other machine can use the node as a way in.
		chain{"virtual_prerouting", nat, nftables.ChainHookPrerouting, beforeOthersDNAT, toVirtual(inFrom(p.device), virtualFeature)},
		chain{"virtual_forward", filter, nftables.ChainHookForward, beforeOthersFilter, toVirtual(nil, refuse)},
	)
}

// sourceRules correct the source of a local call, which was chosen for the way to the virtual address.
func (p virtualPart) sourceRules() (rules []rule) {
	if p.device == "" {
		return []rule{when(translated, not(outTo("lo")), fromOwnHost, masquerade)}
	}
	for _, subnet := range p.subnets {
		v := familyOf(subnet.Addr())
		// A tunnel carries only the node's block. Masquerading would end the connection when the tunnel's device changes.
		fromGateway := when(
			constant(first, subnet.Addr().Next().AsSlice()),
			rule{&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(v.nfproto()), RegAddrMin: first}},
		)
		// A sidecar admits the bridge's addresses, and none other of the host's.
		rules = append(rules, when(translated, v.only(), destination.within(subnet), v.in(destination, sidecarsSet), fromOwnHost, fromGateway))
		for _, cluster := range v.filter(p.cluster) {
			rules = append(rules, when(
				translated, v.only(), destination.within(cluster), not(outTo(p.device)), not(source.within(cluster)), fromGateway,
			))
		}
	}
	return rules
}

func (upstreamPart) sets() []set { return upstreamDrawing.sets() }

// chains leaves an upstream without slots alone. Nothing listens there, so its calls are refused.
func (upstreamPart) chains() []chain {
	const nat = nftables.ChainTypeNAT
	fromLoopback := when(translated, ipv4.only(), source.within(loopback), not(destination.within(loopback)), masquerade)
	return append(upstreamDrawing.chains(),
		chain{"upstream_output", nat, nftables.ChainHookOutput, beforeOthersDNAT, []rule{jump(upstreamFeature)}},
		chain{"upstream_source", nat, nftables.ChainHookPostrouting, beforeOthersSNAT, []rule{fromLoopback}},
	)
}

func (sidecarPart) sets() []set { return []set{{name: callersSet, key: fields(anyAddress)}} }

func (p sidecarPart) chains() []chain {
	const nat, filter = nftables.ChainTypeNAT, nftables.ChainTypeFilter
	// The namespace has route_localnet, which would let a neighbour send to its loopback, or pose as that.
	guard := chain{"sidecar_guard", filter, nftables.ChainHookPrerouting, beforeTracking, []rule{
		when(ipv4.only(), destination.within(loopback), not(inFrom("lo")), drop),
		when(ipv4.only(), source.within(loopback), not(inFrom("lo")), drop),
	}}
	if len(p.inbound) == 0 {
		return []chain{guard}
	}
	ports := chain{name: "sidecar_ports"}
	for _, in := range p.inbound {
		ports.rules = append(ports.rules, in.rules()...)
	}
	var admitted []rule
	for _, subnet := range ipv4.filter(p.callers) {
		admitted = append(admitted, when(ipv4.only(), source.within(subnet), toThisHost, jump(ports.name)))
	}
	admitted = append(admitted, when(ipv4.only(), ipv4.in(source, callersSet), toThisHost, jump(ports.name)))
	// A server that was set up for a proxy may accept only calls from 127.0.0.1, as Redis does in its protected mode.
	asProxy := when(
		translated, ipv4.only(), destination.within(loopback), not(inFrom("lo")),
		constant(first, netip.AddrFrom4([4]byte{127, 0, 0, 1}).AsSlice()),
		rule{&expr.NAT{Type: expr.NATTypeSourceNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: first}},
	)
	return []chain{
		guard, ports,
		{"sidecar_prerouting", nat, nftables.ChainHookPrerouting, beforeOthersDNAT, admitted},
		{"sidecar_source", nat, nftables.ChainHookInput, afterOthersSNAT, []rule{asProxy}},
	}
}

func (in Inbound) rules() []rule {
	toPort := when(isTCP, transport(first, portOffset, 2), is(binaryutil.BigEndian.PutUint16(in.Port)))
	toServer := when(
		constant(first, in.To.Addr().AsSlice()), constant(unix.NFT_REG_2, binaryutil.BigEndian.PutUint16(in.To.Port())),
		rule{&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: first, RegProtoMin: unix.NFT_REG_2}},
	)
	if in.To.Port() != in.Port {
		return []rule{when(ipv4.only(), toPort, toServer)}
	}
	// A server that listens only on the allocation's address keeps its calls. Unlike wildcard, transparent
	// also sees a socket in TIME_WAIT, which hides the listener when a caller uses a port again.
	findsWildcard := when(rule{&expr.Socket{Key: expr.SocketKeyWildcard, Register: first}}, is([]byte{1}))
	findsAny := when(rule{&expr.Socket{Key: expr.SocketKeyTransparent, Register: first}}, is([]byte{0}))
	return []rule{when(ipv4.only(), toPort, findsWildcard, toServer), when(toPort, findsAny, accept), when(ipv4.only(), toPort, toServer)}
}

func deleteFlowsIn(namespace string, stale flowFilter) error {
	if namespace == "" {
		return errors.Join(deleteFlows(ipv4, stale), deleteFlows(ipv6, stale))
	}
	file, err := netns.GetFromPath(namespace)
	if err != nil {
		return err
	}
	defer file.Close()
	handle, err := netlink.NewHandleAt(file, unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer handle.Close()
	return errors.Join(deleteFlowsWith(handle, ipv4, stale), deleteFlowsWith(handle, ipv6, stale))
}
