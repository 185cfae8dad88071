package network

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// countAdds returns a function that tells how many ADDs the bridge plugin has run.
func (h *host) countAdds() func() int {
	log := filepath.Join(h.t.TempDir(), "log")
	h.install("bridge", "echo $CNI_COMMAND >>"+log+"; exec "+filepath.Join(h.real, "bridge"))
	return func() int { return strings.Count(h.sh("cat "+log), "ADD") }
}

func TestJoiningEqualsThePluginsWork(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{BridgeHairpinMode: true})
	h.RestoreLayout(Layout{
		Subnets: []netip.Prefix{netip.MustParsePrefix("10.96.1.0/24"), netip.MustParsePrefix("fd00:96:0:1::/64")},
		Cluster: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("fd00:96::/56")}, MTU: 1450,
	})
	adds := h.countAdds()
	particulars := regexp.MustCompile(`(\w\w:){5}\w\w|veth\w{8}|[-0-9a-f]{36}|(10\.96\.1\.|fd00:96:0:1::)[23]\b|@if\d+|(?m:^\d+:)|nodad |qlen \d+`)
	var made []string
	var attachments []*Attachment
	for range 2 {
		a := h.plan(allocation("bridge"))
		address := h.up(a)[0].Addresses[0].Addr().String()
		result, err := parseResult(a.Networks[0].Result)
		must.NoError(t, err)
		port := result.Interfaces[1]
		must.StrContains(t, h.sh("ip link show "+port.Name), port.Mac)
		lease, err := os.ReadFile(filepath.Join(h.bridgeAs(h.Layout()).LeaseDir(), address))
		must.NoError(t, err)
		// Some versions fail their own attachments for a route without a gateway.
		checked := fmt.Sprint(h.withChain(t.Context(), a, &a.Networks[0], func(c *chain) error { return c.check(t.Context()) }))
		made = append(made, particulars.ReplaceAllString(string(a.Networks[0].Result)+string(lease)+checked+
			h.sh("nsenter --net="+a.NamespacePath+" sh -ec 'ip addr show eth0 scope global; ip route; ip -6 route'")+
			h.sh("bridge -d link show dev "+port.Name+"; cat /proc/sys/net/ipv6/conf/"+port.Name+"/accept_ra"), ""))
		attachments = append(attachments, a)
	}
	must.Eq(t, 1, adds())
	must.Eq(t, made[0], made[1])

	// A rebuild keeps the address, also the second time.
	for range 2 {
		must.NoError(t, h.rebuild(t.Context(), attachments[1], &attachments[1].Networks[0]))
	}
	for _, a := range attachments {
		must.NoError(t, h.Down(t.Context(), a))
	}
	h.mustBeClean()
}

func TestPluginsRestoreWhatJoiningNeeds(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	h.addOutside()
	adds := h.countAdds()
	for i, damage := range []string{
		"", "ip link del berth", "ip link set berth down", "ip addr flush berth", "echo 0 >/proc/sys/net/ipv4/ip_forward",
	} {
		h.sh(damage)
		a := h.onBridge(25000)
		must.Eq(t, i+1, adds())
		must.Eq(t, "192.0.2.2", call(t, outside, "tcp", "192.0.2.1:25000"))
		must.NoError(t, h.Down(t.Context(), a))
	}
}

func TestJoiningSharesTheLeasesOfHostLocal(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{BridgeSubnet: "10.1.0.0/29"})
	adds := h.countAdds()
	held := map[string]*Attachment{}
	mustGet := func(addresses ...string) {
		t.Helper()
		for _, address := range addresses {
			held[address] = h.plan(allocation("bridge"))
			must.Eq(t, "10.1.0."+address+"/29", h.up(held[address])[0].Addresses[0].String())
		}
	}
	mustGet("2", "3", "4")
	must.NoError(t, h.withChain(t.Context(), held["3"], &held["3"].Networks[0], func(c *chain) error { return c.check(t.Context()) }))
	serve(t, held["3"].NamespacePath, 8080)
	call(t, held["2"].NamespacePath, "tcp", "10.1.0.3:8080")
	must.NoError(t, h.Down(t.Context(), held["3"]))
	mustGet("5", "6", "3")
	must.Eq(t, 1, adds())

	// The neighbours have been told of the address's new holder.
	result, err := parseResult(held["3"].Networks[0].Result)
	must.NoError(t, err)
	h.await(func() bool {
		return strings.Contains(h.sh("nsenter --net="+held["2"].NamespacePath+" ip neigh show 10.1.0.3"), result.Interfaces[2].Mac)
	})

	_, err = h.Up(t.Context(), h.plan(allocation("bridge")))
	must.ErrorContains(t, err, "no IP addresses available")
	for _, a := range held {
		must.NoError(t, h.Down(t.Context(), a))
	}
	h.mustBeClean()
}

func TestOnlyADamagedAttachmentNeedsThePluginsToLeave(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	h := newHost(t, fingerprint.Config{})
	byPlugins, joined, damaged := h.onBridge(25000), h.onBridge(25001), h.onBridge(25002)
	log := filepath.Join(t.TempDir(), "log")
	h.install("bridge", "echo $CNI_COMMAND >>"+log+"; exec "+filepath.Join(h.real, "bridge"))
	must.NoError(t, h.Down(t.Context(), byPlugins))
	must.NoError(t, h.Down(t.Context(), joined))
	must.FileNotExists(t, log)

	h.sh("nsenter --net=" + damaged.NamespacePath + " ip link del eth0")
	must.NoError(t, h.Down(t.Context(), damaged))
	must.FileContains(t, log, "DEL")
	h.mustBeClean()
}
