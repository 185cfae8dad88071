package acl

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func granted(t *testing.T, policies ...string) *Grants {
	t.Helper()
	var all []*Grants
	for _, rules := range policies {
		grants, err := Parse(rules)
		must.NoError(t, err)
		all = append(all, grants)
	}
	return Merge(all...)
}

// The cases with patterns have the outcomes that Nomad 1.11.3 gives.
func TestWhichRuleHolds(t *testing.T) {
	read := func(name string) string { return `namespace "` + name + `" { policy = "read" }` + "\n" }
	refuse := func(name string) string { return `namespace "` + name + `" { policy = "deny" }` + "\n" }
	for want, cases := range map[bool][][]string{
		true: {
			{read("ab")}, {read("*")}, {read("a*b")}, {read("ab*")},
			{refuse("*"), read("ab")}, {refuse("*") + read("a*")}, {read("a*") + refuse("*b")}, {refuse("*a*") + read("a*")},
			{`namespace "ab" { capabilities = ["read-fs"] }`, read("ab")},
			{`namespace ab { policy = "scale", capabilities = ["list-jobs"] }`},
			{`{"namespace": {"ab": {"policy": "read"}}}`}, {`{"namespace": [{"x": [{}]}, {"ab": [{"policy": "write"}]}]}`},
		},
		false: {
			{}, {""}, {read("a")}, {read("b*")}, {read("ab*b")}, {read("default")},
			{read("ab"), refuse("ab")}, {refuse("ab") + read("ab")}, {read("*"), refuse("a*")}, {refuse("a*") + read("*b")},
			{read("*") + `namespace "ab" {}`}, {`namespace "ab" { policy = "scale" }`},
			{`namespace "ab" { capabilities = ["list-jobs", "deny"] }`}, {`node { policy = "write" }`},
		},
	} {
		for _, policies := range cases {
			must.Eq(t, want, granted(t, policies...).InNamespace("ab", ListJobs), must.Sprint(policies))
		}
	}
}

func TestAreasAndPools(t *testing.T) {
	grants := granted(t, `
		node { policy = "write" }
		agent { policy = "write" }
		operator { capabilities = ["snapshot-save"] }
		node_pool "dev-*" { policy = "write" }
		node_pool "dev-db" { capabilities = ["read"] }
		plugin { policy = "list" }
		quota { policy = "read" }
		host_volume "*" { capabilities = ["mount-readonly"] }
		namespace "default" { variables { path "a/*" { capabilities = ["read"] } } }`,
		`agent { policy = "deny" }`)
	must.True(t, grants.InArea(Node, Read))
	must.False(t, grants.InArea(Agent, Read))
	must.True(t, grants.InArea(Operator, SnapshotSave))
	must.False(t, grants.InArea(Operator, Read))
	must.True(t, grants.InPool("dev-web", Delete))
	must.False(t, grants.InPool("dev-db", Write))
	must.False(t, grants.InSomeNamespace())
	must.False(t, grants.Management())
}

func TestMistakesNameLineAndRemedy(t *testing.T) {
	for rules, want := range map[string]string{
		"\nnamespaces \"a\" {}":                                    `line 2: unknown block "namespaces": did you mean "namespace"?`,
		"namespace \"a\" {\n polcy = \"read\"\n}":                  `line 2: unknown namespace key "polcy": did you mean "policy"?`,
		"namespace \"a\" {\n capabilities = [\n\"submit_job\"]\n}": `line 3: unknown namespace capability "submit_job": did you mean "submit-job"?`,
		"{\n\"node\": {\n\"policy\": \"reed\"}}":                   `line 3: unknown node policy "reed": did you mean "read"?`,
		"{\n\"node\": }":                                           "line 2: this is not valid JSON",
		"node {\n policy = read\n}":                                "line 2: ",
		"node {":                                                   "line 1: ",
		"node { policy = \"read\" }\nnode { policy = \"deny\" }":   "line 2: a policy has one node block",
		`node { policy = "list" }`:                                 "use one of deny, read, write",
		`node {}`:                                                  "says nothing",
		`node = "read"`:                                            "node must be a block",
		`node { policy = 1 }`:                                      "must be a string",
		`node { policy = "deny", policy = "read" }`:                "set twice",
		`namespace = "a"`:                                          "namespace must be a block",
		`namespace { policy = "read" }`:                            "needs a name",
		`namespace "a b" {}`:                                       "cannot name a namespace",
		`namespace "a" { capabilities = "deny" }`:                  "must be a list",
		`namespace "a" { variables {} }`:                           "needs a path",
		`namespace "a" { variables { path "/a" {} } }`:             "start with /",
		strings.Repeat("#", maxPolicySize+1):                       "larger than",
	} {
		_, err := Parse(rules)
		must.ErrorContains(t, err, want)
	}
}

func TestCacheParsesATextOnce(t *testing.T) {
	var cache Cache
	parse := func(rules string) *Grants {
		grants, err := cache.Parse(rules)
		must.NoError(t, err)
		return grants
	}
	first := parse(`node { policy = "read" }`)
	must.False(t, parse(`node { policy = "deny" }`).InArea(Node, Read))
	must.True(t, first == parse(`node { policy = "read" }`))
}

func FuzzParse(f *testing.F) {
	f.Add(`namespace "a" { capabilities = ["deny"] variables { path "a" {} } }`)
	f.Add(`{"node": [{"policy": "read"}]}`)
	f.Fuzz(func(t *testing.T, rules string) {
		grants, err := Parse(rules)
		must.True(t, err != nil || !grants.Management())
	})
}
