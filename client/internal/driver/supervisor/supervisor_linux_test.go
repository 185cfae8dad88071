package supervisor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/alloc/logfile"
	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/uuid"
)

// fixture is an agent with one run of a shell script.
type fixture struct {
	*Client
	t     *testing.T
	runID string
	spec  *Spec
}

func newFixture(t *testing.T, script string) *fixture {
	t.Parallel()
	allocDir := t.TempDir()
	must.NoError(t, os.MkdirAll(filepath.Join(allocDir, logfile.Dir), 0o755))
	f := &fixture{t: t, runID: uuid.New(), Client: &Client{dir: t.TempDir()}, spec: &Spec{
		Path: "/bin/sh", Args: []string{"sh", "-c", script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: allocDir,
		Logs: &Logs{AllocDir: allocDir, Task: "t", MaxFiles: 100, MaxFileBytes: 100_000},
	}}
	f.restartAgent()
	t.Cleanup(func() {
		f.stop("SIGKILL", 0)
		f.wait()
		f.awaitSupervisorExit()
	})
	return f
}

func (f *fixture) restartAgent() {
	f.Close()
	var err error
	f.Client, err = NewClient(f.dir, hclog.NewNullLogger())
	must.NoError(f.t, err)
}

func (f *fixture) run() time.Time {
	startedAt, err := f.start(f.t.Context(), f.runID, f.spec)
	must.NoError(f.t, err)
	return startedAt
}

// The test's own context has ended by the time of its clean-up.
func (f *fixture) stop(signal string, timeout time.Duration) {
	must.NoError(f.t, f.Stop(context.Background(), f.runID, signal, timeout))
}

// wait returns the exit without its time.
func (f *fixture) wait() driver.Exit {
	exit, err := f.Wait(context.Background(), f.runID)
	must.NoError(f.t, err)
	must.False(f.t, exit.At.IsZero())
	exit.At = time.Time{}
	return exit
}

func (f *fixture) output(stream string) string {
	var text []byte
	for index := 0; ; index++ {
		part, err := os.ReadFile(filepath.Join(f.spec.Dir, logfile.Series{Task: "t", Stream: stream}.Path(index)))
		if err != nil {
			return string(text)
		}
		text = append(text, part...)
	}
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.t.Helper()
	must.Wait(f.t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond)), must.Sprint(what))
}

func (f *fixture) awaitOutput(want string) {
	f.t.Helper()
	f.eventually("the output "+want, func() bool { return strings.Contains(f.output("stdout"), want) })
}

// awaitGo is a script that waits for letGo.
const awaitGo = "until [ -e go ]; do sleep 0.02; done; "

func (f *fixture) letGo() {
	must.NoError(f.t, os.WriteFile(filepath.Join(f.spec.Dir, "go"), nil, 0o600))
}

// supervisorPID returns 0 if none listens.
func (f *fixture) supervisorPID() int {
	conn, err := f.dial()
	if absent(err) {
		return 0
	}
	must.NoError(f.t, err)
	defer conn.Close()
	raw, err := conn.SyscallConn()
	must.NoError(f.t, err)
	var peer *unix.Ucred
	must.NoError(f.t, raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }))
	must.NoError(f.t, err)
	return int(peer.Pid)
}

func (f *fixture) awaitSupervisorExit() {
	pid := f.supervisorPID()
	f.Close()
	f.eventually("the supervisor's exit", func() bool { return !alive(pid) })
}

func alive(pid int) bool {
	status, err := readStatus(pid)
	return err == nil && !status.dead
}

// daemonize starts a process that leaves its session and its parent, and prints its ID and "ready".
const daemonize = `(setsid sh -c 'echo $$ ready; exec sleep 600' &); `

func (f *fixture) daemonPID() int {
	f.awaitOutput("ready\n")
	pid, err := strconv.Atoi(strings.Fields(f.output("stdout"))[0])
	must.NoError(f.t, err)
	return pid
}

func TestARunStartsOnce(t *testing.T) {
	f := newFixture(t, "echo ran; exit 3")
	startedAt := f.run()
	must.Eq(t, driver.Exit{Code: 3}, f.wait())
	f.restartAgent()
	must.True(t, startedAt.Equal(f.run()))
	must.Eq(t, "ran\n", f.output("stdout"))

	must.NoError(t, f.Forget(t.Context(), f.runID))
	ids, err := f.RunIDs(false)
	must.NoError(t, err)
	must.SliceEmpty(t, ids)
	must.Eq(t, driver.Exit{Lost: true}, f.wait())
}

func TestAFailedStartKeepsItsErrno(t *testing.T) {
	f := newFixture(t, "")
	f.spec.Path = "/absent"
	_, err := f.start(t.Context(), f.runID, f.spec)
	must.ErrorIs(t, err, syscall.ENOENT)
	must.Eq(t, driver.Exit{Lost: true}, f.wait())
}

func TestARunThatIsStoppedFirstNeverStarts(t *testing.T) {
	f := newFixture(t, "echo ran")
	f.stop("", time.Hour)
	must.True(t, f.run().IsZero())
	must.Eq(t, driver.Exit{Lost: true, Stopped: true}, f.wait())
	must.Eq(t, "", f.output("stdout"))
}

func TestSignalAndStop(t *testing.T) {
	f := newFixture(t, `trap "echo hup" HUP; trap "exit 7" INT; echo ready; while :; do sleep 1 & wait; done`)
	f.run()
	f.awaitOutput("ready")
	must.ErrorContains(t, f.Forget(t.Context(), f.runID), "has not ended")
	must.ErrorContains(t, f.Signal(t.Context(), f.runID, "SIGNOPE"), "is not a signal")
	must.NoError(t, f.Signal(t.Context(), f.runID, "sighup"))
	f.awaitOutput("hup")
	f.stop("SIGNOPE", time.Hour)
	must.Eq(t, driver.Exit{Code: 7, Stopped: true}, f.wait())
}

func TestStopKillsEveryDescendantAfterTheTimeout(t *testing.T) {
	f := newFixture(t, `trap "" TERM; `+daemonize+"exec sleep 600")
	f.run()
	pid := f.daemonPID()
	usage, err := f.Usage(t.Context(), f.runID)
	must.NoError(t, err)
	must.MapContainsKey(t, usage, pid)
	f.stop("SIGTERM", 50*time.Millisecond)
	must.Eq(t, driver.Exit{Code: 137, Signal: 9, Stopped: true}, f.wait())
	must.False(t, alive(pid))
}

func TestAnExitEndsEveryDescendant(t *testing.T) {
	f := newFixture(t, daemonize+awaitGo)
	f.run()
	pid := f.daemonPID()
	f.letGo()
	must.Eq(t, driver.Exit{}, f.wait())
	must.False(t, alive(pid))
}

// The task writes and exits with no agent, and so the supervisor exits too.
func TestOutputAndExitStatusOutliveTheAgentAndTheSupervisor(t *testing.T) {
	f := newFixture(t, awaitGo+"seq 1 200000; printf unfinished >&2; exit 5")
	f.run()
	f.letGo()
	f.awaitSupervisorExit()
	f.restartAgent()
	must.Eq(t, driver.Exit{Code: 5}, f.wait())
	var want strings.Builder
	for i := range 200_000 {
		fmt.Fprintln(&want, i+1)
	}
	must.True(t, f.output("stdout") == want.String())
	must.Eq(t, "unfinished", f.output("stderr"))
}

func TestTheNextSupervisorEndsWhatACrashedOneLeft(t *testing.T) {
	f := newFixture(t, daemonize+"exec sleep 600")
	f.run()
	pid := f.daemonPID()
	leader, err := f.Leader(f.runID)
	must.NoError(t, err)
	must.NoError(t, syscall.Kill(f.supervisorPID(), syscall.SIGKILL))
	must.Eq(t, driver.Exit{Lost: true}, f.wait())
	must.False(t, alive(leader) || alive(pid))
}

func TestANewerRequestIsRefused(t *testing.T) {
	f := newFixture(t, "")
	reply, err := f.exchange(t.Context(), request{Version: protocolVersion + 1, Op: opStart, RunID: f.runID, Spec: f.spec}, closeFiles)
	must.NoError(t, err)
	must.StrContains(t, reply.Error, "speaks protocol")
}
