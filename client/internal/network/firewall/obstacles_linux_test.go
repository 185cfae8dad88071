package firewall

import (
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func sh(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	must.NoError(t, err, must.Sprintf("%s\n%s", script, output))
	return string(output)
}

func TestObstaclesAreNamed(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "nft")
	testenv.Program(t, "iptables")
	bridge := Bridge{
		Subnets: []netip.Prefix{netip.MustParsePrefix("10.96.1.0/24")},
		Cluster: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")}, Tunnels: []string{"berth.vx"},
	}
	peers := Peers{
		Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.2")},
		Tunnel:    Tunnel{Device: "uplink", Address: netip.MustParseAddr("192.0.2.1"), Port: 4789, ID: 4646},
	}
	table := func(hook, policy, rules string) string {
		return fmt.Sprintf("nft 'table inet own { chain refuse { reject; }; chain base { type filter hook %s priority 0; policy %s; "+
			"ct state established,related accept; iif lo accept; %s }; }'", hook, policy, rules)
	}
	const (
		forwarding = "chain base of nftables table inet own drops the traffic forwarded for bridge berth"
		port       = "chain base of nftables table inet own drops UDP port 4789"
		likeUFW    = `iptables -P INPUT DROP; iptables -N rules; iptables -A INPUT -j rules
			iptables -A rules -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT; iptables -A rules -p tcp --dport 22 -j ACCEPT
			iptables -A rules -p udp --sport 67 --dport 68 -j ACCEPT; iptables -A rules -d 224.0.0.251 -p udp --dport 5353 -j ACCEPT
			iptables -N local; iptables -A rules -j local; iptables -A local -m addrtype --dst-type LOCAL -j RETURN; iptables -A local -j DROP
			iptables -A rules -p udp --dport 53 -m comment --comment dns -j ACCEPT; iptables -A rules -m limit --limit 3/min -j LOG; `
	)
	for _, c := range []struct{ rules, want string }{
		{"", ""},
		{table("forward", "accept", ""), ""},
		{table("forward", "drop", ""), forwarding},
		{table("forward", "drop", "") + "; nft add table inet own '{ flags dormant; }'", ""},
		{table("forward", "accept", "ct status dnat accept; jump refuse;"), forwarding},
		{table("forward", "drop", `iifname "berth" accept;`), forwarding},
		{table("forward", "drop", `oifname "berth" iifname "berth.vx" accept;`), forwarding},
		{table("forward", "drop", `oifname "berth" accept; oifname { "berth.vx", "berth" } accept;`), forwarding},
		{table("forward", "drop", `oifname "berth" accept; iifname "berth" oifname "berth0" accept;`), ""},
		{strings.Replace(table("forward", "drop", ""), "own", "firewalld_policy_drop", 1), "while it reloads"},
		{table("forward", "drop", `iifname "berth" accept; oifname "berth" accept;`), ""},
		{table("forward", "drop", `iifname "ber*" accept; ct status dnat accept;`), ""},
		{table("forward", "drop", `iifname { "docker0", "wg0" } accept;`), forwarding},
		{table("forward", "drop", `ip saddr { 10.0.0.0/8, 172.16.0.0/12 } accept;`), ""},
		{table("forward", "drop", `ip saddr { 10.0.0.0/16, 172.16.0.0/12 } accept;`), forwarding},
		{table("forward", "accept", `iifname vmap { "berth" : jump refuse, "wg0" : accept };`), forwarding},
		{table("forward", "accept", `ip daddr 10.0.0.0/8 tcp dport 25 drop;`), ""},
		{"iptables -P FORWARD DROP", ""},

		{table("input", "drop", "tcp dport 4789 accept; udp dport { 53, 67 } accept; udp dport 5000-6000 accept;"), port},
		{table("input", "drop", "udp dport 4000-5000 accept;"), ""},
		{table("input", "drop", "ip saddr 192.0.2.0/24 udp dport 4789 accept;"), ""},
		{table("input", "drop", "ip saddr 198.51.100.1 accept;"), port},
		{table("input", "drop", `iifname "uplink" accept;`), ""},
		{table("input", "accept", "udp dport 4789 drop;"), port},
		{likeUFW, "chain INPUT of iptables (table ip filter) drops UDP port 4789"},
		{likeUFW + "iptables -A rules -p udp --dport 4789 -j ACCEPT", ""},
	} {
		sh(t, "nft flush ruleset; "+c.rules)
		if err := Foresee("berth", bridge, peers); c.want == "" {
			test.NoError(t, err, test.Sprint(c.rules))
		} else {
			test.ErrorContains(t, err, c.want, test.Sprint(c.rules))
		}
	}

	// The port that the next keys will use must be open too.
	encrypted := Peers{WireGuard: WireGuard{Device: "uplink", Address: peers.Tunnel.Address, Ports: []uint16{4649, 4650}}}
	sh(t, "nft flush ruleset; "+table("input", "drop", "udp dport 4649 accept;"))
	must.ErrorContains(t, Foresee("berth", bridge, encrypted), "drops UDP port 4650")
	sh(t, "nft flush ruleset; "+table("input", "drop", "udp dport 4649-4650 accept;"))
	must.NoError(t, Foresee("berth", bridge, encrypted))

	sh(t, "nft flush ruleset; iptables -P FORWARD DROP")
	t.Setenv("PATH", t.TempDir())
	must.ErrorContains(t, Foresee("berth", bridge, peers), "put a working iptables on the agent's PATH")
}
