package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func newFirewall(t *testing.T) *Firewall {
	testenv.Program(t, "nft")
	f := New(Config{
		Device: "berth", Exclusive: func(_ context.Context, change func() error) error { return change() },
		Log: hclog.New(&hclog.LoggerOptions{Output: t.Output(), Level: hclog.Debug}),
	})
	f.SetBridge(Bridge{
		Subnets: []netip.Prefix{netip.MustParsePrefix("10.96.1.0/24"), netip.MustParsePrefix("fd00:96:0:1::/64")},
		Cluster: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("fd00:96::/56")}, Tunnels: []string{"berth.vx"},
	})
	return f
}

func bridged(address, host string, ports ...int) []Endpoint {
	e := Endpoint{Address: netip.MustParsePrefix(address), OnBridge: true}
	for _, port := range ports {
		e.Ports = append(e.Ports, Port{syscall.IPPROTO_TCP, netip.AddrPortFrom(netip.MustParseAddr(host), uint16(port)), 80})
	}
	return []Endpoint{e}
}

const listTable = "nft list table inet berth-berth"

// An operator who saves the ruleset saves this table too, and one line that nft cannot read loses all of it.
func TestListingCanBeRestored(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	f := newFirewall(t)
	must.NoError(t, f.SetPeers(Peers{
		Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.2")}, Tunnel: Tunnel{Port: 4789, ID: 4646},
		WireGuard: WireGuard{Sealed: f.shape.bridge.Cluster, Through: []string{"berth.w0", "berth.w1"}},
	}))
	for i, pair := range [][2]string{{"10.1.0.2/24", "192.0.2.1"}, {"10.1.0.3/32", "0.0.0.0"}, {"fd00:1::2/64", "2001:db8::1"}, {"fd00:2::2/61", "::"}} {
		other := bridged(pair[0], pair[1], 1000)
		other[0].OnBridge, other[0].Masquerade, other[0].Proxied = false, true, true
		must.NoError(t, f.Set(t.Context(), Owner{AllocID: fmt.Sprint("other-", i)}, other))
	}
	must.NoError(t, f.Set(t.Context(), Owner{AllocID: "a"}, bridged("10.96.1.2/24", "192.0.2.1", 1001)))
	must.True(t, f.intact())
	listing := sh(t, listTable)
	saved := filepath.Join(t.TempDir(), "saved")
	must.NoError(t, os.WriteFile(saved, []byte("flush ruleset\n"+listing), 0o600))
	sh(t, "nft -f "+saved)
	must.SliceContainsAll(t, strings.Fields(listing), strings.Fields(sh(t, listTable)))
}

func TestChangesTouchOnlyTheirOwnElements(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	f := newFirewall(t)
	var many []int
	for port := range 5000 {
		many = append(many, 20000+port)
	}
	must.NoError(t, f.Set(t.Context(), Owner{AllocID: "many"}, bridged("10.96.1.9/24", "192.0.2.1", many...)))
	const handles = "nft -a -t list table inet berth-berth"
	rules := sh(t, handles)

	// Of those who share a port, the earliest has it.
	holder := func() string {
		return sh(t, "nft get element inet berth-berth ports_v4 '{ 192.0.2.1 . tcp . 1000 }' 2>&1 || true")
	}
	first, second := Owner{AllocID: "first"}, Owner{AllocID: "second"}
	must.NoError(t, f.Set(t.Context(), first, bridged("10.96.1.2/24", "192.0.2.1", 1000)))
	must.NoError(t, f.Set(t.Context(), second, bridged("10.96.1.3/24", "192.0.2.1", 1000)))
	must.NoError(t, f.Set(t.Context(), first, bridged("10.96.1.2/24", "192.0.2.1", 1000, 1001)))
	must.StrContains(t, holder(), "10.96.1.2 . 80")
	must.NoError(t, f.Set(t.Context(), first, nil))
	must.StrContains(t, holder(), "10.96.1.3 . 80")
	must.NoError(t, f.Set(t.Context(), second, nil))
	must.StrContains(t, holder(), "No such file")

	sh(t, "nft add table inet foreign")
	must.True(t, f.checkTable())
	must.False(t, f.checkTable())
	must.Eq(t, rules, sh(t, handles))
	must.True(t, f.intact())
}

func TestBridgeJoinsFirewalldsTrustedZone(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	f, bin := newFirewall(t), t.TempDir()
	program := func(script string) {
		must.NoError(t, os.WriteFile(filepath.Join(bin, "firewall-cmd"), []byte("#!/bin/sh\n"+script), 0o700))
	}
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	const reload = `nft 'flush ruleset; table inet firewalld { chain zones { }; chain filter_FORWARD {
		type filter hook forward priority 10; ct status dnat accept; jump zones; reject; }; }'`
	sh(t, reload)
	program(`[ $1 = --zone=trusted ] && shift && for a; do nft add rule inet firewalld zones iifname ${a#--add-interface=} accept; done`)
	must.NoError(t, f.Problem())
	must.NoError(t, f.Set(t.Context(), Owner{AllocID: "a"}, bridged("10.96.1.2/24", "192.0.2.1")))
	must.StrContains(t, sh(t, "nft list table inet firewalld"), `iifname "berth.vx" accept`)
	must.NoError(t, f.Problem())

	program("echo ZONE_CONFLICT >&2; exit 18")
	sh(t, reload)
	f.checkHost(t.Context(), f.checkTable())
	must.ErrorContains(t, f.Problem(), "firewalld drops the traffic forwarded for bridge berth")

	program("echo no zone >&2; exit 2")
	must.NoError(t, Foresee("berth", f.shape.bridge, Peers{}))
	program("echo work")
	must.ErrorContains(t, Foresee("berth", f.shape.bridge, Peers{}), "firewalld drops the traffic forwarded for bridge berth")
}

func TestStartsShareASweepOfFlowsAndNoStopWaitsForOne(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	f := newFirewall(t)
	start := func(n int) {
		must.NoError(t, f.Set(t.Context(), Owner{AllocID: fmt.Sprint(n)}, bridged(fmt.Sprintf("10.96.1.%d/24", n), "192.0.2.1", n)))
		<-f.due
		f.checkTable()
	}
	start(2)
	must.SliceEmpty(t, f.flows.ports)
	must.False(t, f.flows.restUntil.IsZero())

	f.flows.restUntil = time.Now().Add(time.Hour)
	start(3)
	start(4)
	must.Len(t, 2, f.flows.ports)
	must.Eq(t, 1, len(f.due)) // Run comes back for them.
	f.flows.restUntil = time.Now()
	f.checkTable()
	must.SliceEmpty(t, f.flows.ports)

	f.flows.restUntil = time.Now().Add(time.Hour)
	must.NoError(t, f.Set(t.Context(), Owner{AllocID: "3"}, nil))
	must.SliceEmpty(t, f.flows.ports)
}
