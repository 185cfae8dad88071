package config

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestSettingsOfTemplatesAndDownloadsAreObeyedOrRefused(t *testing.T) {
	load := func(text string) (*Config, error) {
		path := filepath.Join(t.TempDir(), "agent.hcl")
		must.NoError(t, os.WriteFile(path, []byte("client {\n"+text+"\n}"), 0o600))
		return Load(true, []string{path}, nil)
	}
	c, err := load(`template {
		function_denylist    = ["plugin", "sprig_*"]
		disable_file_sandbox = false
		wait { min = "1s" }
		wait_bounds { max = "1m" }
		nomad_retry { attempts = 0 }
	}`)
	must.NoError(t, err)
	got := c.Client.Templates
	must.Eq(t, []string{"plugin", "sprig_*"}, got.Denied)
	must.Eq(t, []time.Duration{time.Second, 0, 0, time.Minute}, []time.Duration{got.Wait.Min, got.Wait.Max, got.Bounds.Min, got.Bounds.Max})
	for text, want := range map[string]string{
		`template { disable_file_sandbox = true }`:                  "disable_file_sandbox is not supported",
		`template { function_denylist = ["["] }`:                    "neither a function's name",
		`template { wait { min = "2s", max = "1s" } }`:              "min must not be above max",
		`template { nomad_retry { attempts = 3 } }`:                 "attempts is not supported",
		`artifact { disable_filesystem_isolation = true }`:          "disable_filesystem_isolation is not supported",
		`artifact { disable_artifact_inspection = true }`:           "disable_artifact_inspection is not supported",
		`artifact { filesystem_isolation_extra_paths = ["d:r:/"] }`: "filesystem_isolation_extra_paths is not supported",
	} {
		_, err := load(text)
		must.ErrorContains(t, err, want)
	}
}
