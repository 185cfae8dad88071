package firewall

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The bridge family has its own numbers for priorities. This one precedes br_netfilter's, which may or may not be loaded.
const guardPriority = -200

func macOf(device string) string {
	link, err := netlink.LinkByName(device)
	if err != nil {
		return ""
	}
	return string(link.Attrs().HardwareAddr)
}

func (bridgeGuard) sets() []set {
	port, number := nftables.TypeIFName, nftables.TypeClassID
	return []set{
		{name: guardedSet, key: fields(port), once: true},
		{name: strayedSet, key: fields(port), once: true, counted: true},
		{name: openMap, key: fields(port), value: fields(number), once: true},
		{name: openSet, key: fields(number, port), once: true},
		{name: sourcesSet, key: fields(port, anyAddress)},
		{name: localSet, key: fields(anyAddress)},
	}
}

func frameOf(protocol uint16) rule {
	return metaIs(expr.MetaKeyPROTOCOL, binaryutil.BigEndian.PutUint16(protocol))
}

// inFrame is only for the bridge family.
func (v family) inFrame() rule {
	if v == ipv4 {
		return frameOf(unix.ETH_P_IP)
	}
	return frameOf(unix.ETH_P_IPV6)
}

func inEachFrame(rulesOf func(family) []rule) (rules []rule) {
	for _, v := range families {
		for _, r := range rulesOf(v) {
			rules = append(rules, when(v.inFrame(), r))
		}
	}
	return rules
}

func (g bridgeGuard) chains() []chain {
	const filter = nftables.ChainTypeFilter
	const nameWords, arpSender = unix.IFNAMSIZ / 4, 14
	from := rule{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: first}}
	to := rule{&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: first}}
	has := func(v family, port rule, s side) rule {
		return when(port, v.load(s, word0+nameWords), v.lookup(sourcesSet))
	}
	isOpen := func(port rule) rule { return when(port, noFamily.numberFrom(openMap)) }
	sender := func(register uint32) rule {
		return rule{&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: arpSender, Len: 4}}
	}
	mac := make([]byte, 6)
	copy(mac, g.mac)
	toHost := rule{
		&expr.Immediate{Register: first, Data: mac},
		&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: first, Base: expr.PayloadBaseLLHeader, Len: 6},
		&expr.Immediate{Register: first, Data: []byte{unix.PACKET_HOST}},
		&expr.Meta{Key: expr.MetaKeyPKTTYPE, Register: first, SourceRegister: true},
	}
	isForHost := when(rule{&expr.Payload{DestRegister: first, Base: expr.PayloadBaseLLHeader, Len: 6}}, is(mac))
	arp, six := frameOf(unix.ETH_P_ARP), ipv6.inFrame()
	const routerAdvertisement = 134
	unspecified := netip.PrefixFrom(netip.IPv6Unspecified(), 128)

	entering := slices.Concat(
		// A port is unknown for a moment while a running allocation is attached anew.
		inEachFrame(func(v family) []rule {
			return []rule{when(from, noFamily.lacks(guardedSet), v.in(source, localSet), v.in(destination, localSet), drop)}
		}),
		[]rule{when(from, noFamily.lacks(guardedSet), accept), when(six, icmp6Types(routerAdvertisement, routerAdvertisement), drop)},
		eachThen(findsNeighbours[:1], six, has(ipv6, from, source), accept), // Routing would void them.
		inEachFrame(func(v family) []rule {
			return []rule{when(v.in(destination, localSet), has(v, from, source), toHost, accept), when(has(v, from, source), accept)}
		}),
		[]rule{
			when(arp, from, sender(word0+nameWords), ipv4.lookup(sourcesSet), accept),
			when(arp, sender(first), is(make([]byte, 4)), accept),
		},
		eachThen(findsNeighbours[:2], six, source.within(linkLocal), accept),
		eachThen(findsNeighbours[:2], six, source.within(unspecified), accept),
		[]rule{
			when(six, source.within(linkLocal), destination.within(linkLocal), isOpen(from), priorityBecomes(0), accept),
			when(six, source.within(linkLocal), destination.within(multicast[ipv6]), isOpen(from), priorityBecomes(0), accept),
			when(from, noFamily.lookup(strayedSet), drop),
		},
	)
	// A port gets what is for its own addresses, which the host has judged. The rest, such as multicast, has no callee to judge by.
	passing := slices.Concat(
		[]rule{when(to, noFamily.lacks(guardedSet), accept), when(arp, accept)},
		eachThen(findsNeighbours, accept),
	)
	isOwn := inEachFrame(func(v family) []rule { return []rule{has(v, to, destination)} })
	sameClass := when(isOpen(from), priorityKey, rule{&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: word0 + 1}}, noFamily.lookup(openSet))
	// A frame for the host is flooded if the bridge has another MAC address by now.
	between := slices.Concat(passing, []rule{when(isForHost, drop)}, eachThen(isOwn, from, noFamily.lookup(guardedSet), accept))
	between = append(between, when(sameClass, priorityBecomes(0), accept), drop)
	fromHost := slices.Concat(passing[:1], eachThen(isOwn, accept), passing[1:], []rule{when(isOpen(to), priorityBecomes(0), accept), drop})
	return []chain{
		{"prerouting", filter, nftables.ChainHookPrerouting, guardPriority, entering},
		{"forward", filter, nftables.ChainHookForward, guardPriority, between},
		{"output", filter, nftables.ChainHookOutput, guardPriority, fromHost},
	}
}
