package cni

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// FuzzLoad takes a network's file, and a plugin for the directory of a network named n.
func FuzzLoad(f *testing.F) {
	f.Add(`{"cniVersion": "1.0.0", "name": "n", "plugins": [{"type": "bridge", "isGateway": true, "ipMasq": true, "ipam": {"type": "host-local",
		"ranges": [[{"subnet": "10.1.0.0/24", "rangeStart": "10.1.0.9", "gateway": "10.1.0.254"}, {"subnet": "10.2.0.0/30"}], [{"subnet": "fd00::/8"}]]}}]}`, `{"type": "tuning"}`)
	f.Add(`{"name": "n", "type": "ptp", "capabilities": {"ips": true}, "ipam": {"type": "static"}, "args": {"cni": {"ips": ["10.0.0.1/8"]}}}`, "")
	f.Add(`{"cniVersions": ["0.4.0", "9.0.0"], "name": "n", "disableGC": "true"}`, `{"type": "ptp", "ipam": {"type": "host-local", "subnet": "::ffff:0:0/96", "dataDir": "/a"}}`)
	f.Add(`{"name": "n", "type": "ptp", "capabilities": {"ips": true}, "IPAM": {"type": "static"}, "ipam": null}`, "")
	f.Add(`{"name": "n", "type": "ptp", "Capabilities": {"ips": true}, "ipam": {"type": "static"}}`, "")
	f.Add(`{"name": "n"}`, `{"type": "ptp", "mtu": 1e999}`)
	claims := []structs.AllocatedAddress{{Address: netip.MustParsePrefix("10.1.0.9/24"), Gateway: netip.MustParseAddr("10.1.0.254")}}
	dir := f.TempDir()
	must.NoError(f, os.Mkdir(filepath.Join(dir, "n"), 0o700))
	f.Fuzz(func(t *testing.T, text, plugin string) {
		path := filepath.Join(dir, "a"+[]string{".conf", ".conflist", ".json"}[len(text)%3])
		must.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		defer os.Remove(path)
		must.NoError(t, os.WriteFile(filepath.Join(dir, "n", "b.conf"), []byte(plugin), 0o600))
		networks, faults, err := Load(dir)
		must.NoError(t, err)
		must.Eq(t, 1, len(networks)+len(faults))
		if len(faults) > 0 {
			must.Eq(t, path, faults[0].File)
			return
		}
		network := networks[0]
		mustBeReadBack(t, network)

		claimed, err := network.WithGateways(claims)
		must.NoError(t, err)
		mustBeReadBack(t, claimed)
		for i, changed := range claimed.Plugins {
			if changed != network.Plugins[i] {
				must.False(t, changed.Network.Capabilities[IPsCapability])
				must.StrContains(t, string(changed.Bytes), `"gateway":"10.1.0.254"`)
			}
		}

		pools, _ := network.Pools()
		for _, pool := range pools {
			must.Eq(t, network.Name, filepath.Base(pool.LeaseDir))
			must.SliceNotEmpty(t, pool.Subnets())
			_ = pool.CheckGateways()
			all := pool.Capacity(nil)
			must.Between(t, max(all-1, 0), pool.Capacity([]netip.Addr{pool.sets[0][0].From()}), all)
		}
	})
}

func mustBeReadBack(t *testing.T, network *Network) {
	facts := func(n *Network) []any {
		pools, err := n.Pools()
		return []any{n.Name, n.SpecVersion(), n.Programs(), n.Masquerades(), n.GatewayBridges(), n.TakesAddresses(), n.NeedsAddresses(), len(pools), err == nil}
	}
	inlined, err := network.JSON()
	must.NoError(t, err)
	again, err := Parse(inlined)
	must.NoError(t, err)
	must.Eq(t, facts(network), facts(again))
}

func FuzzLeases(f *testing.F) {
	f.Add("10.1.0.2", "id\r\neth0")
	f.Add("fd00::2", "")
	f.Add("last_reserved_ip.0", "10.1.0.2")
	f.Add("10.1.0.2", strings.Repeat("a", 2*maxLeaseSize))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, name, content string) {
		path := filepath.Join(dir, name)
		if strings.Contains(name, "/") || os.WriteFile(path, []byte(content), 0o600) != nil {
			t.Skip("not the name of a file")
		}
		defer os.Remove(path)
		leases, err := ReadLeases(dir)
		must.NoError(t, err)
		address, err := netip.ParseAddr(name)
		must.Eq(t, err == nil && address.String() == name, slices.ContainsFunc(leases, func(lease Lease) bool { return lease.Address == address }))
		for _, lease := range leases {
			must.StrContains(t, content, lease.ContainerID)
			must.StrNotContains(t, lease.ContainerID, "\n")
			must.LessEq(t, maxLeaseSize, len(lease.ContainerID)+len(lease.Interface))
		}
	})
}

func TestAPipeAmongTheLeasesTakesItsAddress(t *testing.T) {
	dir := t.TempDir()
	must.NoError(t, syscall.Mkfifo(filepath.Join(dir, "10.1.0.2"), 0o600))
	leases, err := ReadLeases(dir)
	must.NoError(t, err)
	must.Len(t, 1, leases)
}
