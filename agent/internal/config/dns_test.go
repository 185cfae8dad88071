package config

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"
)

func TestDNS(t *testing.T) {
	for text, want := range map[string]string{
		``:                                       "[] 0s []",
		`dns {}`:                                 "[127.0.0.1:8600] 1s []",
		"dns { enabled = false }\ndns {}":        "[] 0s []",
		`dns { ttl = "0s" recursors = ["::1"] }`: "[127.0.0.1:8600] 0s [[::1]:53]",
		`dns { address = "10.0.0.1 ::1" port = 53 }`: "[10.0.0.1:53 [::1]:53] 1s []",
	} {
		c, err := load(t, true, "a.hcl", text)
		must.NoError(t, err)
		must.Eq(t, want, fmt.Sprint(c.DNS.Addresses, c.DNS.TTL, c.DNS.Recursors), must.Sprint(text))
	}
	for _, setting := range []string{`ttl = "1ms"`, `address = "10.0.0.1:53"`, `recursors = ["127.0.0.1:8600"]`, `recursors = ["dns.example"]`, `allow_recursion = ["10.0.0.1"]`} {
		_, err := load(t, true, "a.hcl", "dns { "+setting+" }")
		must.ErrorContains(t, err, "dns.")
	}
	c, err := load(t, true, "a.hcl", "dns {}\nacl { enabled = true }")
	must.NoError(t, err)
	must.StrContains(t, fmt.Sprint(c.Warnings), "DNS takes no token")
}
