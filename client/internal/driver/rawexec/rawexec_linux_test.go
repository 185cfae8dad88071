package rawexec

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/client/internal/driver/drivertest"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
	"github.com/berth-scheduler/berth/internal/testenv"
)

func newDriver(t *testing.T) *Driver {
	t.Parallel()
	return &Driver{Client: drivertest.Supervisor(t, t.TempDir()), RawPlugin: execspec.RawPlugin{Enabled: true}}
}

func TestExec(t *testing.T) { drivertest.Executor(t, newDriver(t)) }

func TestCommandRunsAsTheTasksUser(t *testing.T) {
	testenv.Root(t)
	d, task := newDriver(t), drivertest.Task(t, "sleep 600")
	task.User = "nobody"
	must.Eq(t, "nobody\n", drivertest.Start(t, d, task).Shell("id -un >/dev/stdout"))
}

func TestAFullDiskIsNoReasonToGiveUp(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const disk = "/run/small"
	must.NoError(t, os.Mkdir(disk, 0o755))
	must.NoError(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=64k"))
	d := &Driver{Client: drivertest.Supervisor(t, disk), RawPlugin: execspec.RawPlugin{Enabled: true}}
	must.ErrorIs(t, os.WriteFile(disk+"/junk", make([]byte, 1<<20), 0o600), syscall.ENOSPC)
	_, err := d.Start(t.Context(), uuid.New(), drivertest.Task(t, "true"))
	must.ErrorIs(t, err, syscall.ENOSPC)
	must.False(t, driver.IsPermanent(err))

	must.NoError(t, os.Remove(disk+"/junk"))
	must.Eq(t, "ran\n", drivertest.Start(t, d, drivertest.Task(t, "echo ran")).Output())
}

func TestDeniedVariablesAndOOMScore(t *testing.T) {
	d := newDriver(t)
	task := drivertest.Task(t, `echo "$AGENT_SECRET,$GREETING,$KEPT"; cat /proc/self/oom_score_adj`)
	d.DeniedEnvVars = []string{"AGENT_*"}
	task.Env["KEPT"] = "kept"
	task.Config["denied_envvars"], task.Config["oom_score_adj"] = []any{"GREETING"}, 987
	must.Eq(t, ",,kept\n987\n", drivertest.Start(t, d, task).Output())

	own, err := os.ReadFile("/proc/self/oom_score_adj")
	must.NoError(t, err)
	must.Eq(t, string(own), drivertest.Start(t, d, drivertest.Task(t, "cat /proc/self/oom_score_adj")).Output())
}

func TestOnlyTheAllocationsOwnFileIsMadeExecutable(t *testing.T) {
	d, task := newDriver(t), drivertest.Task(t, "")
	outside := filepath.Join(t.TempDir(), "outside")
	for _, path := range []string{outside, filepath.Join(task.TaskDir, "local/fetched")} {
		must.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\necho ran\n"), 0o644))
	}
	must.NoError(t, os.Symlink(outside, filepath.Join(task.TaskDir, "local/pointer")))
	task.Config = map[string]any{"command": "pointer"}
	must.StrContains(t, drivertest.Refusal(t, d, task), "is not executable")
	task.Config = map[string]any{"command": "fetched"}
	must.Eq(t, "ran\n", drivertest.Start(t, d, task).Output())
}

func TestMountsAreRefused(t *testing.T) {
	d, task := newDriver(t), drivertest.Task(t, "true")
	task.Mounts = []driver.Mount{{Source: t.TempDir(), Destination: "/data"}}
	must.StrContains(t, drivertest.Refusal(t, d, task), "use the exec or docker driver")
}

// hog keeps about 100 MB.
const hog = `head -c 100000000 /dev/zero | tail -c 100000000 >/dev/null`

func limitedDriver(t *testing.T) *Driver {
	testenv.Root(t)
	must.NoError(t, cgroup.Host().Check())
	return newDriver(t)
}

func TestMemoryIsLimited(t *testing.T) {
	d := limitedDriver(t)
	for most, killed := range map[int64]bool{0: true, 80: true, 300: false, -1: false} {
		task := drivertest.Task(t, hog)
		task.Resources.MemoryMaxMB = most
		run := drivertest.Start(t, d, task)
		exit := run.Wait()
		must.Eq(t, [2]bool{killed, killed}, [2]bool{exit.Code != 0, exit.OOMKilled}, must.Sprint("memory_max ", most))
		for _, dir := range cgroup.Host().Dirs(d.group(run.ID)) {
			must.DirNotExists(t, dir)
		}
	}
	run := drivertest.Start(t, d, drivertest.Task(t, "sleep 600"))
	must.StrContains(t, run.Shell("cat /proc/self/cgroup"), run.ID)
}

// A supervisor from before an upgrade starts a process outside its group.
func TestOnlyANewRunIsMovedToItsGroup(t *testing.T) {
	d := limitedDriver(t)
	task := drivertest.Task(t, `(echo ready; until [ -e go ]; do sleep 0.05; done; `+hog+`) && true`)
	run := drivertest.Start(t, unlimited{d}, task)
	drivertest.Eventually(t, "it has forked", func() bool { return run.Log("stdout") != "" })
	_, err := d.Start(t.Context(), run.ID, task)
	must.NoError(t, err)
	leader, err := d.Leader(run.ID)
	must.NoError(t, err)
	must.False(t, cgroup.Host().Holds(d.group(run.ID), leader))

	must.NoError(t, d.gather(t.Context(), run.ID))
	must.NoError(t, os.WriteFile(filepath.Join(task.TaskDir, "go"), nil, 0o600))
	must.True(t, run.Wait().OOMKilled)
}

type unlimited struct{ *Driver }

func (d unlimited) Start(ctx context.Context, runID string, task *driver.Task) (time.Time, error) {
	return d.Launch(ctx, runID, task, func() (*supervisor.Spec, error) { return d.describe(task) })
}
