package firewall

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
)

var (
	loopback  = netip.MustParsePrefix("127.0.0.0/8")
	loopback6 = netip.MustParsePrefix("::1/128")
	multicast = map[family]netip.Prefix{ipv4: netip.MustParsePrefix("224.0.0.0/4"), ipv6: netip.MustParsePrefix("ff00::/8")}
)

// Of the NAT chains on a hook, the first that translates a connection decides. iptables has the usual priorities.
const (
	beforeOthersDNAT = -100 - 10
	beforeOthersSNAT = 100 - 10
	afterOthersSNAT  = 100 + 10
	// afterOthersFilter lets the forward chain see the mark of what BERTH-ADMIN has accepted.
	afterOthersFilter = 0 + 10
)

// The chains that are reached by jumps.
const mapPortsChain, toBridgeChain, toTunnelChain = "map_ports", "to_bridge", "to_tunnel"

type chain struct {
	name string
	// kind, hook and priority are unset for a chain that is reached by jumps.
	kind     nftables.ChainType
	hook     *nftables.ChainHook
	priority nftables.ChainPriority
	rules    []rule
}

var portSets = []set{
	{
		name: portsMap, key: fields(anyAddress, nftables.TypeInetProto, nftables.TypeInetService),
		value: fields(anyAddress, nftables.TypeInetService),
	},
	{name: anyPortsMap, key: fields(nftables.TypeInetProto, nftables.TypeInetService), value: fields(anyAddress, nftables.TypeInetService)},
}

func (shape) sets() []set {
	sets := slices.Clone(portSets)
	for _, name := range []string{peersSet, allocationsSet, masqueradedSet, proxiedSet} {
		sets = append(sets, set{name: name, key: fields(anyAddress)})
	}
	return append(sets, set{name: hairpinSet, key: fields(anyAddress, anyAddress)})
}

func (s shape) chains() []chain {
	const nat, filter = nftables.ChainTypeNAT, nftables.ChainTypeFilter
	return []chain{
		{name: mapPortsChain, rules: inEachFamily(mapPortsRules)},
		{name: toBridgeChain, rules: s.toBridgeRules()},
		{name: toTunnelChain, rules: s.toTunnelRules()},
		{"prerouting", nat, nftables.ChainHookPrerouting, beforeOthersDNAT, []rule{
			// NAT precedes the kernel's own check, so a neighbour could reach the ports that are mapped on loopback.
			when(ipv4.only(), destination.within(loopback), accept),
			when(toThisHost, jump(mapPortsChain)),
		}},
		{"output", nat, nftables.ChainHookOutput, beforeOthersDNAT, []rule{
			when(ipv6.only(), destination.within(loopback6), accept), // Linux cannot forward it.
			when(toThisHost, jump(mapPortsChain)),
		}},
		{"input", filter, nftables.ChainHookInput, afterOthersFilter, s.inputRules()},
		{"forward", filter, nftables.ChainHookForward, afterOthersFilter, s.forwardRules()},
		// The output hook would still see the device that a packet was bound for before its DNAT.
		{"sealed", filter, nftables.ChainHookPostrouting, afterOthersFilter, s.sealRules(true)},
		{"source_inside", nat, nftables.ChainHookPostrouting, beforeOthersSNAT, inEachFamily(s.insideRules)},
		{"source_outside", nat, nftables.ChainHookPostrouting, afterOthersSNAT, inEachFamily(s.outsideRules)},
	}
}

func inEachFamily(rulesOf func(family) []rule) (rules []rule) {
	for _, v := range families {
		for _, r := range rulesOf(v) {
			rules = append(rules, when(v.only(), r))
		}
	}
	return rules
}

func mapPortsRules(v family) []rule {
	return []rule{
		when(v.load(destination, first), service(word0+v.words()), v.mapPort(portsMap)),
		when(service(word0), v.mapPort(anyPortsMap)),
	}
}

func (s shape) inputRules() (rules []rule) {
	if s.tunnel != (Tunnel{}) {
		rules = append(rules, when(carries(s.tunnel), jump(toTunnelChain)))
	}
	// A port on 127.0.0.1 needs route_localnet, which would let tasks reach all that listens on the host's loopback.
	return append(rules, when(ipv4.only(), destination.within(loopback), not(inFrom("lo")), not(established), not(translated), drop))
}

// sealRules keep what is meant for an encrypted tunnel from taking another route, as it would while the tunnel is down.
func (s shape) sealRules(fromHost bool) (rules []rule) {
	elsewhere := when(not(outTo("lo")), not(outTo(s.device)))
	for _, tunnel := range s.wireGuard.Through {
		elsewhere = when(elsewhere, not(outTo(tunnel)))
	}
	for _, sealed := range s.wireGuard.Sealed {
		v := familyOf(sealed.Addr())
		leaks := when(v.only(), destination.within(sealed), elsewhere)
		if fromHost { // A range that covers a node by mistake must not cut the two off from each other.
			leaks = when(leaks, v.notIn(destination, peersSet))
		}
		rules = append(rules, when(leaks, drop))
	}
	return rules
}

func (s shape) forwardRules() []rule {
	rules := s.sealRules(false)
	if s.tunnel != (Tunnel{}) {
		// NAT would give a task's packets this node's address, which its peers admit.
		rules = append(rules, when(inFrom(s.device), carries(s.tunnel), drop))
		rules = append(rules, inEachFamily(func(v family) []rule {
			return []rule{
				when(v.in(source, allocationsSet), carries(s.tunnel), drop),
				// This is for Docker's own networks. A node that routes between two others passes their packets on.
				when(v.in(destination, peersSet), v.notIn(source, peersSet), carries(s.tunnel), drop),
			}
		})...)
	}
	if s.bridged {
		rules = append(rules, when(outTo(s.device), jump(toBridgeChain)))
	}
	return rules
}

func (s shape) toTunnelRules() []rule {
	rules := []rule{when(inFrom(s.device), drop)}
	rules = append(rules, inEachFamily(func(v family) []rule { return []rule{when(v.in(source, peersSet), accept)} })...)
	return append(rules, drop)
}

// toBridgeRules admit answers, mapped ports, and the cluster's own allocations and nodes.
func (s shape) toBridgeRules() []rule {
	rules := []rule{when(established, accept), when(translated, accept), when(inFrom(s.device), accept), when(invited, accept)}
	rules = append(rules, inEachFamily(func(v family) []rule {
		rules := []rule{when(v.in(source, allocationsSet), accept)}
		for _, cluster := range v.filter(s.bridge.Cluster) {
			for _, tunnel := range s.bridge.Tunnels {
				rules = append(rules, when(source.within(cluster), inFrom(tunnel), accept))
			}
			if len(s.bridge.Tunnels) == 0 {
				rules = append(rules, when(source.within(cluster), accept), when(v.in(source, peersSet), accept))
			}
		}
		return rules
	})...)
	return append(rules, drop)
}

// insideRules make the answers from mapped ports return through the host, and keep NAT out of the cluster network.
func (s shape) insideRules(v family) []rule {
	rules := []rule{when(translated, v.in(destination, proxiedSet), masquerade), when(translated, v.pairIn(hairpinSet), masquerade)}
	if v == ipv4 {
		rules = append(rules, when(translated, source.within(loopback), not(outTo("lo")), masquerade))
	}
	for _, subnet := range v.filter(s.subnets) {
		hairpin := when(translated, source.within(subnet), destination.within(subnet), v.in(destination, allocationsSet), masquerade)
		rules = append(rules, hairpin)
	}
	if !s.bridged {
		return rules
	}
	for _, subnet := range v.filter(s.bridge.Subnets) {
		rules = append(rules, when(translated, source.within(subnet), outTo(s.device), masquerade))
	}
	for _, cluster := range v.filter(s.bridge.Cluster) {
		rules = append(rules, when(source.within(cluster), destination.within(cluster), not(outTo(s.device)), v.keepSource()))
	}
	return rules
}

// outsideRules give the host's address to what leaves a subnet, unless the operator's own rules gave it another.
func (s shape) outsideRules(v family) []rule {
	rules := []rule{when(destination.within(multicast[v]), accept)}
	if s.bridged {
		for _, subnet := range v.filter(s.bridge.Subnets) {
			rules = append(rules, when(source.within(subnet), not(destination.within(subnet)), masquerade))
		}
	}
	for _, subnet := range v.filter(s.subnets) {
		rules = append(rules, when(source.within(subnet), destination.within(subnet), accept))
	}
	return append(rules, when(v.in(source, masqueradedSet), masquerade))
}
