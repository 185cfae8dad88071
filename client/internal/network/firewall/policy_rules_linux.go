package firewall

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/network/reach"
)

// Policy judges every packet, not only a connection's first. So a connection that a new policy forbids
// ends at once, and a tracked connection of an address's last holder is worth nothing to its next.
//
// nft cannot spell a key made of other look-ups' results, so a peer's number passes through the
// packet's priority, which forwarding overwrites anyway. Marks are left to routing and other firewalls.

const (
	policyPriority = 5
	// beforeNAT and afterNAT see a packet as it is on the wire.
	beforeNAT = -150
	afterNAT  = afterOthersSNAT + 10

	// judged is the priority with which a packet that has passed reaches the host's postrouting chain.
	judged = 0xbe470001
	// A node's NAT hides which of its workloads calls, so the callee's node relies on the caller's to judge. That one may not
	// know of the callee yet. It therefore vouches for the packets that it has judged, by a hop limit that no other has.
	vouchedHops, mostOwnHops = 255, 128
	// unjudgedHops is the most that a node leaves to its workloads' other packets, so that they do not pass for its own, which
	// start with 64. It is still enough for the internet.
	unjudgedHops = 48
	// statusSNAT is set for a connection whose source is translated.
	statusSNAT = 0x10
	// firstEphemeral is the lowest port that Linux gives a caller.
	firstEphemeral = 32768
	// These are labels of a connection: one of the node's checks, and one that was picked up at an answer.
	checkLabel, reversedLabel = 126, 127

	judgeChain, passChain     = "policy_judge", "policy_pass"
	outsiderChain, vouchChain = "policy_outsider", "policy_vouch"
)

var (
	linkLocal = netip.MustParsePrefix("fe80::/10")

	isRelated = hasBits(&expr.Ct{Key: expr.CtKeySTATE, Register: first}, expr.CtStateBitRELATED)
	isUnknown = hasBits(&expr.Ct{Key: expr.CtKeySTATE, Register: first}, expr.CtStateBitNEW|expr.CtStateBitINVALID)
	isReply   = when(rule{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: first}}, is([]byte{1}))
	isHidden  = hasBits(&expr.Ct{Key: expr.CtKeySTATUS, Register: first}, statusSNAT)
	// opensTCP matches a SYN without an ACK.
	opensTCP = when(isTCP, transport(first, 13, 1), masked([]byte{0x12}), is([]byte{0x02}))
	hasPorts = when(rule{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: first}}, noFamily.lookup(portedSet))
	// findsNeighbours matches neighbour and router discovery and multicast listeners' reports, but no redirect.
	findsNeighbours = []rule{icmp6Types(130, 136), icmp6Types(143, 143), protocolIs(unix.IPPROTO_IGMP)}
	// asksDHCP and answersDHCP have a rule for each family.
	asksDHCP    = map[family]rule{ipv4: udpPorts(68, 67), ipv6: udpPorts(546, 547)}
	answersDHCP = map[family]rule{ipv4: udpPorts(67, 68), ipv6: udpPorts(547, 546)}

	priorityKey = rule{&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: first}}
)

func goOn(chain string) rule { return rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

func protocolIs(protocol uint8) rule { return metaIs(expr.MetaKeyL4PROTO, []byte{protocol}) }

func compares(op expr.CmpOp, value []byte) rule {
	return rule{&expr.Cmp{Op: op, Register: first, Data: value}}
}

func icmp6Types(low, high byte) rule {
	test := is([]byte{low})
	if low != high {
		test = when(compares(expr.CmpOpGte, []byte{low}), compares(expr.CmpOpLte, []byte{high}))
	}
	return when(protocolIs(unix.IPPROTO_ICMPV6), transport(first, 0, 1), test)
}

func (s side) port(register uint32) rule { return transport(register, 2*uint32(s), 2) }

func (s side) portIs(op expr.CmpOp, port uint16) rule {
	return when(s.port(first), compares(op, binaryutil.BigEndian.PutUint16(port)))
}

func udpPorts(from, to uint16) rule {
	return when(isUDP, source.portIs(expr.CmpOpEq, from), destination.portIs(expr.CmpOpEq, to))
}

func (s side) isThisHost() rule {
	load := &expr.Fib{Register: first, FlagSADDR: s == source, FlagDADDR: s == destination, ResultADDRTYPE: true}
	return when(rule{load}, is(binaryutil.NativeEndian.PutUint32(unix.RTN_LOCAL)))
}

func priorityBecomes(value uint32) rule {
	return when(constant(first, []byte(numberField(value))), keepNumber)
}

// numberFrom makes the packet's priority what a map has for the key that was loaded, or ends the rule.
func (v family) numberFrom(numbers string) rule {
	return when(rule{&expr.Lookup{SourceRegister: first, DestRegister: first, IsDestRegSet: true, SetName: v.setName(numbers)}}, keepNumber)
}

func (v family) lacks(set string) rule {
	return rule{&expr.Lookup{SourceRegister: first, SetName: v.setName(set), Invert: true}}
}

func labelBits(label int) []byte {
	var words [2]uint64
	words[label/64] = 1 << (label % 64)
	return slices.Concat(binaryutil.NativeEndian.PutUint64(words[0]), binaryutil.NativeEndian.PutUint64(words[1]))
}

func hasLabel(label int) rule {
	return when(rule{&expr.Ct{Key: expr.CtKeyLABELS, Register: first}}, masked(labelBits(label)), not(is(make([]byte, 16))))
}

func addLabel(label int) rule {
	return when(constant(first, labelBits(label)), rule{&expr.Ct{Key: expr.CtKeyLABELS, Register: first, SourceRegister: true}})
}

func eachThen(conditions []rule, action ...rule) (rules []rule) {
	for _, condition := range conditions {
		rules = append(rules, when(condition, when(action...)))
	}
	return rules
}

func policySets() []set {
	number, protocol, port := nftables.TypeClassID, nftables.TypeInetProto, nftables.TypeInetService
	sets := []set{
		{name: portedSet, key: fields(protocol), once: true},
		{name: strayedSet, key: fields(nftables.TypeNFProto), once: true, counted: true},
	}
	add := func(like set, names ...string) {
		for _, like.name = range names {
			sets = append(sets, like)
		}
	}
	add(set{key: fields(anyAddress), value: fields(number)}, classesMap, groupsMap)
	add(set{key: fields(anyAddress, port), value: fields(number)}, mappedClassesMap, mappedGroupsMap)
	add(set{key: fields(anyAddress)}, limitedInSet, limitedOutSet, nodesSet, localSet, hostSet, leasedSet, fromNodes, fromAnybody)
	add(set{key: fields(anyAddress, port)}, declaredSet, mappedLimitedSet, fromNodes+portsSuffix, fromAnybody+portsSuffix)
	add(set{key: fields(anyAddress, anyAddress)}, resolversSet, fromNode)
	add(set{key: fields(anyAddress, anyAddress, port)}, fromNode+portsSuffix)
	add(set{key: fields(anyAddress), counted: true}, droppedInSet, droppedOutSet)
	add(set{key: fields(number, anyAddress), ranges: true}, openingsInSet, openingsOutSet)
	add(set{key: fields(number, anyAddress, port), ranges: true}, openingsInSet+portsSuffix, openingsOutSet+portsSuffix)
	for _, half := range []string{ownIngress, ownEgress, peerIngress, peerEgress} {
		add(set{key: fields(number, anyAddress)}, half)
		add(set{key: fields(number, anyAddress, port)}, half+portsSuffix)
	}
	return sets
}

// view reads a packet of one family as a call, or as the answer to one.
type view struct {
	family
	name           string
	caller, callee side
}

func (v family) asCall() view   { return view{v, "call", source, destination} }
func (v family) asAnswer() view { return view{v, "answer", destination, source} }

func (w view) chain(step string) string { return w.setName("policy_" + w.name + "_" + step) }

// calleePort loads the callee's address and port.
func (w view) calleePort() rule {
	return when(hasPorts, w.load(w.callee, first), w.callee.port(word0+w.words()))
}

// numbersOf has two ways of finding an end's number: as its class, and as its group.
func (w view) numbersOf(s side) []rule {
	return []rule{when(w.load(s, first), w.numberFrom(classesMap)), when(w.load(s, first), w.numberFrom(groupsMap))}
}

// mappedNumbers is numbersOf for a callee that is called at a mapped port.
func (w view) mappedNumbers() []rule {
	return []rule{when(w.calleePort(), w.numberFrom(mappedClassesMap)), when(w.calleePort(), w.numberFrom(mappedGroupsMap))}
}

// grants matches a call for which a pair of sets has a key, of some words, with or without the port.
func (w view) grants(set string, key rule, words uint32) []rule {
	return []rule{when(key, w.lookup(set)), when(hasPorts, key, w.callee.port(word0+words), w.lookup(set+portsSuffix))}
}

// passes matches a call for which a pair of sets has one end's number with the other's address.
func (w view) passes(set string, numbers []rule, other side) (matches []rule) {
	for _, number := range numbers {
		for _, grant := range w.grants(set, when(priorityKey, w.load(other, word0+1)), 1+w.words()) {
			matches = append(matches, when(number, grant))
		}
	}
	return matches
}

// chains judge the caller's egress and then the callee's ingress. At least one of the two is local.
func (w view) chains() []chain {
	const dnsPort = 53
	pass, refuse, ingress := goOn(passChain), goOn(w.chain("refused")), goOn(w.chain("ingress"))
	callers, callees, mapped := w.numbersOf(w.caller), w.numbersOf(w.callee), w.mappedNumbers()
	isDeclared := when(w.calleePort(), w.lookup(declaredSet))
	pair := when(w.load(w.caller, first), w.load(w.callee, word0+w.words()))
	// Other nodes may have some of this host's addresses too, such as that of Docker's bridge.
	vouched := not(w.caller.isThisHost())
	fromHost := w.in(w.caller, hostSet)
	// hidden matches a workload's call from behind a node's address, to which that address's cidrs must not apply.
	var hidden []rule
	if w.caller == source {
		vouched, fromHost = when(vouched, w.hopsAbove(mostOwnHops)), when(fromHost, w.hopsAbove(unjudgedHops))
		isNode := w.in(source, nodesSet)
		hidden = []rule{w.in(source, hostSet), when(isNode, vouched), when(isNode, w.hopsAre(expr.CmpOpLte, unjudgedHops))}
	}
	renews := func(local side) rule {
		if local == source {
			return when(asksDHCP[w.family], w.in(local, leasedSet))
		}
		return when(answersDHCP[w.family], w.in(local, leasedSet))
	}
	step := func(name string, rules ...[]rule) chain {
		made := chain{name: w.chain(name)}
		for _, r := range slices.Concat(rules...) {
			made.rules = append(made.rules, when(w.only(), r))
		}
		return made
	}
	return []chain{
		step("refused", []rule{w.in(w.caller, droppedOutSet), w.in(w.callee, droppedInSet), drop}),
		step("hidden", eachThen(w.grants(fromAnybody, w.load(w.callee, first), w.words()), pass), []rule{refuse}),
		step("own_ingress",
			[]rule{when(isDeclared, pass)},
			eachThen(w.passes(ownIngress, callers, w.callee), pass),
			[]rule{when(callers[0], refuse), when(w.notIn(w.callee, limitedInSet), pass), when(fromHost, pass)},
			eachThen(w.grants(fromNode, pair, 2*w.words()), vouched, pass),
			eachThen(w.grants(fromNodes, w.load(w.callee, first), w.words()), w.in(w.caller, nodesSet), vouched, pass),
			[]rule{when(renews(w.callee), pass)},
			eachThen(hidden, goOn(w.chain("hidden"))),
			eachThen(w.passes(openingsInSet, callees, w.caller), pass),
			[]rule{refuse},
		),
		step("ingress",
			[]rule{when(w.in(w.callee, localSet), goOn(w.chain("own_ingress"))), when(isDeclared, pass)},
			eachThen(w.passes(peerIngress, callees, w.caller), pass),
			[]rule{when(callees[0], refuse), when(w.calleePort(), w.lacks(mappedLimitedSet), pass)},
			eachThen(w.passes(peerIngress, mapped, w.caller), pass),
			[]rule{when(mapped[0], refuse), pass},
		),
		step("own_egress",
			eachThen(w.passes(ownEgress, slices.Concat(callees, mapped), w.caller), ingress),
			[]rule{when(hasPorts, w.callee.portIs(expr.CmpOpEq, dnsPort), pair, w.lookup(resolversSet), ingress)},
			[]rule{when(callees[0], refuse), when(mapped[0], refuse)},
			eachThen(w.passes(openingsOutSet, callers, w.callee), pass),
			[]rule{when(renews(w.caller), pass), refuse},
		),
		step("egress",
			[]rule{when(w.notIn(w.caller, limitedOutSet), ingress), when(w.in(w.caller, localSet), goOn(w.chain("own_egress")))},
			eachThen(w.passes(peerEgress, callers, w.callee), ingress),
			[]rule{refuse},
		),
	}
}

// judgeChains decide on a packet of which one end is local. onPass is what they do with one that passes.
func judgeChains(onPass rule) []chain {
	chains := []chain{{name: passChain, rules: []rule{when(onPass, accept)}}}
	for _, v := range families {
		chains = slices.Concat(chains, v.asCall().chains(), v.asAnswer().chains())
	}
	read := func(as func(family) view, conditions ...rule) []rule {
		return inEachFamily(func(v family) []rule { return []rule{when(when(conditions...), goOn(as(v).chain("egress")))} })
	}
	// The kernel takes whoever speaks first for the caller of a connection that is older than its tracking.
	looksLikeAnswer := when(isUnknown, isTCP,
		source.portIs(expr.CmpOpLt, firstEphemeral), destination.portIs(expr.CmpOpGte, firstEphemeral))
	return append(chains, chain{name: judgeChain, rules: slices.Concat(
		read(family.asCall, opensTCP),
		[]rule{when(hasLabel(checkLabel), accept), when(isRelated, accept), when(looksLikeAnswer, addLabel(reversedLabel))},
		read(family.asCall, isReply, hasLabel(reversedLabel)),
		read(family.asAnswer, isReply),
		read(family.asAnswer, hasLabel(reversedLabel)),
		read(family.asAnswer, looksLikeAnswer),
		eachThen(findsNeighbours, accept),
		read(family.asCall),
	)})
}

func judgeIfLocal(sides ...side) []rule {
	return inEachFamily(func(v family) (rules []rule) {
		for _, s := range sides {
			rules = append(rules, when(v.in(s, localSet), goOn(judgeChain)))
		}
		return rules
	})
}

func (hostPolicy) sets() []set { return policySets() }

func (p hostPolicy) chains() []chain {
	const filter = nftables.ChainTypeFilter
	const redirect4, redirect6 = 5, 137
	isCheck := hasBits(&expr.Meta{Key: expr.MetaKeyMARK, Register: first}, reach.CheckMark)
	output := []rule{
		when(isCheck, addLabel(checkLabel)),
		when(isCheck, accept),
		// The guard has the host route within the bridge, on purpose.
		when(outTo(p.device), protocolIs(unix.IPPROTO_ICMP), transport(first, 0, 1), is([]byte{redirect4}), drop),
		when(outTo(p.device), icmp6Types(redirect6, redirect6), drop),
	}
	leaving := []rule{when(metaIs(expr.MetaKeyPRIORITY, []byte(numberField(judged))), goOn(vouchChain))}
	leaving = append(leaving, inEachFamily(func(v family) []rule {
		return []rule{
			// Only an outdated table does not know a caller on the bridge.
			when(inFrom(p.device), isHidden, not(isReply), v.hopsAbove(unjudgedHops), v.hopsBecome(unjudgedHops)),
			when(v.in(destination, limitedInSet), v.notIn(destination, localSet), goOn(outsiderChain)),
			when(v.asCall().calleePort(), v.lookup(mappedLimitedSet), goOn(outsiderChain)),
		}
	})...)
	return append(judgeChains(priorityBecomes(judged)),
		chain{name: outsiderChain, rules: outsiderRules()},
		chain{name: vouchChain, rules: vouchRules()},
		chain{"policy_input", filter, nftables.ChainHookInput, policyPriority, judgeIfLocal(source)},
		chain{"policy_forward", filter, nftables.ChainHookForward, policyPriority, judgeIfLocal(source, destination)},
		chain{"policy_output", filter, nftables.ChainHookOutput, policyPriority, append(output, judgeIfLocal(destination)...)},
		chain{"policy_postrouting", filter, nftables.ChainHookPostrouting, afterNAT, leaving},
	)
}

// vouchRules are for a packet of a local allocation's that has passed.
func vouchRules() []rule {
	done := when(priorityBecomes(0), accept)
	rules := []rule{when(not(isHidden), done), when(isReply, done)}
	rules = append(rules, inEachFamily(func(v family) []rule {
		w := v.asCall()
		known := eachThen([]rule{w.numbersOf(destination)[0], w.mappedNumbers()[0]}, v.hopsBecome(vouchedHops), done)
		return append(known, when(v.hopsAbove(unjudgedHops), v.hopsBecome(unjudgedHops)))
	})...)
	return append(rules, done)
}

func (v family) hopsField() (offset, size uint32) {
	if v == ipv4 {
		return 8, 2 // The checksum is mended by words, so the protocol is written too.
	}
	return 7, 1
}

func (v family) hopsAbove(hops byte) rule { return v.hopsAre(expr.CmpOpGt, hops) }

func (v family) hopsAre(op expr.CmpOp, hops byte) rule {
	offset, _ := v.hopsField()
	load := &expr.Payload{DestRegister: first, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 1}
	return when(rule{load}, compares(op, []byte{hops}))
}

func (v family) hopsBecome(hops byte) rule {
	const checksumOffset = 10
	offset, size := v.hopsField()
	write := &expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: first, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size,
	}
	if v == ipv6 {
		return when(constant(first, []byte{hops}), rule{write})
	}
	write.CsumType, write.CsumOffset = expr.CsumTypeInet, checksumOffset
	return rule{
		&expr.Payload{DestRegister: first, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: first, DestRegister: first, Len: size, Mask: []byte{0, 0xff}, Xor: []byte{hops, 0}},
		write,
	}
}

// outsiderRules judge what else leaves with this host's address, which other nodes admit for the sake of its workloads.
func outsiderRules() []rule {
	passing := []rule{when(not(source.isThisHost())), isReply, isRelated, hasLabel(checkLabel), hasLabel(reversedLabel)}
	opened := inEachFamily(func(v family) []rule {
		w := v.asCall()
		return w.passes(openingsInSet, slices.Concat(w.numbersOf(destination), w.mappedNumbers()), source)
	})
	asOwn := inEachFamily(func(v family) []rule { return []rule{when(v.hopsAbove(mostOwnHops), v.hopsBecome(mostOwnHops))} })
	return slices.Concat(
		eachThen(slices.Concat(passing, findsNeighbours), accept), asOwn, eachThen(opened, priorityBecomes(0), accept), []rule{drop},
	)
}

func (insidePolicy) sets() []set { return policySets() }

func (p insidePolicy) chains() []chain {
	arriving, leaving := []rule{when(inFrom("lo"), accept)}, []rule{when(outTo("lo"), accept)}
	if p.bridged != "" {
		arriving, leaving = append(arriving, when(inFrom(p.bridged), accept)), append(leaving, when(outTo(p.bridged), accept))
	}
	// What remains arrives for a group of addresses, or for one that the cluster does not know of.
	arriving = slices.Concat(arriving, judgeIfLocal(destination), eachThen(findsNeighbours, accept), inEachFamily(func(v family) []rule {
		rules := []rule{when(answersDHCP[v], accept)}
		if p.openClass == 0 {
			return rules
		}
		isOfClass := when(priorityKey, is([]byte(numberField(p.openClass))))
		class := v.asCall().numbersOf(source)[0]
		return append(rules, when(v.in(source, limitedOutSet), drop), when(class, not(isOfClass), drop), accept)
	}), []rule{drop})
	// No other end could tell whose a link-local address is, so only the answers to outsiders use one.
	strays := when(rule{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: first}}, noFamily.lookup(strayedSet), drop)
	toLinkLocal := when(ipv6.only(), destination.within(linkLocal))
	leaving = slices.Concat(leaving, eachThen(findsNeighbours, accept), []rule{when(toLinkLocal, isReply, accept), when(toLinkLocal, strays)},
		judgeIfLocal(source), inEachFamily(func(v family) []rule { return []rule{when(asksDHCP[v], accept)} }), []rule{strays})
	const filter = nftables.ChainTypeFilter
	return append(judgeChains(priorityBecomes(0)),
		chain{"policy_prerouting", filter, nftables.ChainHookPrerouting, beforeNAT, arriving},
		chain{"policy_postrouting", filter, nftables.ChainHookPostrouting, afterNAT, leaving},
	)
}
