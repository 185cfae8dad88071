package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

const (
	// adminChain is the operator's, and sees the bridge's forwarded traffic first.
	adminChain = "BERTH-ADMIN"
	// pluginChain is the firewall plugin's. The bridge shares it, so that what the
	// plugin admits for another network has passed adminChain too.
	pluginChain = "CNI-FORWARD"

	// The bridge's name completes these. A chain's name holds 28 characters, and a device's 15.
	allowChain = "BERTH-ALLOW-"
	guardChain = "BERTH-GUARD-"
	portsChain = "BERTH-PORTS-"
	localChain = "BERTH-LOCAL-"
	outChain   = "BERTH-OUT-"
)

// ruleChain is an iptables chain that the bridge needs.
type ruleChain struct {
	name string
	// jumps are the commands that lead to it, without their target.
	jumps []string
	// rules are all that it holds, spelt as iptables lists them. Without any, its content is left alone.
	rules []string
}

// bridgeRules are those that serve every allocation on the bridge, in one family.
type bridgeRules struct{ filter, nat []ruleChain }

func rulesFor(device string, subnet netip.Prefix, layout Layout) *bridgeRules {
	allow := []string{
		fmt.Sprintf("-s %s -i %s -j ACCEPT", subnet, device),
		fmt.Sprintf("-o %s -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT", device),
	}
	// The answer from a mapped port must come back through the host, also to a caller on the bridge or on loopback.
	local := []string{fmt.Sprintf("-s %s -o %s -m conntrack --ctstate DNAT -j MASQUERADE", subnet, device)}
	multicast := "ff00::/8"
	if subnet.Addr().Is4() {
		multicast = "224.0.0.0/4"
		local = append(local, fmt.Sprintf("-s 127.0.0.0/8 -o %s -j MASQUERADE", device))
	}
	for _, cluster := range layout.Cluster {
		if iptablesOf(cluster.Addr()) != iptablesOf(subnet.Addr()) {
			continue
		}
		local = append(local, fmt.Sprintf("-s %[1]s -d %[1]s ! -o %s -j ACCEPT", cluster, device))
		if layout.Tunnel != "" {
			allow = append(allow, fmt.Sprintf("-s %s -i %s -o %s -j ACCEPT", cluster, layout.Tunnel, device))
		}
	}
	out := []string{fmt.Sprintf("-s %[1]s -d %[1]s -j ACCEPT", subnet), fmt.Sprintf("-s %s ! -d %s -j MASQUERADE", subnet, multicast)}
	const toHost = " -m addrtype --dst-type LOCAL"
	rules := &bridgeRules{
		filter: []ruleChain{
			// The plugin knows its jumps by these comments, and would add them again under others.
			{name: pluginChain, jumps: []string{`-I FORWARD -m comment --comment "CNI firewall plugin rules"`}},
			{name: adminChain, jumps: []string{"-I " + pluginChain + ` -m comment --comment "CNI firewall plugin admin overrides"`}},
			{name: allowChain + device, jumps: []string{"-A " + pluginChain}, rules: allow},
		},
		nat: []ruleChain{
			{name: portsChain + device, jumps: []string{"-A PREROUTING" + toHost, "-A OUTPUT" + toHost}},
			{name: localChain + device, jumps: []string{"-I POSTROUTING"}, rules: local},
			{name: outChain + device, jumps: []string{"-A POSTROUTING"}, rules: out},
		},
	}
	if subnet.Addr().Is4() {
		rules.filter = append(rules.filter, loopbackGuard(device))
	}
	return rules
}

// loopbackGuard keeps tasks from what listens on the host's loopback, to which
// route_localnet opens the way. It lets the answers from mapped ports through.
func loopbackGuard(device string) ruleChain {
	return ruleChain{name: guardChain + device, jumps: []string{"-I INPUT"}, rules: []string{
		fmt.Sprintf("-d 127.0.0.0/8 -i %s -m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP", device),
	}}
}

// portRule returns the command that maps a port to an allocation's address.
func portRule(device, allocID string, m PortMapping, address netip.Addr) string {
	host := ""
	if !m.HostIP.IsUnspecified() {
		host = " -d " + m.HostIP.WithZone("").String()
	}
	return fmt.Sprintf("-A %s%s -p %s --dport %d -m comment --comment %s -j DNAT --to-destination %s",
		portsChain+device, host, m.Protocol, m.HostPort, allocID, netip.AddrPortFrom(address, uint16(m.ContainerPort)))
}

// mend returns the commands that give the table the chains.
func (t table) mend(chains []ruleChain) (commands []string) {
	for _, chain := range chains {
		have, exists := t[chain.name]
		if !exists {
			commands = append(commands, "-N "+chain.name)
		}
		if len(chain.rules) > 0 && !slices.Equal(have, chain.rules) {
			commands = append(commands, "-F "+chain.name)
			for _, rule := range chain.rules {
				commands = append(commands, "-A "+chain.name+" "+rule)
			}
		}
		for _, jump := range chain.jumps {
			if from := strings.Fields(jump)[1]; !slices.ContainsFunc(t[from], jumpsTo(chain.name)) {
				commands = append(commands, jump+" -j "+chain.name)
			}
		}
	}
	return commands
}

// unmap returns the commands that remove the ports of some allocations, from any bridge.
func (t table) unmap(allocIDs map[string]bool) (commands []string) {
	for chain, rules := range t {
		if !strings.HasPrefix(chain, portsChain) {
			continue
		}
		for _, rule := range rules {
			_, comment, _ := strings.Cut(rule, "--comment ")
			if id, _, _ := strings.Cut(comment, " "); allocIDs[strings.Trim(id, `"`)] {
				commands = append(commands, "-D "+chain+" "+rule)
			}
		}
	}
	return commands
}
