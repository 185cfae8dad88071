package objectfile

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzIPPool(f *testing.F) {
	f.Add(backend)
	f.Add(`{"pool": {"a": {"network": "cni/a", "addresses": ["fd00::/120"], "prefix": 64}}}`)
	f.Add(`[{"Name": "a", "Network": "bridge", "Addresses": "10.0.0.1", "ReuseDelay": 1}]`)
	f.Add(`pool "a" { prefix = true ? 1 / 0 : "${[1][0]}" }`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := IPPool.ParseAll("p.hcl", []byte(text)); err != nil {
			must.StrHasPrefix(t, "p.hcl:", err.Error())
		}
	})
}

func TestCostlyFilesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"a = " + strings.Repeat("[", 8<<20):        "p.hcl:1: the file is too complex",
		strings.Repeat("[", 8<<20):                 "p.hcl:1: the file is too complex",
		`pool "a" { prefix = "${1e999999999}x" }`:  "p.hcl:1: the number's exponent",
		`pool "a" { zone = [for z in ["a"] : z] }`: "p.hcl:1: this file can have no loops",
		`pool "a" { zone = "1e99999999" / b }`:     "p.hcl:1:",
		`pool "a" { zone = "1e99999999" + 0 }`:     "p.hcl:1: this file can have no loops or arithmetic",
	} {
		_, err := IPPool.ParseAll("p.hcl", []byte(text))
		must.ErrorContains(t, err, want)
	}
}
