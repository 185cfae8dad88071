package network

import (
	"encoding/json"
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzResult(f *testing.F) {
	f.Add(`{"cniVersion": "1.0.0", "interfaces": [{"name": "br0"}, {"name": "eth0", "sandbox": "/n"}], "ips": [{"interface": 1, "address": "10.1.0.2/24"}], "dns": {"domain": "a"}}`)
	f.Add(`{"cniVersion": "0.4.0", "ips": [{"version": "6", "interface": -1, "address": "fd00::2/64"}, {}], "routes": [{"dst": "::/0"}, null]}`)
	f.Add(`{"cniVersion": "0.2.0", "ip4": {"ip": "10.1.0.2/24", "routes": [null]}, "ip6": null}`)
	f.Add(`{"cniVersion": "0.4.0", "ips": [null]}`)
	f.Add(`{"cniVersion": "0.3.1", "interfaces": [null]}`)
	f.Fuzz(func(t *testing.T, text string) {
		result, err := parseResult(json.RawMessage(text))
		if err != nil {
			must.ErrorContains(t, err, "the CNI result")
			return
		}
		_, addresses := pickInterface(result, "eth0")
		for _, address := range addresses {
			must.True(t, address.IsValid() && !address.Addr().IsLoopback(), must.Sprint(address))
		}
	})
}
