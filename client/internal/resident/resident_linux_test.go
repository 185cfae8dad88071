package resident

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
)

// teller tells each caller its process ID.
var teller = Program{Name: "berth-teller", Serve: func(_ string, listener *net.UnixListener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		fmt.Fprintln(conn, os.Getpid())
		conn.Close()
	}
}}

// agentVariable has the test's program start a teller in a directory, and exit.
const agentVariable = "RESIDENT_TEST_AGENT"

func init() {
	teller.ServeIfAsked()
	if dir := os.Getenv(agentVariable); dir != "" {
		if _, err := teller.In(dir).Ensure(); err != nil {
			panic(err)
		}
		os.Exit(0)
	}
}

func runAgent(t *testing.T, program, dir string) {
	agent := exec.Command(program)
	agent.Env = []string{agentVariable + "=" + dir}
	output, err := agent.CombinedOutput()
	must.NoError(t, err, must.Sprint(string(output)))
}

func ask(t *testing.T, p *Process) (pid int) {
	t.Helper()
	conn, err := p.Dial()
	must.NoError(t, err)
	defer conn.Close()
	_, err = fmt.Fscan(conn, &pid)
	must.NoError(t, err)
	return pid
}

func ensure(t *testing.T, p *Process, starts bool) int {
	t.Helper()
	started, err := p.Ensure()
	must.NoError(t, err)
	must.Eq(t, starts, started)
	return ask(t, p)
}

func await(t *testing.T, condition func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(condition), wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond)))
}

func TestProcessOutlivesItsAgentAndIsStartedAgain(t *testing.T) {
	p := teller.In(filepath.Join(t.TempDir(), strings.Repeat("long", 40)))
	t.Cleanup(func() { must.NoError(t, p.Stop()) })
	runAgent(t, self, p.dir)
	first := ensure(t, p, false)

	must.NoError(t, syscall.Kill(first, syscall.SIGKILL))
	await(t, func() bool { _, alive := p.find(); return !alive })
	second := ensure(t, p, true)
	must.NotEq(t, first, second)
	must.Eq(t, second, ensure(t, p, false))

	must.NoError(t, p.Stop())
	await(t, func() bool { _, err := p.Dial(); return err != nil })
}

func TestProcessOfAnotherBuildIsReplaced(t *testing.T) {
	p := teller.In(t.TempDir())
	t.Cleanup(func() { must.NoError(t, p.Stop()) })
	other := filepath.Join(t.TempDir(), "other")
	must.NoError(t, exec.Command("cp", fmt.Sprintf("/proc/%d/exe", os.Getpid()), other).Run())
	runAgent(t, other, p.dir)
	old := ask(t, p)
	must.NotEq(t, old, ensure(t, p, true))
}

func TestProcessEndsWithItsDirectory(t *testing.T) {
	p := teller.In(t.TempDir())
	pid := ensure(t, p, true)
	must.NoError(t, os.RemoveAll(p.dir))
	await(t, func() bool { return syscall.Kill(pid, 0) != nil })
}
