package objectfile

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const policyFile = `policy "db" {
  namespace = "prod"
  job       = " db"
  ingress {
    job   = "api"
    ports = [5432, "80", 5432]
  }
  ingress {}
  egress { cidrs = ["10.0.0.0/8", "2001:db8::1"] }
}
`

func TestNetworkPolicyReadsAlikeInEachForm(t *testing.T) {
	want := &structs.NetworkPolicy{
		Namespace: "prod", Name: "db", Job: "db",
		Ingress: []structs.NetworkRule{{Job: "api", Ports: []uint16{80, 5432}}, {}},
		Egress:  []structs.NetworkRule{{CIDRs: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("2001:db8::1/128")}}},
	}
	shown, err := json.Marshal([]api.NetworkPolicy{api.ShowNetworkPolicy(want)})
	must.NoError(t, err)
	for _, text := range []string{policyFile, string(shown), `{"policy": {"db": {"namespace": "prod", "job": "db",
		"ingress": [{"job": "api", "ports": [80, 5432.0]}, {}], "egress": {"cidrs": ["10.0.0.0/8", "2001:db8::1"]}}}}`} {
		got, err := NetworkPolicy.Parse("p", []byte(text))
		must.NoError(t, err)
		must.True(t, reflect.DeepEqual(want, got), must.Sprintf("%+v", got))
	}
	all, err := NetworkPolicy.ParseAll("p", []byte(policyFile+"policy \"db\" {\n ingress {}\n}"))
	must.NoError(t, err)
	must.Len(t, 2, all)
}

func TestMistakesInANetworkPolicy(t *testing.T) {
	for body, want := range map[string]string{
		``:                                     `p:1: policy "a" has no ingress or egress block`,
		`ingres {}`:                            `p:2: unknown key "ingres": did you mean "ingress"?`,
		`ingress { port = [80] }`:              `p:2: unknown key "ingress.port": did you mean "ports"?`,
		`ingress = []`:                         `p:2: ingress is an empty list`,
		`ingress { job = null }`:               `p:2: ingress.job is null`,
		`ingress = "all"`:                      `p:2: ingress must be a block`,
		`ingress { job = "" }`:                 `p:2: ingress.job is empty`,
		`ingress { job = ["a", "b"] }`:         `p:2: ingress.job takes a single name`,
		`ingress { job = "api-*" }`:            `p:2: ingress.job takes no wildcard`,
		`ingress { namespace = "a b" }`:        `p:2: ingress.namespace: no namespace can be named`,
		`ingress { ports = [] }`:               `p:2: ingress.ports has 0 items`,
		`ingress { ports = [0] }`:              `p:2: ingress.ports: "0" is not a port`,
		"egress { ports = [\n65536] }":         `p:3: egress.ports: "65536" is not a port`,
		`egress { ports = ["80-90"] }`:         `is not a port`,
		`egress { cidrs = [] }`:                `p:2: egress.cidrs has 0 items`,
		`egress { cidrs = ["10.0.0.5/8"] }`:    `write 10.0.0.0/8 for the range, or 10.0.0.5 alone`,
		`egress { cidrs = ["example.com"] }`:   `is not a range of addresses`,
		"egress {\njob=\"a\"\ncidrs=\"::\"\n}": `p:2: an egress block names either allocations or cidrs`,
		`namespace = "*"`:                      `p:2: namespace: a policy covers one namespace`,
		"ingress {}\n}\npolicy \"a\" {":        `p:4: policy "a" is already defined at p:1`,
	} {
		_, err := NetworkPolicy.ParseAll("p", []byte("policy \"a\" {\n"+body+"\n}\n"))
		test.ErrorContains(t, err, want)
	}
}

func FuzzNetworkPolicy(f *testing.F) {
	f.Add(policyFile)
	f.Add(`{"policy": {"a": {"ingress": [{"ports": [1e3, null], "cidrs": "::/0"}, {}]}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := NetworkPolicy.ParseAll("p.hcl", []byte(text)); err != nil {
			must.StrHasPrefix(t, "p.hcl:", err.Error())
		}
	})
}
