package network

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestBridgeCarriesTraffic(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{BridgeSubnetIPv6: "fd00:26::/64"})
	h.addOutside()
	a := h.plan(withPort(allocation("bridge"), 25000, "192.0.2.1", "2001:db8::1", "127.0.0.1"))
	must.Eq(t, []structs.AllocNetwork{{
		Mode: "bridge", InterfaceName: "eth0",
		Addresses: []netip.Prefix{netip.MustParsePrefix("172.26.64.2/20"), netip.MustParsePrefix("fd00:26::2/64")},
	}}, h.up(a))
	must.NoError(t, h.Intact(saved(t, a)))
	must.StrContains(t, string(a.Networks[0].Result), `"routes"`)
	neighbour := h.plan(allocation("bridge"))
	h.up(neighbour)

	serve(t, a.NamespacePath, 8080)
	serve(t, outside, 9000)
	for _, protocol := range []string{"tcp", "udp"} {
		must.Eq(t, "192.0.2.2", call(t, outside, protocol, "192.0.2.1:25000"))
		must.Eq(t, "2001:db8::2", call(t, outside, protocol, "[2001:db8::1]:25000"))
		must.Eq(t, "192.0.2.1", call(t, "", protocol, "192.0.2.1:25000"))
		must.Eq(t, "172.26.64.1", call(t, "", protocol, "127.0.0.1:25000"))
		must.Eq(t, "192.0.2.1", call(t, a.NamespacePath, protocol, "192.0.2.2:9000"))
		must.Eq(t, "2001:db8::1", call(t, a.NamespacePath, protocol, "[2001:db8::2]:9000"))
		must.Eq(t, "127.0.0.1", call(t, a.NamespacePath, protocol, "127.0.0.1:8080"))
		must.Eq(t, "172.26.64.3", call(t, neighbour.NamespacePath, protocol, "172.26.64.2:8080"))
	}
	must.NoError(t, h.Down(t.Context(), a))
	must.NoError(t, h.Down(t.Context(), neighbour))
	h.mustBeClean()
}

func TestModeNoneHasOnlyLoopback(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	a := h.plan(allocation("none"))
	must.SliceEmpty(t, h.up(a))
	must.NoError(t, h.Intact(a))
	links := h.sh("nsenter --net=" + a.NamespacePath + " ip -o link")
	must.Eq(t, 1, strings.Count(links, "\n"))
	must.StrContains(t, links, "lo: <LOOPBACK,UP")
	must.NoError(t, h.Down(t.Context(), a))
	must.ErrorContains(t, h.Intact(a), "is gone")
	h.mustBeClean()
}

func TestOtherKindsOfNetwork(t *testing.T) {
	for name, c := range map[string]struct{ conflist, address string }{
		"IPv6 only": {`{"cniVersion": "1.0.0", "name": "n", "type": "bridge", "ipMasq": true,
			"ipam": {"type": "host-local", "subnet": "fd00:1::/64"}}`, "fd00:1::2/64"},
		"no version": {`{"name": "n", "type": "ptp", "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}`, "10.1.0.2/24"},
		"loopback first": {`{"cniVersion": "0.3.1", "name": "n", "plugins": [{"type": "loopback"},
			{"type": "bridge", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}},
			{"type": "portmap", "capabilities": {"portMappings": true}}]}`, "10.1.0.2/24"},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			h := newHost(t, fingerprint.Config{})
			h.write("n", c.conflist)
			a := h.plan(withPort(allocation("cni/n"), 25000, "127.0.0.1"))
			want := structs.AllocNetwork{Mode: "cni/n", InterfaceName: "eth0", Addresses: []netip.Prefix{netip.MustParsePrefix(c.address)}}
			if want.Addresses[0].Addr().Is6() {
				want.UnmappedPorts = []int{25000}
			}
			must.Eq(t, []structs.AllocNetwork{want}, h.up(a))
			must.NoError(t, h.Intact(a))
			must.NoError(t, h.Down(t.Context(), a))
			h.mustBeClean()
		})
	}
}

func TestDownAfterDamage(t *testing.T) {
	for name, c := range map[string]struct{ damage, intact string }{
		"conflist gone":       {"rm $CONFIG/*", ""},
		"namespace unmounted": {"umount $NS", "is gone"},
		"namespace deleted":   {"umount $NS; rm $NS", "is gone"},
		"directory deleted":   {"umount $NS; rm -r $(dirname $NS)", "is gone"},
		"interface gone":      {"nsenter --net=$NS ip link del eth0", "eth0 is gone"},
		"interface down":      {"nsenter --net=$NS ip link set eth0 down", "eth0 is down"},
		"address gone":        {"nsenter --net=$NS ip addr flush eth0", "lost its address 10.1.0.2/29"},
		"reboot":              {"umount $NS; ip link del dev a; nft flush ruleset; : > $(dirname $NS)/eth0.json", "is gone"},
	} {
		t.Run(name, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			testenv.Program(t, "nft")
			h := newHost(t, fingerprint.Config{})
			h.define("a", "10.1.0.0/29", `{"type": "sbr"}`)
			a := h.plan(withPort(allocation("cni/a"), 25000, "127.0.0.1"))
			must.Eq(t, []string{"10.0.0.53"}, h.up(a)[0].DNS.Servers)
			must.SliceLen(t, 1, h.leases())
			// A process that lingers keeps the namespace, and so the veth, alive.
			lingering, err := os.Open(a.NamespacePath)
			must.NoError(t, err)
			defer lingering.Close()

			h.sh(fmt.Sprintf("NS=%s CONFIG=%s; %s", a.NamespacePath, h.config.CNIConfigDir, strings.ReplaceAll(c.damage, "umount", "umount -l")))
			if c.intact == "" {
				must.NoError(t, h.Intact(a))
			} else {
				must.ErrorContains(t, h.Intact(a), c.intact)
			}
			for range 2 {
				must.NoError(t, h.Down(t.Context(), saved(t, a)))
				h.mustBeClean()
			}
		})
	}
}

// An agent can die after any plugin, with only the plan saved.
func TestDownAfterUpWasCutShort(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.define("a", "10.1.0.0/24")
	for ran := range 4 {
		for _, recorded := range []bool{true, false} {
			for _, vanished := range []bool{true, false} {
				t.Logf("%d plugins ran, last recorded: %t, namespace vanished: %t", ran, recorded, vanished)
				a := h.plan(withPort(allocation("cni/a"), 25000, "127.0.0.1"))
				h.addOnly(saved(t, a), ran, recorded)
				if vanished {
					must.NoError(t, removeNamespace(a.NamespacePath))
				}
				must.NoError(t, h.Down(t.Context(), a))
				if vanished && !recorded { // No result names the veth, so it goes when the kernel gets to it.
					h.await(func() bool { return !strings.Contains(h.sh("ip -o link"), ": veth") })
				}
				h.mustBeClean()
			}
		}
	}
}

// addOnly does the part of Up that runs the first plugins.
func (h *host) addOnly(a *Attachment, plugins int, recordLast bool) {
	must.NoError(h.t, os.MkdirAll(a.dir(), 0o700))
	must.NoError(h.t, createNamespace(a.NamespacePath))
	c, err := h.newChain(a, &a.Networks[0], nil)
	must.NoError(h.t, err)
	var done progress
	for _, plugin := range c.definition.Plugins[:plugins] {
		must.NoError(h.t, c.record(done))
		done.Result, err = c.addPlugin(h.t.Context(), plugin, done.Result)
		must.NoError(h.t, err)
		done.Added++
	}
	if recordLast {
		must.NoError(h.t, c.record(done))
	}
}

func (h *host) await(condition func() bool) {
	h.t.Helper()
	must.Wait(h.t, wait.InitialSuccess(wait.BoolFunc(condition), wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond)))
}

func TestFailedSetUpIsRetriedAndUndone(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	calls := filepath.Join(t.TempDir(), "calls")
	h.install("broken", `echo $CNI_COMMAND >>`+calls+`; echo '{"code": 7, "msg": "no such switch"}'; exit 1`)
	h.define("a", "10.1.0.0/29")
	h.define("b", "10.2.0.0/29", `{"type": "broken"}`)
	_, err := h.Up(t.Context(), h.plan(withPort(allocation("cni/a", "cni/b"), 25000, "127.0.0.1")))
	must.ErrorContains(t, err, `set up network cni/b: plugin type="broken" failed (add): no such switch`)
	must.Eq(t, strings.Repeat("ADD\nDEL\n", 4)+"DEL\n", h.sh("cat "+calls), must.Sprint("three tries, a trial, and the undoing"))
	h.mustBeClean()

	h.install("broken", `[ $CNI_COMMAND = DEL ] || [ -e `+calls+`.once ] || { touch `+calls+`.once; exit 1; }; exec `+h.real+`/tuning`)
	a := h.plan(allocation("cni/a", "cni/b"))
	statuses := h.up(a)
	must.SliceLen(t, 2, statuses)
	must.Eq(t, "eth1", statuses[1].InterfaceName)
	must.SliceLen(t, 2, h.leases())
	must.NoError(t, h.Down(t.Context(), a))
	h.mustBeClean()
}

func TestFailedDelKeepsTheAddress(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.define("a", "10.1.0.0/24")
	a := h.plan(allocation("cni/a"))
	h.up(a)
	h.install("firewall", "echo busy >&2; exit 1")
	must.ErrorContains(t, h.Down(t.Context(), a), "busy")
	must.SliceLen(t, 1, h.leases())
	h.sh("rm " + h.bin + "/firewall")
	must.NoError(t, h.Down(t.Context(), a))
	h.mustBeClean()
}

func TestRepeatedDownSparesTheAddressesNextHolder(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{BridgeSubnet: "10.1.0.0/30"})
	h.define("a", "10.2.0.0/30")
	for _, mode := range []string{"bridge", "cni/a"} {
		h.passOnTheOnlyAddress(mode)
	}
}

func (h *host) passOnTheOnlyAddress(mode string) {
	t := h.t
	first := h.plan(withPort(allocation(mode), 25000, "127.0.0.1"))
	second := h.plan(withPort(allocation(mode), 25000, "127.0.0.1"))
	h.up(first)
	_, err := h.Up(t.Context(), second)
	must.ErrorContains(t, err, "no IP addresses available")
	must.NoError(t, h.Down(t.Context(), saved(t, first)))
	h.up(second)

	const listing = "iptables -S; iptables -t nat -S; nft list table inet berth-berth"
	before := h.sh(listing)
	must.NoError(t, h.Down(t.Context(), first))
	must.Eq(t, before, h.sh(listing))
	must.NoError(t, h.Intact(second))

	// Up again, as after a restart, replaces what is there.
	h.up(second)
	must.NoError(t, h.Down(t.Context(), second))
	h.mustBeClean()
}

func TestCancelledUpLetsThePluginFinishAndIsUndone(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	signals := t.TempDir()
	h.install("firewall", fmt.Sprintf(`touch %[1]s/started; until [ -e %[1]s/go ]; do sleep 0.01; done; exec %s/firewall`, signals, h.real))
	h.define("a", "10.1.0.0/24")
	a := h.plan(allocation("cni/a"))
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { _, err := h.Up(ctx, a); result <- err }()
	h.await(func() bool { _, err := os.Stat(signals + "/started"); return err == nil })

	// Whoever else comes, such as a restarted agent, waits for the plugin.
	impatient, giveUp := context.WithCancel(t.Context())
	giveUp()
	_, err := h.lock(impatient, a)
	must.ErrorIs(t, err, context.Canceled)

	cancel()
	h.sh("touch " + signals + "/go")
	must.ErrorIs(t, <-result, context.Canceled)
	h.mustBeClean()
}

func TestFiftyAtOnce(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.define("a", "10.1.0.0/24")
	var attachments []*Attachment
	for i := range 50 {
		attachments = append(attachments, h.plan(withPort(allocation([]string{"bridge", "cni/a"}[i%2]), 25000+i, "127.0.0.1")))
	}
	forAll := func(what string, f func(*Attachment) error) {
		start := time.Now()
		var group sync.WaitGroup
		for _, a := range attachments {
			group.Go(func() { test.NoError(t, f(a)) })
		}
		group.Wait()
		t.Logf("%s took %s", what, time.Since(start))
	}
	forAll("Up", func(a *Attachment) error { _, err := h.Up(t.Context(), a); return err })
	must.SliceLen(t, 50, h.leases())
	must.Eq(t, "", h.sh("iptables-save | grep ^-A | sort | uniq -d"), must.Sprint("rules were added twice"))
	must.Eq(t, 1, strings.Count(h.rules(), "-j CNI-FORWARD"))
	for i, a := range attachments {
		serve(t, a.NamespacePath, 8080)
		must.StrHasSuffix(t, ".1", call(t, "", "tcp", fmt.Sprint("127.0.0.1:", 25000+i)))
	}
	forAll("Down", func(a *Attachment) error { return h.Down(t.Context(), a) })
	h.mustBeClean()
}
