package exec

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/client/internal/driver/drivertest"
	"github.com/berth-scheduler/berth/internal/spec/driver/execspec"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// withEachRuntime runs a test in namespaces of its own, once with runc and once with crun.
func withEachRuntime(t *testing.T, test func(t *testing.T, d *Driver)) {
	t.Parallel()
	for _, runtime := range []string{"runc", "crun"} {
		t.Run(runtime, func(t *testing.T) {
			testenv.Root(t)
			if lookPath(runtime) == "" {
				testenv.Missing(t, runtime)
			}
			if !testenv.Isolate(t) {
				return
			}
			if runtime == "crun" && cgroup.Host().Split() {
				// To this test alone, the machine then has only version 1.
				must.NoError(t, syscall.Unmount(cgroup.Mountpoint+"/unified", syscall.MNT_DETACH))
				must.NoError(t, syscall.Mount("tmpfs", cgroup.Mountpoint+"/unified", "tmpfs", 0, ""))
			}
			test(t, &Driver{Client: drivertest.Supervisor(t, t.TempDir()), Settings: Settings{Plugin: execspec.Plugin{Runtime: runtime}}})
		})
	}
}

func output(t *testing.T, d *Driver, task *driver.Task) string {
	t.Helper()
	return drivertest.Start(t, d, task).Output()
}

func write(t *testing.T, path, text string) string {
	must.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestExec(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) { drivertest.Executor(t, d) })
}

func TestTaskIsConfined(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		hostFile := write(t, filepath.Join(t.TempDir(), "private"), "")
		task := drivertest.Task(t, `set -e
			echo $$ $(id -un) $PWD $GREETING "[$AGENT_SECRET]" >/dev/stdout
			test ! -e `+hostFile+`
			for dir in /etc /usr /bin /sys; do grep " $dir " /proc/mounts | tail -1 | grep -q " ro,"; done
			for dir in /alloc/data /local /secrets /tmp; do echo made >$dir/file; done
			grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status | cut -f2`)
		must.Eq(t, "1 nobody / hello []\n0000000000000400\n00000000a80405fb\n1\n", output(t, d, task))
		for _, dir := range []string{"alloc/data", "t/local", "t/secrets", "t/tmp"} {
			must.FileContains(t, filepath.Join(task.AllocDir, dir, "file"), "made")
		}
		mounts, err := os.ReadFile("/proc/self/mounts")
		must.NoError(t, err)
		must.StrNotContains(t, string(mounts), task.AllocDir)
	})
}

func TestNamespaces(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		sharesHosts := func(config map[string]any) (shared []string) {
			task := drivertest.Task(t, "cd /proc/self/ns; readlink pid ipc mnt net cgroup")
			for key, value := range config {
				task.Config[key] = value
			}
			for link := range strings.FieldsSeq(output(t, d, task)) {
				kind, _, _ := strings.Cut(link, ":")
				if own, _ := os.Readlink("/proc/self/ns/" + kind); own == link {
					shared = append(shared, kind)
				}
			}
			return shared
		}
		must.Eq(t, []string{"net"}, sharesHosts(nil))
		must.Eq(t, []string{"pid", "net"}, sharesHosts(map[string]any{"pid_mode": "host"}))
		d.Settings.IPCMode = "host"
		must.Eq(t, []string{"ipc", "net"}, sharesHosts(nil))

		task := drivertest.Task(t, "uname -n; cat /etc/resolv.conf; pwd")
		task.Hostname, task.Config["work_dir"] = "web-0", "/local"
		task.ResolvConf = write(t, filepath.Join(task.AllocDir, ".resolv.conf"), "nameserver 192.0.2.53\n")
		must.Eq(t, "web-0\nnameserver 192.0.2.53\n/local\n", output(t, d, task))
	})
}

func TestResolvConfOfEveryKindOfHost(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		// The test has an /etc and a /run of its own.
		etc := t.TempDir()
		write(t, etc+"/passwd", "nobody:x:65534:65534::/:/bin/sh\n")
		write(t, etc+"/group", "nogroup:x:65534:\n")
		must.NoError(t, syscall.Mount(etc, "/etc", "", syscall.MS_BIND, ""))
		seen := func(own string) string {
			task := drivertest.Task(t, "cat /etc/resolv.conf || true")
			if own != "" {
				task.ResolvConf = write(t, filepath.Join(task.AllocDir, ".resolv.conf"), own)
			}
			return output(t, d, task)
		}
		must.Eq(t, "", seen(""))
		must.Eq(t, "own", seen("own"))
		must.FileNotExists(t, resolvConf)

		must.NoError(t, os.Symlink(".."+write(t, "/run/systemd/resolve/stub-resolv.conf", "host's"), resolvConf))
		must.Eq(t, "host's", seen(""))
		must.Eq(t, "own", seen("own"))
	})
}

func TestUsersAndCapabilities(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		task := func(user string, add ...any) *driver.Task {
			task := drivertest.Task(t, "grep CapEff /proc/self/status | cut -f2")
			task.User, task.Config["cap_drop"], task.Config["cap_add"] = user, []any{"all"}, add
			return task
		}
		must.StrContains(t, drivertest.Refusal(t, d, task("no-such-user")), "does not exist")
		must.Eq(t, "0000000000000000\n", output(t, d, task("", "net_raw")))

		d.Settings.AllowCaps = []string{"net_raw", "dac_override"}
		must.Eq(t, "0000000000002000\n", output(t, d, task("", "net_raw", "dac_override")))
		d.Settings.AllowsRoot = true
		must.Eq(t, "0000000000002002\n", output(t, d, task("", "net_raw", "dac_override")))
		must.Eq(t, "0000000000000002\n", output(t, d, task("root", "dac_override")))
	})
}

func TestMountsAndOwnFiles(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		writable, readOnly := t.TempDir(), t.TempDir()
		must.NoError(t, os.Chmod(writable, 0o777))
		must.NoError(t, os.Chmod(readOnly, 0o777))
		task := drivertest.Task(t, "")
		task.Config = map[string]any{"command": "fetched"}
		write(t, filepath.Join(task.TaskDir, "local/fetched"), `#!/bin/sh -e
			echo made >/data/file
			if touch /data/inner/file 2>/dev/null; then echo wrote; fi
			cat /etc/berth-test/rendered /usr/berth-test/single
			grep -c ^nobody: /etc/passwd
			head -c 3 /dev/disk | wc -c`)
		write(t, filepath.Join(task.TaskDir, "etc/berth-test/rendered"), "rendered\n")
		task.Mounts = []driver.Mount{
			{Source: readOnly, Destination: "/data/inner", ReadOnly: true},
			{Source: writable, Destination: "data", Propagation: "host-to-task"},
			{Source: write(t, filepath.Join(readOnly, "single"), "single\n"), Destination: "/usr/berth-test/single"},
			{Source: "/dev/zero", Destination: "/dev/disk"},
		}
		must.Eq(t, "rendered\nsingle\n1\n3\n", output(t, d, task))
		must.FileContains(t, filepath.Join(writable, "file"), "made")
		must.DirNotExists(t, "/usr/berth-test")

		task.Mounts = []driver.Mount{{Source: writable + "/absent", Destination: "/data"}}
		must.StrContains(t, drivertest.Refusal(t, d, task), "absent at /data: no such file")
	})
}

func TestOnlyAMountedDeviceOpens(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		// No driver has this number, so the kernel's answer tells how far a task got.
		device := "/run/device"
		must.NoError(t, unix.Mknod(device, unix.S_IFCHR|0o600, int(unix.Mkdev(4000, 0))))
		d.Settings.AllowsRoot = true
		task := drivertest.Task(t, "cat /dev/given 2>&1; mknod /dev/made c 4000 1 2>&1 && cat /dev/made 2>&1; true")
		task.User, task.Mounts = "root", []driver.Mount{{Source: device, Destination: "/dev/given"}}
		given, made, _ := strings.Cut(output(t, d, task), "\n")
		must.StrContains(t, given, "No such device")
		must.StrContains(t, made, "not permitted")
	})
}

func TestMountsInsideAReadOnlyVolumeAreReadOnly(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		if !recursivelyReadOnly() {
			t.Skip("needs Linux 5.12")
		}
		must.NoError(t, os.MkdirAll("/run/volume/disk", 0o755))
		must.NoError(t, syscall.Mount("tmpfs", "/run/volume/disk", "tmpfs", 0, "mode=0777"))
		task := drivertest.Task(t, "touch /data/disk/file 2>&1 || true")
		task.Mounts = []driver.Mount{{Source: "/run/volume", Destination: "/data", ReadOnly: true}}
		must.StrContains(t, output(t, d, task), "Read-only file system")
		write(t, "/run/volume/disk/file", "the node still may")
	})
}

func TestPropagation(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		d.Settings.AllowsRoot, d.Settings.AllowCaps = true, []string{"sys_admin"}
		must.NoError(t, syscall.Mount("", "/run", "", syscall.MS_SHARED, ""))
		for mode, want := range map[string][2]bool{"private": {}, "host-to-task": {true, false}, "bidirectional": {true, true}} {
			volume := "/run/" + mode
			for _, dir := range []string{"/hosts", "/tasks"} {
				must.NoError(t, os.MkdirAll(volume+dir, 0o755))
			}
			task := drivertest.Task(t, "exec sleep 600")
			task.User, task.Config["cap_add"] = "root", []any{"sys_admin"}
			task.Mounts = []driver.Mount{{Source: volume, Destination: "/data", Propagation: mode}}
			run := drivertest.Start(t, d, task)
			must.NoError(t, syscall.Mount("tmpfs", volume+"/hosts", "tmpfs", 0, ""))
			write(t, volume+"/hosts/file", "")
			reachedTask := run.Shell("mount -t tmpfs tmpfs /data/tasks && touch /data/tasks/file && ls /data/hosts") != ""
			must.Eq(t, want, [2]bool{reachedTask, exists(volume + "/tasks/file")}, must.Sprint(mode))
		}
	})
}

func TestChrootEnv(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		extra := filepath.Dir(write(t, filepath.Join(t.TempDir(), "file"), "shown\n"))
		d.Settings.ChrootEnv = map[string]string{extra: "/opt/extra", "/bin": "/bin", "/lib": "/lib", "/lib64": "/lib64", "/absent": "/absent"}
		must.Eq(t, "shown\n", output(t, d, drivertest.Task(t, "test ! -e /usr && test ! -e /etc/passwd && cat /opt/extra/file")))

		task := drivertest.Task(t, "true")
		d.Settings.ChrootEnv[filepath.Dir(task.AllocDir)] = "/all"
		must.StrContains(t, drivertest.Refusal(t, d, task), "the files of every allocation")
	})
}

func TestChrootEnvCannotShowTheNodesRoot(t *testing.T) {
	_, err := planRoot(drivertest.Task(t, "true"), map[string]string{"/": "/host"}, nil)
	must.ErrorContains(t, err, "the files of every allocation")
}

// leftovers lists the cgroups of a run.
func leftovers(runID string) []string {
	v1, _ := filepath.Glob(cgroup.Mountpoint + "/*/berth/" + runID)
	v2, _ := filepath.Glob(cgroup.Mountpoint + "/berth/" + runID)
	return slices.DeleteFunc(append(v1, v2...), func(dir string) bool {
		var mount unix.Statfs_t
		return unix.Statfs(dir, &mount) == nil && mount.Type == unix.TMPFS_MAGIC
	})
}

func TestMemoryLimit(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		const take96MiB = "dd if=/dev/zero of=/dev/null bs=96M count=1"
		run := drivertest.Start(t, d, drivertest.Task(t, take96MiB))
		exit := run.Wait()
		must.True(t, exit.OOMKilled)
		must.Eq(t, 137, exit.Code)
		must.SliceEmpty(t, leftovers(run.ID))

		exit = drivertest.Start(t, d, drivertest.Task(t, "exit 137")).Wait()
		must.Eq(t, driver.Exit{At: exit.At, Code: 137}, exit)

		task := drivertest.Task(t, take96MiB+" && echo done && sleep 600")
		task.Resources.MemoryMaxMB = 200
		run = drivertest.Start(t, d, task)
		drivertest.Eventually(t, "the task has had its memory", func() bool { return run.Log("stdout") == "done\n" })
		totals, err := d.Totals(t.Context(), run.ID)
		must.NoError(t, err)
		must.Between(t, 1, totals.Memory, 64<<20)
		must.True(t, totals.MaxMemory == 0 || totals.MaxMemory > 96<<20)
		if cgroup.Host().Unified() {
			must.Eq(t, fmt.Sprintln(200<<20), run.Shell("cat /sys/fs/cgroup/memory.max"))
		} else {
			must.Eq(t, "300\n", run.Shell("cat /sys/fs/cgroup/cpu/cpu.shares"))
		}
	})
}

func TestFailureToStartSaysWhy(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		task := drivertest.Task(t, "")
		task.Config["command"] = "no-such-program"
		must.StrContains(t, drivertest.Refusal(t, d, task), "no-such-program")
		runs, err := d.Runs()
		must.NoError(t, err)
		must.Len(t, 1, runs)
		must.SliceEmpty(t, leftovers(runs[0]))
	})
}

func TestStopSignalsAndThenKills(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		task := drivertest.Task(t, `trap "echo hup" HUP; trap "echo term" TERM; echo ready; setsid sleep 600 & while :; do sleep 0.05; done`)
		task.Config["pid_mode"] = "host"
		run := drivertest.Start(t, d, task)
		logs := func(want string) {
			drivertest.Eventually(t, "the task logs "+want, func() bool { return strings.Contains(run.Log("stdout"), want) })
		}
		logs("ready")
		must.NoError(t, d.Signal(t.Context(), run.ID, "SIGHUP"))
		logs("hup")
		processes, err := d.Usage(t.Context(), run.ID)
		must.NoError(t, err)
		must.NoError(t, d.Stop(t.Context(), run.ID, "SIGTERM", time.Second))
		exit := run.Wait()
		must.Eq(t, driver.Exit{At: exit.At, Code: 137, Signal: 9, Stopped: true}, exit)
		must.MapNotEmpty(t, processes)
		for pid := range processes {
			drivertest.Eventually(t, "the task's orphans are reaped", func() bool { return syscall.Kill(pid, 0) != nil })
		}
	})
}

func TestProcessOneEndsOnAKillSignalAsAnyOtherWould(t *testing.T) {
	waiter := fmt.Sprintf(`exec perl -MPOSIX -e '$| = 1; sigprocmask(SIG_BLOCK, POSIX::SigSet->new(15)); $set = pack("Q", 1 << 14);
		print "ready\n"; 1 until syscall(%d, $set, 0, 0, 8) == 15; exit 7'`, unix.SYS_RT_SIGTIMEDWAIT)
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		for name, c := range map[string]struct {
			script       string
			timeout      time.Duration
			code, signal int
		}{
			"unhandled": {`exec perl -e '$| = 1; print "ready\n"; sleep 600'`, time.Hour, 143, 15},
			"handled":   {`trap "exit 3" TERM; echo ready; while :; do sleep 0.05; done`, time.Hour, 3, 0},
			"ignored":   {`trap "" TERM; echo ready; exec sleep 600`, 100 * time.Millisecond, 137, 9},
			"awaited":   {waiter, time.Hour, 7, 0},
		} {
			t.Run(name, func(t *testing.T) {
				testenv.Program(t, "perl")
				run := drivertest.Start(t, d, drivertest.Task(t, c.script))
				drivertest.Eventually(t, "the task is ready", func() bool { return run.Log("stdout") == "ready\n" })
				must.NoError(t, d.Stop(t.Context(), run.ID, "SIGTERM", c.timeout))
				exit := run.Wait()
				must.Eq(t, driver.Exit{At: exit.At, Code: c.code, Signal: c.signal, Stopped: true}, exit)
			})
		}
	})
}

func TestProcessOneWithoutAHandlerEndsOnASignalButNotOnNews(t *testing.T) {
	testenv.Program(t, "perl")
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		script := `exec perl -e '$| = 1; $SIG{USR2} = sub { print "usr2\n" }; print "ready\n"; sleep 600 while 1'`
		run := drivertest.Start(t, d, drivertest.Task(t, script))
		drivertest.Eventually(t, "the task is ready", func() bool { return run.Log("stdout") == "ready\n" })
		must.ErrorContains(t, d.Notify(t.Context(), run.ID, "SIGHUP"), "no handler for SIGHUP")
		must.NoError(t, d.Signal(t.Context(), run.ID, "SIGWINCH"))
		must.NoError(t, d.Notify(t.Context(), run.ID, "SIGUSR2"))
		drivertest.Eventually(t, "the task runs on", func() bool { return run.Log("stdout") == "ready\nusr2\n" })

		must.NoError(t, d.Signal(t.Context(), run.ID, "SIGUSR1"))
		exit := run.Wait()
		must.Eq(t, driver.Exit{At: exit.At, Code: 128 + int(syscall.SIGUSR1), Signal: int(syscall.SIGUSR1)}, exit)
	})
}

func TestSuccessorClearsUpAfterAKilledSupervisor(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		run := drivertest.Start(t, d, drivertest.Task(t, "exec sleep 600"))
		processes, err := d.Usage(t.Context(), run.ID)
		must.NoError(t, err)
		must.MapLen(t, 1, processes, must.Sprint("no process of the runtime's may stay"))
		must.SliceNotEmpty(t, leftovers(run.ID))
		for pid := range processes {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			must.NoError(t, err)
			_, rest, _ := strings.Cut(string(status), "PPid:")
			parent, err := strconv.Atoi(strings.Fields(rest)[0])
			must.NoError(t, err)
			must.FileContains(t, fmt.Sprintf("/proc/%d/comm", parent), "berth-super")
			must.NoError(t, syscall.Kill(parent, syscall.SIGKILL))
		}
		must.True(t, run.Wait().Lost)
		must.SliceEmpty(t, leftovers(run.ID))
	})
}

func TestFingerprintSaysHowToMend(t *testing.T) {
	withEachRuntime(t, func(t *testing.T, d *Driver) {
		layer := d.Fingerprint(t.Context())
		must.True(t, layer.Drivers[Name].Healthy)
		must.Eq(t, d.Settings.Runtime, layer.Attributes["driver.exec.runtime"])
		must.StrContains(t, layer.Attributes["driver.exec.runtime_version"], ".")

		d.Settings.Runtime = "/absent/runc"
		layer = d.Fingerprint(t.Context())
		must.MapEmpty(t, layer.Attributes)
		must.False(t, layer.Drivers[Name].Detected)
		must.StrContains(t, layer.Drivers[Name].HealthDescription, "install it")

		must.NoError(t, syscall.Mount("tmpfs", cgroup.Mountpoint, "tmpfs", 0, ""))
		must.StrContains(t, d.Fingerprint(t.Context()).Drivers[Name].HealthDescription, "has no memory controller")
	})
}
