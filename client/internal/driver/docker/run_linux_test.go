package docker

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/testenv"
	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

func TestRuns(t *testing.T) {
	daemon := startDaemon(t)
	if daemon == nil {
		return
	}
	for name, test := range map[string]func(*testing.T, *node, *dockertest.Daemon){
		"exit": testExit, "memory": testOutOfMemory, "signals": testSignals, "kill": testKill, "never": testStoppedBeforeStart,
		"refused": testRefusedStart, "adopted": testStartIsAdopted, "mounts": testMounts, "exec": testExec,
		"helper": testHelper,
		"pins":   testPinnedMounts, "cgroup": testOwnCgroupNamespace,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newNode(t, daemon, nil), daemon.For(t))
		})
	}
}

func testExit(t *testing.T, n *node, daemon *dockertest.Daemon) {
	j := n.job(`echo $GREETING; grep CapEff /proc/self/status; printf unfinished >&2; exit 3`, nil).start()
	exit := j.wait()
	must.Eq(t, driver.Exit{At: exit.At, Code: 3}, exit)
	must.Eq(t, "hello\nCapEff:\t00000000a80405fb\n", j.log("stdout"))
	must.Eq(t, "unfinished", j.log("stderr"))

	// The task's next run takes the name, and adds to the logs.
	_, err := n.Start(t.Context(), "second", j.Task)
	must.NoError(t, err)
	_, err = n.Wait(t.Context(), "second")
	must.NoError(t, err)
	n.reopen()
	must.Eq(t, exit, j.wait())
	must.Eq(t, "unfinishedunfinished", j.log("stderr"))
	must.ErrorContains(t, checkUnused(n.config.Dir), "still has docker tasks")
	must.NoError(t, n.Forget(t.Context(), j.AllocID))
	must.NoError(t, n.Forget(t.Context(), "second"))
	must.NoError(t, checkUnused(n.config.Dir))
	must.Eq(t, "", daemon.Docker("ps", "-aq", "--filter", "name="+j.AllocID))
	n.reopen()
	must.MapEmpty(t, n.runs)
}

func testOutOfMemory(t *testing.T, n *node, _ *dockertest.Daemon) {
	exit := n.job(`sleep 1; exec dd if=/dev/zero of=/dev/null bs=100M count=1`, nil).start().wait()
	must.Eq(t, driver.Exit{At: exit.At, Code: 137, OOMKilled: true}, exit)
}

func testSignals(t *testing.T, n *node, daemon *dockertest.Daemon) {
	daemon.Docker("commit", daemon.Docker("create", "--stop-signal", "SIGQUIT", dockertest.Image, "true"), "localhost/quits:1")
	j := n.job(`trap "echo hup" HUP; trap "exit 7" QUIT; echo ready; while :; do sleep 1 & wait; done`, map[string]any{"image": "localhost/quits:1"}).start()
	j.attend()
	j.awaitLog("ready")
	must.NoError(t, n.Signal(t.Context(), j.AllocID, "sighup"))
	j.awaitLog("hup")
	totals, err := n.Totals(t.Context(), j.AllocID)
	must.NoError(t, err)
	must.Between(t, 1, totals.Memory, 32*mebibyte)
	must.NoError(t, n.Stop(t.Context(), j.AllocID, "", time.Hour))
	exit := j.wait()
	must.Eq(t, driver.Exit{At: exit.At, Code: 7, Stopped: true}, exit)
}

func testKill(t *testing.T, n *node, _ *dockertest.Daemon) {
	j := n.job(`exec sleep 600`, nil).start()
	must.NoError(t, n.Stop(t.Context(), j.AllocID, "SIGTERM", time.Second))
	n.reopen()
	exit := j.wait()
	must.Eq(t, driver.Exit{At: exit.At, Code: 137, Stopped: true}, exit)
}

func testStoppedBeforeStart(t *testing.T, n *node, daemon *dockertest.Daemon) {
	j := n.job(`true`, nil)
	must.NoError(t, n.Stop(t.Context(), j.AllocID, "", time.Second))
	n.reopen()
	exit := j.start().wait()
	must.True(t, exit.Stopped && exit.Lost)
	must.Eq(t, "", daemon.Docker("ps", "-aq", "--filter", "name="+j.AllocID))
}

func testRefusedStart(t *testing.T, n *node, daemon *dockertest.Daemon) {
	j := n.job("", map[string]any{"command": "absent"})
	must.ErrorContains(t, j.tryStart(), "executable file not found")
	must.Eq(t, "", daemon.Docker("ps", "-aq", "--filter", "name="+j.AllocID))

	j = n.job("true", nil)
	foreign := daemon.Docker("create", "--name", containerName(j.Task), dockertest.Image, "true")
	must.ErrorContains(t, j.tryStart(), "not this node's")
	must.Eq(t, foreign, daemon.Docker("ps", "-aq", "--no-trunc", "--filter", "name="+j.AllocID))
}

// An agent died between asking for the start and hearing of it.
func testStartIsAdopted(t *testing.T, n *node, _ *dockertest.Daemon) {
	j := n.job(`echo once >>/local/ran; cat /local/ran`, nil).start()
	began := n.saved(j.AllocID).StartedAt
	must.NoError(t, n.run(j.AllocID).update(func(saved *record) {
		saved.ContainerID = ""
		saved.StartedAt = time.Time{}
	}))
	n.reopen()
	at, err := n.Start(t.Context(), j.AllocID, j.Task)
	must.NoError(t, err)
	must.Eq(t, began, at)
	must.Eq(t, "once\n", j.output())
}

func testMounts(t *testing.T, n *node, _ *dockertest.Daemon) {
	j := n.job(`cat /etc/a /etc/b /volume/c; touch /volume/d || echo read-only; grep -c "/scratch tmpfs" /proc/mounts; head -c2 /dev/nothing | wc -c`, map[string]any{
		"volumes": []any{"local/a:/etc/a:ro"},
		"mount":   []any{map[string]any{"type": "bind", "source": "local/a", "target": "/etc/b"}, map[string]any{"type": "tmpfs", "target": "/scratch"}},
	})
	volume := t.TempDir()
	must.NoError(t, os.WriteFile(j.local("a"), []byte("a\n"), 0o644))
	must.NoError(t, os.WriteFile(volume+"/c", []byte("c\n"), 0o644))
	j.Mounts = []driver.Mount{{Source: volume, Destination: "volume", ReadOnly: true}, {Source: "/dev/zero", Destination: "/dev/nothing"}}
	must.Eq(t, "a\na\nc\nread-only\n1\n2\n", j.output())
}

func testExec(t *testing.T, n *node, _ *dockertest.Daemon) {
	j := n.job(`exec sleep 600`, map[string]any{"init": true}).start()
	var stdout, stderr strings.Builder
	run := func(ctx context.Context, script string, command driver.Command) (int, error) {
		stdout.Reset()
		command.Args, command.Stdout, command.Stderr = []string{"sh", "-c", script}, &stdout, &stderr
		return n.Exec(ctx, j.AllocID, &command)
	}
	code, err := run(t.Context(), `cat; echo $GREETING >&2; exit 4`, driver.Command{Stdin: strings.NewReader("typed")})
	must.NoError(t, err)
	must.Eq(t, "4 typed hello\n", fmt.Sprint(code, " ", &stdout, " ", &stderr))

	sizes := make(chan driver.TerminalSize, 1)
	sizes <- driver.TerminalSize{Width: 101, Height: 33}
	code, err = run(t.Context(), `read word; until [ "$(stty size)" = "33 101" ]; do usleep 50000; done; echo got $word >&2`,
		driver.Command{TTY: true, Resize: sizes, Stdin: strings.NewReader("it\n")})
	must.NoError(t, err)
	must.Zero(t, code)
	must.StrContains(t, stdout.String(), "got it\r\n")

	ctx, hangUp := context.WithCancel(t.Context())
	output, screen := io.Pipe()
	go func() {
		_, _ = output.Read(make([]byte, 100))
		hangUp()
	}()
	_, err = n.Exec(ctx, j.AllocID, &driver.Command{Args: []string{"sh", "-c", "sleep 777 & echo begun; wait"}, Stdout: screen})
	must.ErrorIs(t, err, context.Canceled)
	eventually(t, "the command's end", func() bool {
		code, err := run(t.Context(), "ps", driver.Command{})
		return err == nil && code == 0 && !strings.Contains(stdout.String(), "777")
	})
}

func testHelper(t *testing.T, n *node, daemon *dockertest.Daemon) {
	j := n.job(`echo ready; exec sleep 600`, map[string]any{
		"network_mode": nil, "extra_hosts": []any{"db:10.0.0.5"}, "dns_servers": []any{"127.0.0.53"}, "readonly_rootfs": true,
	})
	j.NetworkNamespace = fmt.Sprintf("/proc/%d/ns/net", os.Getpid())
	j.Hostname = "inside"
	j.User = "1000"
	j.ResolvConf = j.AllocDir + "/.resolv.conf"
	must.NoError(t, os.WriteFile(j.ResolvConf, []byte("nameserver 127.0.0.2\nsearch example.test\noptions ndots:2\n"), 0o644))
	j.start()
	eventually(t, "the helper's end", func() bool {
		return daemon.Docker("ps", "-aq", "--filter", "label="+helperLabel, "--filter", "label="+runLabel+"="+j.AllocID) == ""
	})
	var seen strings.Builder
	_, err := n.Exec(t.Context(), j.AllocID, &driver.Command{
		Args: []string{"sh", "-c", "readlink /proc/self/ns/net; hostname; grep db /etc/hosts; cat /etc/resolv.conf"}, Stdout: &seen,
	})
	must.NoError(t, err)
	namespace, err := os.Readlink(j.NetworkNamespace)
	must.NoError(t, err)
	must.Eq(t, namespace+"\ninside\n10.0.0.5\tdb\nnameserver 127.0.0.53\nsearch example.test\noptions ndots:2\n", seen.String())

	broken := n.job("true", map[string]any{"network_mode": nil})
	broken.NetworkNamespace = j.ResolvConf
	must.ErrorContains(t, broken.tryStart(), "setns: invalid argument")
}

func TestHelperTrustsOnlyAnEmptyImage(t *testing.T) {
	daemon := startDaemon(t)
	if daemon == nil {
		return
	}
	n := newNode(t, daemon, nil)
	chosen := func() string {
		id, err := n.emptyImage(t.Context())
		must.NoError(t, err)
		must.Eq(t, id, daemon.Docker("inspect", "--format", "{{.Id}}", helperImage))
		return id
	}
	first := chosen()
	must.Eq(t, first, chosen())
	empty := filepath.Join(t.TempDir(), "empty.tar")
	must.NoError(t, os.WriteFile(empty, make([]byte, 1024), 0o600))
	for _, replace := range [][]string{{"tag", dockertest.Image}, {"import", "--change", "HEALTHCHECK CMD true", empty}, {"import", "--change", "ENV A=b", empty}} {
		daemon.Docker(append(replace, helperImage)...)
		other := daemon.Docker("inspect", "--format", "{{.Id}}", helperImage)
		must.NotEq(t, other, chosen())
	}
}

func TestDaemonComesAndGoes(t *testing.T) {
	daemon := startDaemon(t)
	if daemon == nil {
		return
	}
	n := newNode(t, daemon, nil)
	j := n.job(`echo before; `+until("down")+`echo meanwhile; touch /local/wrote; `+until("a")+`echo after; exit 5`, map[string]any{"network_mode": nil}).start()
	j.attend()
	j.awaitLog("before")
	address, err := n.Address(t.Context(), j.AllocID)
	must.NoError(t, err)
	must.Eq(t, daemon.Docker("inspect", "--format", "{{.NetworkSettings.Networks.bridge.IPAddress}}", containerName(j.Task)), address.String())
	must.Eq(t, address.Prev().String(), n.Fingerprint(t.Context()).Attributes["driver.docker.bridge_ip"])

	daemon.Stop()
	j.touch("down")
	eventually(t, "output without a daemon", func() bool { return exists(j.local("wrote")) })
	down := n.Fingerprint(t.Context())
	must.False(t, down.Drivers[Name].Healthy)
	must.StrContains(t, down.Drivers[Name].HealthDescription, "Docker does not answer at "+daemon.Host)
	must.MapContainsKey(t, down.Attributes, "driver.docker.version")
	early, started := n.job("true", nil), make(chan error, 1)
	go func() { started <- early.tryStart() }()
	early.awaitEvent("Waiting for Docker")

	daemon.Resume()
	must.NoError(t, <-started)
	must.True(t, n.Fingerprint(t.Context()).Drivers[Name].Healthy)
	j.touch("a")
	must.Eq(t, 5, j.wait().Code)
	must.Eq(t, "before\nmeanwhile\nafter\n", j.log("stdout"))

	removed := n.job("exec sleep 600", nil).start()
	daemon.Docker("rm", "--force", containerName(removed.Task))
	must.True(t, removed.wait().Lost)
}

func testPinnedMounts(t *testing.T, n *node, daemon *dockertest.Daemon) {
	j := n.job("cat /conf; touch /made/file /deep/file; exec sleep 600", map[string]any{
		"volumes": []any{"local/conf:/conf", "../alloc/data/new:/made", "local/deep:/deep"},
	})
	must.NoError(t, os.WriteFile(j.local("conf"), []byte("mine\n"), 0o644))
	j.start().attend()
	j.awaitLog("mine")
	eventually(t, "the file", func() bool { return exists(j.local("deep/file")) })
	must.FileExists(t, filepath.Join(j.AllocDir, "alloc/data/new/file"))
	must.StrContains(t, daemon.Docker("cp", containerName(j.Task)+":/conf", "-"), "mine")
	must.NoError(t, n.Stop(t.Context(), j.AllocID, "SIGKILL", 0))
	j.wait()
	must.NoError(t, n.Forget(t.Context(), j.AllocID))
	must.DirNotExists(t, filepath.Join(n.config.pinDir(), j.AllocID))
	must.FileExists(t, j.local("deep/file"))

	// The swap comes between the plan and the daemon's use of it.
	p := newPlan(t, block{"volumes": []any{"../alloc/data/dir:/data"}})
	p.pins = &pins{dir: filepath.Join(n.config.pinDir(), "swap")}
	source, outside := filepath.Join(p.task.AllocDir, "alloc/data/dir"), t.TempDir()
	must.NoError(t, os.MkdirAll(source+"/own", 0o755))
	must.NoError(t, p.addMounts())
	must.NoError(t, os.Rename(source, source+".old"))
	must.NoError(t, os.Symlink(outside, source))
	must.Eq(t, "own", daemon.Docker("run", "--rm", "--network", "none", "--volume", p.host.Binds[len(p.host.Binds)-1], dockertest.Image, "ls", "/data"))
	must.NoError(t, p.pins.remove())
	_, err := p.pins.add(p.task.AllocDir, "alloc/data/dir", true)
	must.Error(t, err)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func testOwnCgroupNamespace(t *testing.T, n *node, _ *dockertest.Daemon) {
	hosts, err := os.Readlink("/proc/self/ns/cgroup")
	must.NoError(t, err)
	own := n.job("readlink /proc/self/ns/cgroup", nil).output()
	must.StrHasPrefix(t, "cgroup:", own)
	must.NotEq(t, hosts+"\n", own)
}

func TestADaemonThatRemapsUsersGetsIn(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "dockerd")
	if !testenv.Isolate(t) {
		return
	}
	must.NoError(t, os.Chmod(filepath.Dir(t.TempDir()), 0o711))
	must.NoError(t, os.WriteFile("/run/ranges", []byte("daemon:200000:65536\n"), 0o644))
	for _, file := range []string{"/etc/subuid", "/etc/subgid"} {
		must.NoError(t, syscall.Mount("/run/ranges", file, "", syscall.MS_BIND, ""))
	}
	n := newNode(t, dockertest.Start(t, "sh", "-c", `chmod 711 /run/docker*; exec "$@" --userns-remap daemon`, "sh"), nil)
	j := n.job("cat /conf; touch /local/made", map[string]any{"volumes": []any{"local/conf:/conf"}})
	must.NoError(t, os.WriteFile(j.local("conf"), []byte("mine\n"), 0o644))
	must.Eq(t, "mine\n", j.output())
	info, err := os.Stat(j.local("made"))
	must.NoError(t, err)
	must.Eq(t, 200000, info.Sys().(*syscall.Stat_t).Uid)
	must.False(t, allocdir.Dir(j.AllocDir).IsOpen())
}
