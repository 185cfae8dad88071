package objectfile

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/document"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const backend = `pool "backend" {
  network     = "cni/backend"
  addresses   = [
    "10.60.0.10-10.60.0.40",
    "10.60.1.0/28",
  ]
  exclude     = ["10.60.0.13"]
  prefix      = 16
  gateway     = "10.60.0.1"
  zone        = "a"
  reuse_delay = "30s"
}
`

func TestEveryFormReadsAlike(t *testing.T) {
	want := &structs.IPPool{
		Name: "backend", Network: "cni/backend", Addresses: []string{"10.60.0.10-10.60.0.40", "10.60.1.0/28"}, Exclude: []string{"10.60.0.13"},
		Prefix: 16, Gateway: netip.MustParseAddr("10.60.0.1"), Zone: "a", ReuseDelay: 30 * time.Second,
	}
	const settings = `"network": "cni/backend", "addresses": ["10.60.0.10-10.60.0.40", "10.60.1.0/28"], "exclude": "10.60.0.13",
		"prefix": "/16", "gateway": "10.60.0.1", "zone": "a", "reuse_delay": "30s"`
	for _, text := range []string{
		backend,
		`{"//": "a comment", "pool": {"backend": {` + settings + `}}}`,
		`{"pool": [{"backend": [{` + settings + `}]}]}`,
		`{"name": "backend", ` + settings + `}`,
		`[{"Name": "backend", "Network": "cni/backend", "Addresses": ["10.60.0.10-10.60.0.40", "10.60.1.0/28"], "Exclude": ["10.60.0.13"],
		   "Prefix": 16.0, "Gateway": "10.60.0.1", "Zone": "a", "ReuseDelay": 30000000000, "Free": 3, "ModifyIndex": 9}]`,
	} {
		pools, err := IPPool.ParseAll("p", []byte(text))
		must.NoError(t, err)
		must.Eq(t, []Placed[structs.IPPool]{{want, document.Position{Source: "p", Line: 1}}}, pools)
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	edited := func(from, to string) string { return strings.Replace(backend, from, to, 1) }
	for text, want := range map[string]string{
		"# nothing\n":                                        "p: the file defines no pool",
		backend + "pool {}":                                  "p:13: a pool is a block with one name",
		backend + backend:                                    `p:13: pool "backend" is already defined at p:1`,
		edited("pool", "pools"):                              `p:1: unknown key "pools": did you mean "pool"?`,
		edited(`"backend"`, ""):                              "p:1: a pool is a block with one name",
		edited("gateway", "gatway"):                          `p:9: unknown key "gatway": did you mean "gateway"?`,
		edited("zone", "mtu"):                                "p:10: unknown key \"mtu\": use one of addresses,",
		edited(`"10.60.0.1"`, "10.60.0.1"):                   "p:9: this is not a number: put addresses and versions in double quotes",
		edited(`"10.60.0.1"`, `"10.60.0.1/16"`):              `p:9: gateway: "10.60.0.1/16" is not one address`,
		edited(`"10.60.0.1"`, `"10.61.0.1"`):                 `p:9: pool "backend": the gateway 10.61.0.1 is outside`,
		edited(`"cni/backend"`, "cni/backend"):               "p:2: network is not a plain value (Variables not allowed): put text in double quotes",
		edited("1.0/28", "1.1/28"):                           `p:5: pool "backend": "10.60.1.1/28" has host bits set`,
		edited("16", "16.5"):                                 `p:8: prefix: "16.5" is not the length`,
		edited("16", "24"):                                   `p:8: pool "backend": 10.60.0.10 and 10.60.1.15 are not in one /24`,
		edited("prefix", "# prefix"):                         `p:1: pool "backend" needs prefix`,
		edited(`"30s"`, `"2500000h"`):                        `p:11: pool "backend": 2500000h0m0s is too long`,
		edited(`"30s"`, "30"):                                `p:11: reuse_delay: "30" is not a duration with its unit`,
		edited("}", ""):                                      "p:1: Unclosed configuration block",
		edited("  zone", "\u00a0 zone"):                      "p:10: the character U+00A0 does not belong",
		edited(`"backend"`, `"a b"`):                         `p:1: "a b" cannot name a pool`,
		"// pools\n{}":                                       "p:1: this is not valid JSON, which has no comments",
		backend + "prefix = 16":                              `p:13: unknown key "prefix": this file takes only pool`,
		`{"pool": {"a": {"zone": 1,` + "\n" + `"Zone": 2}}}`: "p:2: Zone is already set on line 1",
		`{"pools": {}}`:                                      `p:1: unknown key "pools": did you mean "pool"?`,
		`{"pool": "a"}`:                                      "p:1: a pool is a block",
		"{\n\"pool\": {,}}":                                  "p:2: ",
	} {
		_, err := IPPool.ParseAll("p", []byte(text))
		must.ErrorContains(t, err, want)
	}
}
