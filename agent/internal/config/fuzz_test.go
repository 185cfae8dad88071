package config

import (
	"testing"

	"github.com/shoenig/test/must"
)

// FuzzKeys stops short of Load's last checks, which would look up the names in a file.
func FuzzKeys(f *testing.F) {
	f.Add(clientHCL)
	f.Add("plugin \"docker\" { config { allow_caps = [\"all\"] } }\nname = <<-E\n  a\n  E\nserver { cloud \"aws\" { qps = 1.5 } }")
	f.Add(`{"client": [{"host_volume": {"a": {"path": "/a"}}, "meta": {"a": null}, "servers": ["[::1]:1"]}], "dns": {}}`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string, []byte) (value, error){parseHCL, parseJSON} {
			d := &decoder{origins: map[string]origin{}, warned: map[string]bool{}}
			if tree, err := parse("a.hcl", []byte(text)); err != nil {
				d.problems = append(d.problems, err)
			} else {
				block(defaults(false).topKeys())(d, "", tree)
			}
			for _, problem := range d.problems {
				must.StrHasPrefix(t, "a.hcl", problem.Error())
			}
		}
	})
}
