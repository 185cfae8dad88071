package network

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func claiming(alloc *structs.Allocation, mode, address, gateway string) *structs.Allocation {
	claim := structs.AllocatedAddress{Network: mode, Pool: "p", Address: netip.MustParsePrefix(address)}
	claim.Gateway, _ = netip.ParseAddr(gateway)
	alloc.Addresses = append(alloc.Addresses, claim)
	return alloc
}

func (h *host) in(a *Attachment, command string) string {
	h.t.Helper()
	return h.sh("nsenter --net=" + a.NamespacePath + " " + command)
}

func TestPoolsGatewayTakesEffect(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	serve(t, "", 9000)
	for i, c := range []struct {
		plugin, last string
		onHost       bool
	}{
		{`"type": "bridge", "bridge": "b0"`, "254", false},
		{`"type": "bridge", "bridge": "b1", "isGateway": true`, "1", true},
		{`"type": "bridge", "bridge": "b2", "isDefaultGateway": true`, "254", true},
		{`"type": "ptp"`, "254", true},
	} {
		t.Log(c.plugin)
		h.write("n", `{"cniVersion": "1.0.0", "name": "n", "plugins": [{`+c.plugin+`, "capabilities": {"ips": true},
			"ipam": {"type": "static", "routes": [{"dst": "172.16.0.0/12"}]}}]}`)
		v4, v6 := fmt.Sprintf("10.%d.0.", i), fmt.Sprintf("fd00:a%d::", i)
		a := h.plan(claiming(claiming(allocation("cni/n"), "cni/n", v4+"7/24", v4+c.last), "cni/n", v6+"7/64", v6+c.last))
		must.Eq(t, fmt.Sprintf("[%s7/24 %s7/64]", v4, v6), fmt.Sprint(h.up(a)[0].Addresses))
		must.StrHasPrefix(t, "default via "+v4+c.last+" dev eth0", h.in(a, "ip route show default"))
		must.StrHasPrefix(t, "default via "+v6+c.last+" dev eth0", h.in(a, "ip -6 route show default"))
		must.StrContains(t, h.in(a, "ip route get 172.16.0.1"), "via "+v4+c.last)
		if c.onHost {
			must.Eq(t, v4+"7", call(t, a.NamespacePath, "tcp", v4+c.last+":9000"))
		}
		must.Eq(t, c.last == "1", strings.Contains(h.sh("ip -o address"), " "+v4+"1/"))
		must.NoError(t, h.Down(t.Context(), a))
	}
	h.mustBeClean()
}

func TestClaimedAddressReachesThePluginAndMustBeUsed(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	calls := filepath.Join(t.TempDir(), "calls")
	h.install("recorder", `input=$(cat); echo "$CNI_COMMAND $(echo "$input" | grep -o '"runtimeConfig":{[^}]*}')" >>`+calls+`
		echo "$input" | `+h.real+`/static`)
	define := func(first, second string) {
		h.write("n", `{"cniVersion": "1.0.0", "name": "n", "plugins": [{"type": "bridge", `+first+`}, {"type": "tuning"`+second+`}]}`)
	}
	const takes, own = `"capabilities": {"ips": true}`, `"ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}`
	define(takes+`, "isGateway": true, "ipam": {"type": "recorder"}`, "")
	a := h.plan(claiming(allocation("cni/n"), "cni/n", "10.1.0.77/24", ""))
	h.up(a)
	must.Eq(t, "", h.in(a, "ip route show default"))
	must.NoError(t, h.Down(t.Context(), saved(t, a)))
	const ips = ` "runtimeConfig":{"ips":["10.1.0.77/24"]}` + "\n"
	must.Eq(t, "ADD"+ips+"DEL"+ips, h.sh("cat "+calls))

	_, err := h.Up(t.Context(), h.plan(claiming(allocation("cni/n"), "cni/n", "10.1.0.1/24", "")))
	must.ErrorContains(t, err, `use the address 10.1.0.1 of pool "p" as the gateway`)

	define(own, ", "+takes)
	_, err = h.Up(t.Context(), h.plan(claiming(allocation("cni/n"), "cni/n", "10.1.0.77/24", "")))
	must.ErrorContains(t, err, `not the address 10.1.0.77 of pool "p"`)

	define(own, "")
	_, err = h.Plan(claiming(allocation("cni/n"), "cni/n", "10.1.0.77/24", ""), interpolate)
	must.ErrorContains(t, err, `add "capabilities": {"ips": true}`)
	h.mustBeClean()
}

func TestFirstNetworkOwnsTheDefaultRoute(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{BridgeSubnetIPv6: "fd00:26::/64"})
	h.write("dual", `{"cniVersion": "1.0.0", "name": "dual", "plugins": [{"type": "bridge", "bridge": "dual", "isDefaultGateway": true,
		"ipam": {"type": "host-local", "ranges": [[{"subnet": "10.1.0.0/24"}], [{"subnet": "fd00:1::/64"}]]}}]}`)
	h.write("v4", `{"cniVersion": "1.0.0", "name": "v4", "plugins": [{"type": "ptp", "capabilities": {"ips": true}, "ipam": {"type": "static"}}]}`)
	gateways := func(a *Attachment) (all []string) {
		for line := range strings.Lines(h.in(a, "ip route show default") + h.in(a, "ip -6 route show default")) {
			all = append(all, strings.Fields(line)[2])
		}
		return all
	}

	a := h.plan(claiming(allocation("bridge", "cni/dual", "cni/v4"), "cni/v4", "10.2.0.7/24", "10.2.0.1"))
	h.up(a)
	must.Eq(t, []string{"172.26.64.1", "fd00:26::1"}, gateways(a))
	must.StrContains(t, h.in(a, "ip route get 192.0.2.1 from 10.1.0.2"), "via 10.1.0.1 dev eth1")
	must.StrContains(t, h.in(a, "ip route get 2001:db8::1 from fd00:1::2"), "via fd00:1::1 dev eth1")
	must.StrContains(t, h.in(a, "ip route get 192.0.2.1 from 10.2.0.7"), "via 10.2.0.1 dev eth2")
	must.StrNotContains(t, h.in(a, "ip route get 10.1.0.9 from 10.1.0.2"), "via")
	must.NoError(t, h.Down(t.Context(), a))

	// A later network serves a family in which the first has no default route.
	a = h.plan(claiming(allocation("cni/v4", "bridge"), "cni/v4", "10.2.0.7/24", "10.2.0.1"))
	h.up(a)
	must.Eq(t, []string{"10.2.0.1", "fd00:26::1"}, gateways(a))
	must.NoError(t, h.Down(t.Context(), a))
	h.mustBeClean()
}

func TestPoolsGatewayWorksBeforeSBR(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.sh("ip link set lo up; ip addr add 192.0.2.9/32 dev lo")
	serve(t, "", 9000)
	h.write("n", `{"cniVersion": "1.0.0", "name": "n", "plugins": [{"type": "bridge", "bridge": "n", "isGateway": true,
		"capabilities": {"ips": true}, "ipam": {"type": "static"}}, {"type": "sbr"}]}`)

	a := h.plan(claiming(allocation("cni/n"), "cni/n", "10.1.0.7/24", "10.1.0.1"))
	h.up(a)
	must.StrContains(t, h.in(a, "ip route get 192.0.2.9 from 10.1.0.7"), "via 10.1.0.1 dev eth0 table 100")
	must.Eq(t, "10.1.0.7", call(t, a.NamespacePath, "tcp", "192.0.2.9:9000"))
	must.NoError(t, h.Down(t.Context(), a))

	a = h.plan(claiming(allocation("bridge", "cni/n"), "cni/n", "10.1.0.7/24", "10.1.0.1"))
	h.up(a)
	must.StrContains(t, h.in(a, "ip route get 192.0.2.9"), "via 172.26.64.1 dev eth0")
	must.StrContains(t, h.in(a, "ip route get 192.0.2.9 from 10.1.0.7"), "via 10.1.0.1 dev eth1")
	must.StrNotContains(t, h.in(a, "ip route get 10.1.0.9 from 10.1.0.7"), "via")
	must.NoError(t, h.Down(t.Context(), a))
	h.mustBeClean()
}
