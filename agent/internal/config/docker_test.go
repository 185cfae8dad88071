package config

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

func TestDockerIsUsedOnlyIfAskedFor(t *testing.T) {
	for _, c := range []struct {
		text, host string
		used       bool
	}{{"", "", false}, {`plugin "docker" {}`, "", true}, {"", "unix:///run/other.sock", true}} {
		t.Setenv("DOCKER_HOST", c.host)
		loaded, err := load(t, true, "a.hcl", c.text)
		must.NoError(t, err)
		must.Eq(t, c.used, loaded.Client.Docker != nil)
	}
}

func TestDockerPlugin(t *testing.T) {
	c, err := load(t, true, "a.hcl", `plugin "docker" {
		config {
		  endpoint     = "unix:///run/other.sock"
		  allow_caps   = ["CHOWN", "net_raw"]
		  extra_labels = ["task*"]
		  infra_image  = "pause"
		  volumes { enabled = true }
		  auth { helper = "ecr-login" }
		  gc {
		    image_delay = "1h"
		    dangling_containers { dry_run = true }
		  }
		}
	}`)
	must.NoError(t, err)
	want := dockerconf.DefaultPlugin()
	want.Endpoint = "unix:///run/other.sock"
	want.AllowCaps = []string{"chown", "net_raw"}
	want.ExtraLabels = []string{"task*"}
	want.VolumesEnabled = true
	want.AuthHelper = "ecr-login"
	want.ImageDelay = time.Hour
	want.DanglingDryRun = true
	must.Eq(t, &want, c.Client.Docker)
	must.Len(t, 1, c.Warnings)
	must.StrContains(t, c.Warnings[0], "infra_image has no effect")

	for text, want := range map[string]string{
		`endpoint = "/var/run/docker.sock"`: "unix:///var/run/docker.sock",
		`allow_caps = ["net_rw"]`:           `did you mean "net_raw"?`,
		`allow_privilege = true`:            `did you mean "allow_privileged"?`,
	} {
		_, err := load(t, true, "a.hcl", "plugin \"docker\" {\nconfig {\n"+text+"\n}\n}")
		must.ErrorContains(t, err, want)
	}
}
