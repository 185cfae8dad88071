package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// shadow puts a script in the place of a program on PATH. $real is the program itself.
func (h *host) shadow(program, script string) {
	h.install(program, "real="+testenv.Program(h.t, program)+"\n"+script)
	h.t.Setenv("PATH", h.bin+":"+os.Getenv("PATH"))
}

func (h *host) onBridge(port int) *Attachment {
	a := h.plan(withPort(allocation("bridge"), port, "192.0.2.1", "2001:db8::1"))
	h.up(a)
	serve(h.t, a.NamespacePath, 8080)
	return a
}

func mustNotReach(t *testing.T, namespace, server string) {
	t.Helper()
	must.Error(t, inside(namespace, func() error {
		conn, err := net.DialTimeout("tcp", server, 300*time.Millisecond)
		if err == nil {
			conn.Close()
		}
		return err
	}))
}

// repairFirewall runs the repairs until the test ends, or stop is called.
func (h *host) repairFirewall() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var loop sync.WaitGroup
	loop.Go(func() { h.RunFirewall(ctx) })
	stop = func() { cancel(); loop.Wait() }
	h.t.Cleanup(stop)
	return stop
}

// restartFirewall replaces the Manager, as a restart of the agent does.
func (h *host) restartFirewall() {
	h.Manager = New(h.config, h.log)
	must.NoError(h.t, h.ResumeFirewall())
	must.NoError(h.t, h.Guard(firewall.Peers{}))
}

// listRules returns all rules, in an order that does not depend on who wrote first.
func listRules() string {
	// A table may be missing, which the listing then shows.
	output, _ := exec.Command("sh", "-c", "nft list table inet berth-berth; iptables -S; ip6tables -S").CombinedOutput()
	words := strings.Fields(strings.ReplaceAll(string(output), ",", " "))
	slices.Sort(words)
	return strings.Join(words, " ")
}

func (h *host) awaitRules(sound string) {
	h.t.Helper()
	h.await(func() bool { return listRules() == sound })
}

func TestRulesReturnAfterDamage(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{BridgeSubnetIPv6: "fd00:26::/64"})
	h.addOutside()
	h.define("a", "10.1.0.0/24")
	serve(t, outside, 9000)
	gone := h.onBridge(25000)
	saved := t.TempDir() + "/saved"
	h.sh("(echo delete table inet berth-berth; nft list table inet berth-berth) >" + saved)
	must.NoError(t, h.Down(t.Context(), gone))
	bridged, other := h.onBridge(25000), h.plan(withPort(allocation("cni/a"), 25001, "192.0.2.1"))
	h.up(other)
	h.sh("nsenter --net=" + other.NamespacePath + " ip route add default via 10.1.0.1")
	must.NoError(t, h.Remap(t.Context(), other))
	serve(t, other.NamespacePath, 8080)

	const foreign = "nft add table inet foreign; iptables -P FORWARD DROP; ip6tables -P FORWARD DROP"
	h.sh(foreign)
	sound := listRules()
	mustWork := func() {
		t.Helper()
		h.awaitRules(sound)
		for _, port := range []string{"192.0.2.1:25000", "192.0.2.1:25001"} {
			must.Eq(t, "192.0.2.2", call(t, outside, "tcp", port))
		}
		must.Eq(t, "2001:db8::2", call(t, outside, "tcp", "[2001:db8::1]:25000"))
		for _, a := range []*Attachment{bridged, other} {
			must.Eq(t, "192.0.2.1", call(t, a.NamespacePath, "tcp", "192.0.2.2:9000"))
		}
		h.sh("nft list table inet foreign")
	}
	stop := h.repairFirewall()
	for _, damage := range []string{
		"nft flush ruleset; " + foreign,
		"nft -f " + saved,
		"nft flush chain inet berth-berth input",
		"nft insert rule inet berth-berth forward drop",
		"nft add chain inet berth-berth forward '{ policy drop; }'",
		"nft add table inet berth-berth '{ flags dormant; }'",
		"nft flush map inet berth-berth ports_v4",
		"nft add element inet berth-berth ports_v4 '{ 192.0.2.1 . tcp . 22 : 172.26.64.9 . 22 }'",
		"iptables -F",
	} {
		t.Log(damage)
		h.sh(damage)
		mustWork()
	}

	stop()
	h.sh("nft -f " + saved + "; iptables -F")
	h.restartFirewall()
	h.repairFirewall()
	mustWork()
}

func TestLegacyIptablesIsFollowed(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	for _, suffix := range []string{"", "-restore", "-save"} {
		h.shadow("iptables"+suffix, "exec "+testenv.Program(t, "iptables-legacy"+suffix)+` "$@"`)
	}
	h.addOutside()
	h.onBridge(25000)
	sound := listRules()
	h.sh("iptables -t nat -N BERTH-PORTS-berth; iptables -t nat -N BERTH-PORTS-other; iptables -t nat -A PREROUTING -j BERTH-PORTS-berth")
	h.repairFirewall()
	h.await(func() bool { return !strings.Contains(h.sh("iptables -t nat -S"), "BERTH-PORTS-berth") })
	h.sh("iptables -F")
	h.awaitRules(sound)
	must.StrContains(t, h.sh("iptables -t nat -S"), "BERTH-PORTS-other")
	must.Eq(t, "192.0.2.2", call(t, outside, "tcp", "192.0.2.1:25000"))
}

func TestPolicyOfTheOtherIptablesIsPassed(t *testing.T) {
	for own, other := range map[string]string{"iptables-legacy": "iptables-nft", "iptables-nft": "iptables-legacy"} {
		t.Run(own, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			h := newHost(t, fingerprint.Config{})
			for _, suffix := range []string{"", "-restore"} {
				h.shadow("iptables"+suffix, "exec "+testenv.Program(t, own+suffix)+` "$@"`)
			}
			h.addOutside()
			h.sh(testenv.Program(t, other) + " -P FORWARD DROP")
			serve(t, outside, 9000)
			a := h.onBridge(25000)
			must.Eq(t, "192.0.2.2", call(t, outside, "tcp", "192.0.2.1:25000"))
			must.Eq(t, "192.0.2.1", call(t, a.NamespacePath, "tcp", "192.0.2.2:9000"))
		})
	}
}

func TestBridgeNeedsNoWorkingIptables(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	h.sh("nft flush ruleset")
	serve(t, outside, 9000)
	h.shadow("iptables", "echo no such table >&2; exit 3")
	for i, path := range []string{os.Getenv("PATH"), t.TempDir()} {
		t.Setenv("PATH", path)
		h.restartFirewall()
		a := h.onBridge(25000 + i)
		must.Eq(t, "192.0.2.2", call(t, outside, "tcp", fmt.Sprint("192.0.2.1:", 25000+i)))
		must.Eq(t, "192.0.2.1", call(t, a.NamespacePath, "tcp", "192.0.2.2:9000"))
		must.NoError(t, h.Down(t.Context(), a))
	}
}

func TestTwoClientsShareANamespace(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	first := newHost(t, fingerprint.Config{})
	second := newHost(t, fingerprint.Config{BridgeName: "second", BridgeSubnet: "10.2.0.0/24"})
	first.addOutside()
	a, b := first.onBridge(25000), second.onBridge(25001)
	second.restartFirewall()
	must.Eq(t, "10.2.0.1", call(t, a.NamespacePath, "tcp", "192.0.2.1:25001"))
	must.Eq(t, "172.26.64.1", call(t, b.NamespacePath, "tcp", "192.0.2.1:25000"))

	// A client that has never made a namespace leaves the table of its name alone.
	newHost(t, fingerprint.Config{}).restartFirewall()
	must.Eq(t, "192.0.2.2", call(t, outside, "tcp", "192.0.2.1:25000"))
}

func TestOnlyPublishedPortsAreOpenToTheOutside(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{BridgeSubnetIPv6: "fd00:26::/64"})
	h.addOutside()
	h.sh(`iptables -P FORWARD ACCEPT; ip6tables -P FORWARD ACCEPT
		ip -n outside route add default via 192.0.2.1; ip -n outside route add default via 2001:db8::1`)
	h.onBridge(25000)
	const direct4, direct6 = "172.26.64.2:8080", "[fd00:26::2]:8080"
	must.Eq(t, "2001:db8::2", call(t, outside, "tcp", "[2001:db8::1]:25000"))
	mustNotReach(t, outside, direct4)
	mustNotReach(t, outside, direct6)

	h.sh("iptables -A BERTH-ADMIN -s 192.0.2.2 -j ACCEPT")
	must.Eq(t, "192.0.2.2", call(t, outside, "tcp", direct4))
	h.sh("iptables -F BERTH-ADMIN")

	h.sh(`nft 'table inet own { chain invite { type filter hook forward priority 5; meta mark set mark | 0x1000; }; }'`)
	must.Eq(t, "192.0.2.2", call(t, outside, "tcp", direct4))
	h.sh("nft delete table inet own")

	// A routed cluster network admits its nodes and their allocations, under their own addresses.
	layout := h.Layout()
	layout.Cluster = []netip.Prefix{netip.MustParsePrefix("172.26.0.0/16")}
	h.RestoreLayout(layout)
	must.NoError(t, h.Guard(firewall.Peers{}))
	mustNotReach(t, outside, direct4)
	must.NoError(t, h.Guard(firewall.Peers{Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.2")}}))
	must.Eq(t, "192.0.2.2", call(t, outside, "tcp", direct4))
	must.NoError(t, h.Guard(firewall.Peers{}))
	h.sh(`ip route add 172.26.0.0/24 via 192.0.2.2; ip -n outside addr add 172.26.0.2/32 dev eth0
		ip -n outside route add 172.26.64.0/20 via 192.0.2.1 src 172.26.0.2; iptables -P FORWARD DROP`)
	h.repairFirewall()
	must.Eq(t, "172.26.0.2", call(t, outside, "tcp", direct4))
}

func TestOperatorsNATAppliesOnlyOutsideTheCluster(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	h.RestoreLayout(Layout{
		Subnets: []netip.Prefix{netip.MustParsePrefix("10.96.1.0/24")}, Cluster: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")},
	})
	h.sh(`ip addr add 192.0.2.9/24 dev uplink; iptables -t nat -A POSTROUTING -s 10.96.1.0/24 -j SNAT --to-source 192.0.2.9
		ip route add 10.96.2.0/24 via 192.0.2.2; ip -n outside addr add 10.96.2.2/32 dev eth0; ip -n outside route add default via 192.0.2.1`)
	serve(t, outside, 9000)
	a := h.onBridge(25000)
	must.Eq(t, "192.0.2.9", call(t, a.NamespacePath, "tcp", "192.0.2.2:9000"))
	must.Eq(t, "10.96.1.2", call(t, a.NamespacePath, "tcp", "10.96.2.2:9000"))
}

func TestPortsOfCNINetworks(t *testing.T) {
	const (
		bridge = `{"type": "bridge", "bridge": "n0", %s "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}`
		routed = `"isDefaultGateway": true,`
	)
	for name, c := range map[string]struct{ plugins, seenAs string }{
		"no portmap":       {fmt.Sprintf(bridge, routed), "192.0.2.2"},
		"no route back":    {fmt.Sprintf(bridge, `"isGateway": true,`), "10.1.0.1"},
		"no route to it":   {fmt.Sprintf(bridge, ""), ""},
		"beside the host":  {`{"type": "macvlan", "master": "uplink", "ipam": {"type": "static", "addresses": [{"address": "192.0.2.7/24"}]}}`, ""},
		"portmap's option": {fmt.Sprintf(bridge, routed) + `, {"type": "portmap", "conditionsV4": ["-s", "192.0.2.2"], "capabilities": {"portMappings": true}}`, "192.0.2.2"},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			h := newHost(t, fingerprint.Config{})
			h.addOutside()
			h.sh("echo 1 >/proc/sys/net/ipv4/ip_forward")
			h.write("n", `{"cniVersion": "1.0.0", "name": "n", "plugins": [`+c.plugins+`]}`)
			a := h.plan(withPort(allocation("cni/n"), 25000, "192.0.2.1"))
			status := h.up(a)[0]
			if c.seenAs == "" {
				must.Eq(t, []int{25000}, status.UnmappedPorts)
				must.StrNotContains(t, h.rules(), "25000")
				return
			}
			must.SliceEmpty(t, status.UnmappedPorts)
			serve(t, a.NamespacePath, 8080)
			must.Eq(t, c.seenAs, call(t, outside, "tcp", "192.0.2.1:25000"))
			if strings.Contains(c.plugins, "conditionsV4") {
				mustNotReach(t, "", "192.0.2.1:25000")
			}
			stop := h.repairFirewall()
			h.sh("nft flush ruleset")
			h.await(func() bool { return regexp.MustCompile(`tcp \. 25000|--dports 25000`).MatchString(h.rules()) })
			must.Eq(t, c.seenAs, call(t, outside, "tcp", "192.0.2.1:25000"))
			stop()
			must.NoError(t, h.Down(t.Context(), a))
			h.mustBeClean()
		})
	}
}

func TestWhoReachesAMappedPort(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{BridgeSubnetIPv6: "fd00:26::/64", BridgeHairpinMode: true})
	h.addOutside()
	a, neighbour := h.onBridge(25000), h.onBridge(25001)
	for _, caller := range []*Attachment{a, neighbour} {
		must.Eq(t, "172.26.64.1", call(t, caller.NamespacePath, "tcp", "192.0.2.1:25000"))
		must.Eq(t, "fd00:26::1", call(t, caller.NamespacePath, "tcp", "[2001:db8::1]:25000"))
	}
	must.Eq(t, "0\n", h.sh("cat /proc/sys/net/ipv4/conf/berth/route_localnet"))
	mustNotReach(t, "", "127.0.0.1:25000")
	h.sh("ip -n outside route add default via 192.0.2.1")
	mustNotReach(t, outside, "172.26.64.2:8080")

	// The operator's rules also precede what the firewall plugin admits from another network.
	h.define("a", "10.1.0.0/24")
	other := h.plan(allocation("cni/a"))
	h.up(other)
	h.sh("nsenter --net=" + other.NamespacePath + " ip route add default via 10.1.0.1")
	for _, caller := range []string{outside, other.NamespacePath} {
		call(t, caller, "tcp", "192.0.2.1:25000")
		h.sh("iptables -A BERTH-ADMIN -d 172.26.64.2 -j DROP")
		mustNotReach(t, caller, "192.0.2.1:25000")
		h.sh("iptables -F BERTH-ADMIN")
	}
}

func TestTasksDoNotReachTheHostsLoopback(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.sh("iptables -A INPUT -j ACCEPT")
	a := h.plan(withPort(allocation("bridge"), 25000, "127.0.0.1"))
	h.up(a)
	serve(t, a.NamespacePath, 8080)
	serve(t, "", 9000)
	h.sh("nsenter --net=" + a.NamespacePath + ` sh -ec 'echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet
		ip addr flush lo; ip route add 127.0.0.0/8 via 172.26.64.1'`)
	mustNotReach(t, a.NamespacePath, "127.0.0.1:9000")
	for _, protocol := range []string{"tcp", "udp"} {
		must.Eq(t, "172.26.64.1", call(t, "", protocol, "127.0.0.1:25000"))
		must.Eq(t, "127.0.0.1", call(t, "", protocol, "127.0.0.1:9000"))
	}
	must.Eq(t, "172.26.64.2", call(t, a.NamespacePath, "tcp", "172.26.64.1:9000"))

	// Only the guard is in the way, and it returns by itself.
	sound := listRules()
	h.sh("nft flush chain inet berth-berth input")
	must.Eq(t, "172.26.64.2", call(t, a.NamespacePath, "tcp", "127.0.0.1:9000"))
	h.repairFirewall()
	h.awaitRules(sound)
	mustNotReach(t, a.NamespacePath, "127.0.0.1:9000")
}

func TestLoopbackIsNotRoutedWithoutItsGuard(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	// Nobody else can change a table that a running program owns.
	owner := exec.Command("nft", "-i")
	commands, err := owner.StdinPipe()
	must.NoError(t, err)
	must.NoError(t, owner.Start())
	defer func() { commands.Close(); must.NoError(t, owner.Wait()) }()
	fmt.Fprintln(commands, "add table inet berth-berth { flags owner; }")
	h.await(func() bool { return strings.Contains(h.sh("nft list tables"), "berth-berth") })

	_, err = h.Up(t.Context(), h.plan(withPort(allocation("bridge"), 25000, "127.0.0.1")))
	must.ErrorContains(t, err, "cannot write nftables table berth-berth")
	must.ErrorContains(t, h.Guard(firewall.Peers{}), "cannot write nftables table berth-berth")
	must.Eq(t, "0\n", h.sh("cat /proc/sys/net/ipv4/conf/berth/route_localnet"))
	h.mustBeClean()
}

func TestSteadyUDPSenderReachesAPortsNextHolder(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	var conn net.Conn
	must.NoError(t, inside(outside, func() (err error) { conn, err = net.Dial("udp", "192.0.2.1:25000"); return err }))
	defer conn.Close()
	mustBeAnswered := func() {
		t.Helper()
		must.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		_, err := conn.Write([]byte{0})
		must.NoError(t, err)
		_, err = conn.Read(make([]byte, 100))
		must.NoError(t, err)
	}
	for range 2 {
		a := h.onBridge(25000)
		mustBeAnswered()
		must.NoError(t, h.Down(t.Context(), a))
	}
	serve(t, "", 25000)
	mustBeAnswered()

	// The flow to the host's own program gives way to a mapping that moves to its address.
	a := h.plan(withPort(allocation("bridge"), 25000, "127.0.0.1"))
	h.up(a)
	for i := range a.Networks[0].PortMappings {
		a.Networks[0].PortMappings[i].HostIP = netip.MustParseAddr("192.0.2.1")
	}
	must.NoError(t, h.Remap(t.Context(), a))
	must.StrNotContains(t, h.rules(), "127.0.0.1 . udp")
	var inner net.PacketConn
	must.NoError(t, inside(a.NamespacePath, func() (err error) { inner, err = net.ListenPacket("udp", ":8080"); return err }))
	defer inner.Close()
	must.NoError(t, inner.SetDeadline(time.Now().Add(30*time.Second)))
	_, err := conn.Write([]byte{0})
	must.NoError(t, err)
	_, _, err = inner.ReadFrom(make([]byte, 1))
	must.NoError(t, err)
	must.NoError(t, h.Down(t.Context(), a))
	h.mustBeClean()
}

func TestSteadyUDPSenderReachesANewMapping(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	h.onBridge(25001) // from now on, flows are tracked
	h.repairFirewall()
	var conn net.PacketConn
	must.NoError(t, inside(outside, func() (err error) { conn, err = net.ListenPacket("udp4", ":0"); return err }))
	defer conn.Close()
	answered := func() bool {
		_, err := conn.WriteTo([]byte{0}, net.UDPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.1:25000")))
		must.NoError(t, errors.Join(err, conn.SetReadDeadline(time.Now().Add(50*time.Millisecond))))
		_, _, err = conn.ReadFrom(make([]byte, 100))
		return err == nil
	}
	must.False(t, answered())
	h.onBridge(25000)
	h.await(answered)
}

func TestOtherBridgesDoNotSendIntoTheTunnel(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	const container = "/run/netns/container"
	h.sh(`ip netns add container; ip link add docker0 up type veth peer eth0 netns container; ip addr add 172.17.0.1/16 dev docker0
		ip -n container addr add 172.17.0.2/16 dev eth0; ip -n container link set eth0 up; ip -n container route add default via 172.17.0.1
		echo 1 >/proc/sys/net/ipv4/ip_forward; iptables -P FORWARD ACCEPT; iptables -t nat -A POSTROUTING -s 172.17.0.0/16 -j MASQUERADE`)
	must.NoError(t, h.Guard(firewall.Peers{
		Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.2")}, Tunnel: firewall.Tunnel{Port: 4789, ID: 4646},
	}))
	var peer net.PacketConn
	must.NoError(t, inside(outside, func() (err error) { peer, err = net.ListenPacket("udp4", ":4789"); return err }))
	defer peer.Close()
	var conn net.Conn
	must.NoError(t, inside(container, func() (err error) { conn, err = net.Dial("udp", "192.0.2.2:4789"); return err }))
	defer conn.Close()
	own, other := []byte{8, 0, 0, 0, 0, 4646 >> 8, 4646 & 0xff, 0}, []byte{8, 0, 0, 0, 0, 0, 1, 0}
	for _, packet := range [][]byte{own, other} {
		_, err := conn.Write(packet)
		must.NoError(t, err)
	}
	first := make([]byte, len(other))
	must.NoError(t, peer.SetDeadline(time.Now().Add(30*time.Second)))
	_, _, err := peer.ReadFrom(first)
	must.NoError(t, err)
	must.Eq(t, other, first)
}

func TestOldSubnetIsNotMasqueraded(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	must.NoError(t, h.Down(t.Context(), h.onBridge(25000)))
	users, err := h.ChangeLayout(Layout{Subnets: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/24")}})
	must.NoError(t, err)
	must.Zero(t, users)
	must.NoError(t, h.Guard(firewall.Peers{}))
	must.StrNotContains(t, h.sh("nft list table inet berth-berth"), "172.26.")
	h.onBridge(25000)
	must.StrNotContains(t, h.rules(), "172.26.")
}
