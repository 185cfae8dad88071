package cni

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

const refused = -1

var capacities = []struct {
	name, ipam string
	want       int64
}{
	{"/29", `"subnet": "10.1.0.0/29"`, 5},
	{"/30", `"subnet": "10.1.0.0/30"`, 1},
	{"/31", `"subnet": "10.1.0.0/31"`, refused},
	{"IPv6 /125", `"subnet": "fd00::/125"`, 6},
	{"explicit bounds", `"subnet": "10.1.0.0/29", "rangeStart": "10.1.0.0", "rangeEnd": "10.1.0.7"`, 7},
	{"gateway outside", `"subnet": "10.1.0.0/29", "gateway": "10.9.0.1"`, 6},
	{"gateway before the range", `"subnet": "10.1.0.0/24", "rangeStart": "10.1.0.10", "rangeEnd": "10.1.0.12"`, 3},
	{"only the gateway", `"subnet": "10.1.0.0/24", "rangeEnd": "10.1.0.1"`, 0},
	{"one set", `"ranges": [[{"subnet": "10.1.0.0/29"}, {"subnet": "10.2.0.0/30"}]]`, 6},
	{"two sets", `"ranges": [[{"subnet": "10.1.0.0/29"}], [{"subnet": "fd00::/126"}]]`, 2},
	{"flat and ranges", `"subnet": "10.1.0.0/30", "ranges": [[{"subnet": "fd00::/64"}]]`, 1},
	{"top of the address space", `"subnet": "255.255.255.248/29"`, 5},
	{"host bits", `"subnet": "10.1.0.1/29"`, refused},
	{"overlap in a set", `"ranges": [[{"subnet": "10.1.0.0/29"}, {"subnet": "10.1.0.0/30"}]]`, refused},
	{"overlap of sets", `"ranges": [[{"subnet": "10.1.0.0/29"}], [{"subnet": "10.1.0.0/30"}]]`, refused},
	{"mixed families", `"ranges": [[{"subnet": "10.1.0.0/29"}, {"subnet": "fd00::/126"}]]`, refused},
	{"start outside", `"subnet": "10.1.0.0/29", "rangeStart": "10.2.0.1"`, refused},
	{"end before start", `"subnet": "10.1.0.0/29", "rangeStart": "10.1.0.5", "rangeEnd": "10.1.0.3"`, refused},
	{"list not nested", `"ranges": [{"subnet": "10.1.0.0/29"}]`, refused},
	{"empty set", `"ranges": [[]]`, refused},
	{"no ranges", `"ranges": []`, refused},
}

func hostLocalNetwork(t *testing.T, ipam string) *Network {
	network, err := Parse(fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": "n", "plugins": [
		{"type": "host-local", "ipam": {"type": "host-local", "dataDir": %q, %s}}]}`, t.TempDir(), ipam))
	must.NoError(t, err)
	return network
}

func TestCapacity(t *testing.T) {
	for _, c := range capacities {
		t.Run(c.name, func(t *testing.T) {
			pools, err := hostLocalNetwork(t, c.ipam).Pools()
			if c.want == refused {
				must.Error(t, err)
				return
			}
			must.NoError(t, err)
			must.Eq(t, c.want, pools[0].Capacity(nil))
		})
	}
}

// The real plugin hands out exactly what the table says, and its leases use up the pool.
func TestCapacityIsHostLocals(t *testing.T) {
	t.Setenv("CNI_NETNS_OVERRIDE", "1") // Newer releases otherwise refuse their own namespace.
	dir := testenv.CNIPlugins(t)
	cni := libcni.NewCNIConfigWithCacheDir([]string{dir}, t.TempDir(), &Exec{})
	strict := RefusesOutsideGateway(t.Context(), filepath.Join(dir, HostLocal))
	for _, c := range capacities {
		t.Run(c.name, func(t *testing.T) {
			network := hostLocalNetwork(t, c.ipam)
			if pools, err := network.Pools(); err == nil && strict && pools[0].CheckGateways() != nil {
				c.want = refused
			}
			var given int64
			var err error
			for ; given < 20; given++ {
				runtime := &libcni.RuntimeConf{ContainerID: fmt.Sprint("c", given), NetNS: "/proc/self/ns/net", IfName: "eth0"}
				_, err = cni.AddNetworkList(t.Context(), network.NetworkConfigList, runtime)
				if err != nil {
					break
				}
			}
			refusal, ok := errors.AsType[*types.Error](err)
			must.True(t, ok, must.Sprint(err))
			must.Eq(t, max(0, c.want), given)
			if c.want == refused {
				must.StrNotContains(t, refusal.Msg, "no IP addresses available")
				return
			}
			must.StrContains(t, refusal.Msg, "no IP addresses available")

			pools, err := network.Pools()
			must.NoError(t, err)
			leases, err := ReadLeases(pools[0].LeaseDir)
			must.NoError(t, err)
			var taken []netip.Addr
			for _, lease := range leases {
				must.StrHasPrefix(t, "c", lease.ContainerID)
				must.Eq(t, "eth0", lease.Interface)
				taken = append(taken, lease.Address)
			}
			must.Eq(t, 0, pools[0].Capacity(taken))
		})
	}
}

func TestCapacitySaturatesAndIgnoresLeasesOutOfRange(t *testing.T) {
	taken := []netip.Addr{netip.MustParseAddr("10.1.0.1"), netip.MustParseAddr("10.1.0.3"), netip.MustParseAddr("10.7.0.3"), netip.MustParseAddr("fd00::9")}
	for ipam, want := range map[string]int64{`"subnet": "fd00::/48"`: math.MaxInt64, `"subnet": "10.1.0.0/29"`: 4} {
		pools, err := hostLocalNetwork(t, ipam).Pools()
		must.NoError(t, err)
		must.Eq(t, want, pools[0].Capacity(taken))
	}
}
