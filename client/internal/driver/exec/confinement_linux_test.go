package exec

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/drivertest"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
)

func TestSeccomp(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		const script = "grep ^Seccomp: /proc/self/status | cut -f2; unshare --user true 2>/dev/null && echo unshared; true"
		run := drivertest.Start(t, d, drivertest.Task(t, script+"; echo ready; exec sleep 600"))
		drivertest.Eventually(t, "the task is ready", func() bool { return strings.Contains(run.Log("stdout"), "ready") })
		must.Eq(t, "2\nready\n", run.Log("stdout"))
		must.Eq(t, "2\n", run.Shell(script))

		d.Settings.SeccompProfile = write(t, "/run/profile.json",
			`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`)
		must.Eq(t, "refused\n", output(t, d, drivertest.Task(t, "mkdir /local/a || echo refused")))
		write(t, d.Settings.SeccompProfile, "{}")
		must.StrContains(t, d.Fingerprint(t.Context()).Drivers[Name].HealthDescription, "correct seccomp_profile")

		d.Settings.SeccompProfile = execspec.Unconfined
		must.Eq(t, "made\n", output(t, d, drivertest.Task(t, "mkdir /local/a && echo made")))
	})
}

func TestProcessesAreLimited(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		must.Eq(t, fmt.Sprintln(d.Settings.pidsLimit()), output(t, d, drivertest.Task(t, "cd /sys/fs/cgroup; cat pids.max || cat pids/pids.max")))
		d.Settings.PidsLimit = 20
		run := drivertest.Start(t, d, drivertest.Task(t, "for i in $(seq 30); do sleep 600 & done"))
		must.NotEq(t, 0, run.Wait().Code)
		must.StrContains(t, run.Log("stderr"), "fork")
	})
}

func TestTheAgentsFilesAreHidden(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		for _, name := range []string{"berth.d/agent.hcl", "berth.d/tls/key", "ssl/key", "ssl/public", "disk/state", "disk/public"} {
			if name == "disk/state" {
				must.NoError(t, os.MkdirAll("/run/conf/disk", 0o755))
				must.NoError(t, syscall.Mount("tmpfs", "/run/conf/disk", "tmpfs", 0, ""))
			}
			write(t, "/run/conf/"+name, name+"\n")
		}
		must.NoError(t, os.Symlink("/run/conf/ssl/key", "/run/key"))
		d.Settings.AllowsRoot = true
		d.Settings.ChrootEnv = map[string]string{"/run/conf": "/conf", "/bin": "/bin", "/lib": "/lib", "/lib64": "/lib64", "/usr": "/usr"}
		d.Settings.Hidden = []string{"/run/conf/berth.d/tls/key", "/run/conf/berth.d", "/run/key", "/run/conf/disk/state", "/run/absent"}
		const public = "disk/public\nssl/public\n"

		task := drivertest.Task(t, "exec sleep 600")
		task.User, task.Mounts = "root", []driver.Mount{{Source: "/run/conf", Destination: "/data"}}
		// An earlier run may have left this.
		must.NoError(t, os.Symlink("/local/x", task.TaskDir+"/conf"))
		run := drivertest.Start(t, d, task)
		read := func(dir string) string { return run.Shell("find " + dir + " ! -type d | sort | xargs cat") }
		must.Eq(t, public, read("/conf"))
		must.Eq(t, public, read("/data"))

		must.NoError(t, os.Rename(write(t, "/run/conf/ssl/new", "renewed\n"), "/run/conf/ssl/key"))
		must.Eq(t, public, read("/conf"))
	})
}
