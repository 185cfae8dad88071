package tether

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// callerVariable holds a script, and makes the test binary a caller to be killed.
const callerVariable = "BERTH_TEST_CALLER"

func TestMain(m *testing.M) {
	if script := os.Getenv(callerVariable); script != "" {
		_, _ = shell(script).Run(context.Background())
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func shell(script string) Command {
	return Command{Line: []string{"sh", "-c", script}, Grace: 50 * time.Millisecond, Until: time.Now().Add(time.Hour)}
}

// family returns a script with a child, and a daemon that ignores SIGTERM. started waits for their IDs.
func family(t *testing.T) (script string, started func() []int) {
	path := filepath.Join(t.TempDir(), "pids")
	note := " >> " + path + "; "
	script = "echo $$" + note + "sleep 600 & echo $!" + note +
		"(" + testenv.Program(t, "setsid") + ` sh -c 'trap "" TERM; echo $$` + note + "exec sleep 600' &); wait"
	return script, func() (pids []int) {
		eventually(t, func() bool {
			text, _ := os.ReadFile(path)
			pids = nil
			for _, word := range strings.Fields(string(text)) {
				pid, _ := strconv.Atoi(word)
				pids = append(pids, pid)
			}
			return len(pids) == 3
		})
		return pids
	}
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond)))
}

func gone(pids []int) bool {
	for _, pid := range pids {
		if _, err := procfs.NewProc(pid); err == nil {
			return false
		}
	}
	return true
}

func TestNothingOutlivesAKilledCaller(t *testing.T) {
	script, started := family(t)
	caller := exec.Command("/proc/self/exe")
	caller.Env = append(os.Environ(), callerVariable+"="+script)
	caller.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must.NoError(t, caller.Start())
	pids := started()
	guard := parentOf(t, pids[0])
	eventually(t, func() bool {
		group, _ := syscall.Getpgid(guard)
		return group == guard
	})
	must.NoError(t, syscall.Kill(-caller.Process.Pid, syscall.SIGKILL))
	must.EqError(t, caller.Wait(), "signal: killed")
	eventually(t, func() bool { return gone(pids) })
}

func TestNothingOutlivesTheLeaseOrTheContext(t *testing.T) {
	for _, lapse := range []bool{false, true} {
		script, started := family(t)
		ctx, cancel := context.WithCancel(t.Context())
		renewals, result := make(chan time.Time), make(chan error)
		command := shell(script)
		command.Foreground, command.Renewals = true, renewals
		var code int
		go func() {
			var err error
			code, err = command.Run(ctx)
			result <- err
		}()
		pids := started()
		if lapse {
			renewals <- time.Now().Add(10 * time.Millisecond)
			must.ErrorIs(t, <-result, ErrLapsed)
		} else {
			cancel()
			must.NoError(t, <-result)
		}
		cancel()
		must.Eq(t, 128+int(syscall.SIGTERM), code)
		must.True(t, gone(pids))
	}
}

func TestACommandEndsByItself(t *testing.T) {
	var output strings.Builder
	command := shell("read word; sleep 600 >&- 2>&- & echo $word $!; exit 3")
	command.Stdin, command.Stdout, command.Grace = strings.NewReader("hello\n"), &output, time.Minute
	code, err := command.Run(t.Context())
	must.NoError(t, err)
	must.Eq(t, 3, code)
	word, daemon, _ := strings.Cut(strings.TrimSpace(output.String()), " ")
	must.Eq(t, "hello", word)
	pid, err := strconv.Atoi(daemon)
	must.NoError(t, err)
	must.NoError(t, syscall.Kill(pid, syscall.SIGKILL), must.Sprint("what it started on purpose runs on"))

	command.Line = []string{"no-such-program"}
	_, err = command.Run(t.Context())
	must.ErrorContains(t, err, "not found")
}

func parentOf(t *testing.T, pid int) int {
	process, err := procfs.NewProc(pid)
	must.NoError(t, err)
	stat, err := process.Stat()
	must.NoError(t, err)
	return stat.PPID
}
