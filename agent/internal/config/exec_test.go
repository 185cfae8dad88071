package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

func TestExecSettings(t *testing.T) {
	load := func(text string) (*Config, error) {
		path := filepath.Join(t.TempDir(), "agent.hcl")
		must.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return Load(true, []string{path}, nil)
	}
	c, err := load(`client {
		cgroup_parent = "work.slice"
		chroot_env { "/opt/app/" = "app" }
		allow_cni_args = ["K8S_*"]
		options {
			"user.denylist" = "root, postgres"
			"user.checked_drivers" = "exec,docker"
			"driver.whitelist" = "exec,docker"
			"driver.denylist" = "docker"
			"env.denylist" = "DB_PASSWORD"
		}
	}
	plugin "exec" { config {
		allow_caps       = ["CAP_NET_RAW", "kill"]
		default_pid_mode = "host"
		allow_host_modes = ["ipc"]
		pids_limit       = 500
		seccomp_profile  = "unconfined"
	} }
	plugin "raw_exec" { config { denied_envvars = ["AWS_*"] } }`)
	must.NoError(t, err)
	must.SliceEmpty(t, c.Warnings)
	must.Eq(t, execspec.Plugin{
		ChrootEnv: map[string]string{"/opt/app": "/app"}, AllowCaps: []string{"net_raw", "kill"},
		AllowHostModes: []string{"ipc"}, PidsLimit: 500, SeccompProfile: "unconfined", PIDMode: "host", CgroupParent: "work.slice",
	}, c.Client.Exec)
	must.Eq(t, client.Restrictions{
		DeniedUsers: []string{"root", "postgres"}, CheckedDrivers: []string{"exec", "docker"}, AllowedDrivers: []string{"exec", "docker"},
		DeniedDrivers: []string{"docker"}, DeniedEnv: []string{"DB_PASSWORD"}, AllowedCNIArgs: []string{"K8S_*"},
	}, c.Client.Restrictions)
	must.Eq(t, []string{"AWS_*"}, c.Client.RawExec.DeniedEnvVars)

	// An empty list is not the default one.
	c, err = load(`client { options { "user.denylist" = "" } }
		plugin "exec" { config { allow_caps = [] } }`)
	must.NoError(t, err)
	must.True(t, c.Client.Exec.AllowCaps != nil && c.Client.Restrictions.DeniedUsers != nil)

	for text, want := range map[string]string{
		`plugin "exec" { config { allow_caps = ["net_row"] } }`: `did you mean "net_raw"?`,
		`plugin "exec" { config { denied_host_uids = "0" } }`:   "user.denylist",
		`client { chroot_env { "opt" = "/opt" } }`:              "an absolute path",
		`client { chroot_env { "/opt" = "/" } }`:                "below the task's root",
	} {
		_, err := load(text)
		must.ErrorContains(t, err, want)
	}
}
