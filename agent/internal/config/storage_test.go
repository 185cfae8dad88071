package config

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestStorageSettings(t *testing.T) {
	read := func(settings string) (*Config, error) {
		file := filepath.Join(t.TempDir(), "agent.hcl")
		must.NoError(t, os.WriteFile(file, []byte("client {\n"+settings+"\n}"), 0o600))
		return Load(true, []string{file}, nil)
	}
	c, err := read(`attachment_slots = 0
		host_volume "etc" { path = "/etc" }
		host_volume "etc" { read_only = true }
		csi_plugin "ebs" { endpoint = "unix:///run/ebs.sock", refresh_period = "10s" }`)
	must.NoError(t, err)
	must.Eq(t, client.Storage{
		AttachmentSlots: new(int64(0)),
		HostVolumes:     map[string]structs.HostVolume{"etc": {Path: "/etc", ReadOnly: true}},
		CSIPlugins:      map[string]client.CSIPlugin{"ebs": {Endpoint: "unix:///run/ebs.sock", RefreshPeriod: 10 * time.Second}},
	}, c.Client.Storage)

	for settings, want := range map[string]string{
		`attachment_slots = -1`:                                     "not a whole number",
		`host_volume "a" {}`:                                        "needs an absolute path",
		`host_volume "a" { path = "/no/such/place" }`:               "create it",
		`host_volume { path = "/etc" }`:                             `host_volume "NAME"`,
		`csi_plugin "a" {}`:                                         "must be a socket",
		`csi_plugin "a" { endpoint = "tcp://127.0.0.1:1" }`:         "must be a socket",
		`csi_plugin "a/b" { endpoint = "/s" }`:                      "letters, digits",
		`csi_plugin "a" { endpoint = "/s", type = "both" }`:         "node, controller or monolith",
		`csi_plugin "a" { endpoint = "/s", refresh_period = "9s" }`: "at least 10s",
	} {
		_, err := read(settings)
		test.ErrorContains(t, err, want, test.Sprint(settings))
	}
}
