package config

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// FuzzKeys stops short of Load's last checks, which would look up the names in a file.
func FuzzKeys(f *testing.F) {
	f.Add(clientHCL)
	f.Add("plugin \"docker\" { config { allow_caps = [\"all\"] } }\nname = <<-E\n  a\n  E\nserver { cloud \"aws\" { qps = 1.5 } }")
	f.Add(`{"client": [{"host_volume": {"a": {"path": "/a"}}, "meta": {"a": null}, "servers": ["[::1]:1"]}], "dns": {}}`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, syntax := range []document.Syntax{document.HCL1, document.JSON} {
			d := newDecoder()
			if tree, err := document.Parse("a.hcl", []byte(text), syntax); err != nil {
				d.Problems.AddError(err)
			} else {
				rule.Block(defaults(false).topKeys())(d, "", tree)
			}
			for _, problem := range d.Problems {
				must.StrHasPrefix(t, "a.hcl", problem.Error())
			}
		}
	})
}
