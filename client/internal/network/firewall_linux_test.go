package network

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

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

func TestSharedRulesAreWrittenOnceAndRestored(t *testing.T) {
	for _, backend := range []string{"nft", "legacy"} {
		t.Run(backend, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			h := newHost(t, fingerprint.Config{})
			writes := filepath.Join(t.TempDir(), "writes")
			for _, program := range []string{"iptables", "ip6tables"} {
				variant := testenv.Program(t, program+"-"+backend)
				h.shadow(program, "exec "+variant+` "$@"`)
				h.shadow(program+"-restore", "echo >>"+writes+"; exec "+variant+`-restore "$@"`)
				h.shadow(program+"-save", "exec "+variant+"-save")
			}
			h.RestoreLayout(Layout{
				Subnets: []netip.Prefix{netip.MustParsePrefix("10.96.1.0/24"), netip.MustParsePrefix("fd00:96:0:1::/64")},
				Cluster: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("fd00:96::/56")}, Tunnel: "berth.vx",
			})
			h.addOutside()
			serve(t, outside, 9000)
			first := h.plan(allocation("bridge"))
			h.up(first)
			const listing = "iptables -S; iptables -t nat -S; ip6tables -S; ip6tables -t nat -S"
			sound := h.sh(listing)
			for _, damage := range []string{"", "$p -F; $p -t nat -F", "$p -F; $p -X; $p -t nat -F; $p -t nat -X", "$p -t nat -D BERTH-OUT-berth 2"} {
				h.sh(": >" + writes + "; for p in iptables ip6tables; do :\n" + damage + "\ndone")
				h.up(h.plan(allocation("bridge")))
				must.Eq(t, sound, h.sh(listing))
				must.Eq(t, damage == "", h.sh("cat "+writes) == "")
			}
			must.Eq(t, "192.0.2.1", call(t, first.NamespacePath, "tcp", "192.0.2.2:9000"))

			mapped := h.onBridge(25000)
			must.Eq(t, "2001:db8::2", call(t, outside, "tcp", "[2001:db8::1]:25000"))
			must.NoError(t, h.Down(t.Context(), mapped))
			must.Eq(t, sound, h.sh(listing))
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

	// Only the guard is in the way, and any allocation restores it.
	h.sh("iptables -F BERTH-GUARD-berth")
	must.Eq(t, "172.26.64.2", call(t, a.NamespacePath, "tcp", "127.0.0.1:9000"))
	h.up(h.plan(allocation("bridge")))
	mustNotReach(t, a.NamespacePath, "127.0.0.1:9000")
}

func TestLoopbackIsNotRoutedWithoutItsGuard(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.shadow("iptables-restore", `rules=$(cat); case $rules in *BERTH-GUARD*) echo no such match >&2; exit 1;; esac; echo "$rules" | $real "$@"`)
	_, err := h.Up(t.Context(), h.plan(withPort(allocation("bridge"), 25000, "127.0.0.1")))
	must.ErrorContains(t, err, "no such match")
	must.Eq(t, "0\n", h.sh("cat /proc/sys/net/ipv4/conf/berth/route_localnet"))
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
	for range 2 {
		a := h.onBridge(25000)
		must.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		_, err := conn.Write([]byte{0})
		must.NoError(t, err)
		_, err = conn.Read(make([]byte, 100))
		must.NoError(t, err)
		must.NoError(t, h.Down(t.Context(), a))
	}
	h.mustBeClean()
}

func TestChangesShareAWrite(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.up(h.plan(allocation("bridge")))
	writes := filepath.Join(t.TempDir(), "writes")
	h.shadow("iptables-restore", "echo >>"+writes+`; exec $real "$@"`)
	f := h.firewalls[iptables4]
	f.turn <- struct{}{}
	var group sync.WaitGroup
	for i := range 5 {
		a := h.plan(withPort(allocation("bridge"), 25000+i, "127.0.0.1"))
		group.Go(func() { _, err := h.Up(t.Context(), a); test.NoError(t, err) })
	}
	h.await(func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return len(f.waiting) == 5
	})
	<-f.turn
	group.Wait()
	must.Eq(t, "\n", h.sh("cat "+writes))
	must.Eq(t, 10, strings.Count(h.rules(), "-j DNAT"))
}

func TestBrokenIptablesKeepsOnlyAMappedAddress(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	mapped := h.onBridge(25000)
	h.shadow("iptables", "echo no such table >&2; exit 3")
	_, err := h.Up(t.Context(), h.plan(withPort(allocation("bridge"), 25001, "127.0.0.1")))
	must.ErrorContains(t, err, "no such table")
	must.ErrorContains(t, h.Down(t.Context(), mapped), "no such table")
	must.SliceLen(t, 1, h.leases())
	h.sh("rm " + h.bin + "/iptables")
	must.NoError(t, h.Down(t.Context(), mapped))
	h.mustBeClean()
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
	must.StrNotContains(t, h.rules(), "-A "+outChain)
	h.onBridge(25000)
	must.StrNotContains(t, h.rules(), "172.26.")
}

// A saved attachment may have a conflist in which the plugins write the bridge's rules.
func TestBridgeWithThePluginsRules(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	earlier := h.plan(withPort(allocation("bridge"), 25000, "192.0.2.1"))
	earlier.Networks[0].Config = json.RawMessage(strings.NewReplacer(`"isGateway"`, `"ipMasq":true,"isGateway"`, `"type":"bridge"}`,
		fmt.Sprintf(`"type":"bridge"}, {"type": "firewall", "backend": "iptables", "iptablesAdminChainName": %q},
			{"type": "portmap", "snat": true, "capabilities": {"portMappings": true}}`, adminChain),
	).Replace(string(earlier.Networks[0].Config)))
	h.addOnly(earlier, 3, true)
	serve(t, earlier.NamespacePath, 8080)
	later := h.onBridge(25001)
	must.Eq(t, 1, strings.Count(h.rules(), "-j "+adminChain))
	must.Eq(t, "192.0.2.2", call(t, outside, "tcp", "192.0.2.1:25000"))
	must.Eq(t, "172.26.64.1", call(t, earlier.NamespacePath, "tcp", "192.0.2.1:25001"))
	must.Eq(t, "172.26.64.1", call(t, later.NamespacePath, "tcp", "192.0.2.1:25000"))
	must.NoError(t, h.Down(t.Context(), earlier))
	must.Eq(t, "192.0.2.2", call(t, outside, "tcp", "192.0.2.1:25001"))
	must.NoError(t, h.Down(t.Context(), later))
	h.mustBeClean()
}
