package cni

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/shoenig/test/must"
)

func withPlugin(t *testing.T, keys string) *Network {
	network, err := Parse([]byte(`{"cniVersion": "1.0.0", "name": "n", "plugins": [{"type": "macvlan", ` + keys + `}]}`))
	must.NoError(t, err)
	return network
}

func TestRangeSetsOfAFile(t *testing.T) {
	const hostLocal, fixed = `"ipam": {"type": "host-local", "subnet": "10.0.0.0/29"`, `"ipam": {"type": "static"`
	const asked = `, "args": {"cni": {"ips": ["10.0.0.5/29"]}}`
	for keys, want := range map[string]string{
		hostLocal + `}`:                                                "[10.0.0.2-10.0.0.6]",
		hostLocal + `, "gateway": "10.0.0.5"}`:                         "[10.0.0.1-10.0.0.4, 10.0.0.6]",
		hostLocal + `, "ranges": [[{"subnet": "fd00::/126"}]]}`:        "[10.0.0.2-10.0.0.6 fd00::2-fd00::3]",
		hostLocal + `}` + asked:                                        "[10.0.0.5]",
		hostLocal + `, "rangeStart": "nonsense"}`:                      "[]",
		fixed + `, "addresses": [{"address": "10.0.0.9/24"}]}`:         "[10.0.0.9]",
		fixed + `, "addresses": [{"address": "10.0.0.9/24"}]}` + asked: "[10.0.0.5]",
		fixed + `, "addresses": 7}`:                                    "[]",
		`"ipam": {"type": "dhcp"}`:                                     "[]",
	} {
		must.Eq(t, want, fmt.Sprint(withPlugin(t, keys).RangeSets()), must.Sprint(keys))
	}
}

func TestRequestsKeepAFilesOtherArguments(t *testing.T) {
	network := withPlugin(t, `"ipam": {"type": "host-local", "subnet": "10.0.0.0/29"}, "Args": {"CNI": {"mac": "m"}, "x": 1}`)
	network, err := network.WithRequests([]netip.Addr{netip.MustParseAddr("10.0.0.4"), netip.MustParseAddr("10.9.0.4")})
	must.NoError(t, err)
	must.StrContains(t, string(network.Plugins[0].Bytes), `"args":{"cni":{"ips":["10.0.0.4"],"mac":"m"},"x":1}`)
}
