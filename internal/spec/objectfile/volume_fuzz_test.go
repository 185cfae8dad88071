package objectfile

import (
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzVolume(f *testing.F) {
	f.Add(least + "capacity_min = \"1.5GiB\"\nsecrets { a = <<-E\n  b\n  E\n}\ntopology_request { required { topology { segments { a = 1 } } } }")
	f.Add(`{"id": "db", "plugin_id": "ebs", "zones": ["a", null], "capacity_max": 1e3, "capability": [{"access_mode": "single-node-writer"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Volume.Parse("v.hcl", []byte(text)); err != nil {
			must.StrHasPrefix(t, "v.hcl:", err.Error())
		}
	})
}
