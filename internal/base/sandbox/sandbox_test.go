package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
)

type call = Call[string, string, string]

var trial = Kind[string, string, string, string]{
	Name: "trial", Do: obey, Children: 4, Limits: Limits{Memory: 64 << 20, Output: 1 << 20, CPU: time.Second},
}

func init() { trial.Serve() }

var hoard [][]byte

func recurse(depth int) int { return recurse(depth+1) + 1 } //nolint:staticcheck // it is meant to overflow

func obey(order string, parent Parent[string, string]) (string, error) {
	parent.Mark(order)
	switch verb, rest, _ := strings.Cut(order, " "); verb {
	case "ask":
		return parent.Ask(rest), nil
	case "pid":
		return strconv.Itoa(os.Getpid()), nil
	case "sh":
		said, err := exec.Command("sh", "-c", rest).CombinedOutput()
		return strings.TrimSpace(string(said)), err
	case "linger":
		cmd := exec.Command("sleep", "600")
		err := cmd.Start()
		return parent.Ask(strconv.Itoa(cmd.Process.Pid)), err
	case "hoard":
		for {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	case "grab":
		return strconv.Itoa(len(strings.Repeat(verb, 1<<29))), nil
	case "recurse":
		return strconv.Itoa(recurse(0)), nil
	case "spin":
		for start := time.Now(); time.Since(start) < time.Hour; {
		}
	case "sleep":
		time.Sleep(time.Hour)
	case "babble":
		return strings.Repeat("a", 2<<20), nil
	case "panic":
		panic(rest)
	}
	return "", errors.New(order)
}

func run(t *testing.T, c call) string {
	t.Helper()
	out, err := trial.Run(t.Context(), c)
	must.NoError(t, err)
	return out
}

// awaitEnd takes a zombie for ended: an orphan's new parent may be slow to collect it.
func awaitEnd(t *testing.T, pid string) {
	t.Helper()
	number, err := strconv.Atoi(pid)
	must.NoError(t, err)
	must.Wait(t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond), wait.BoolFunc(func() bool {
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		return syscall.Kill(number, 0) != nil || strings.Contains(string(stat), ") Z ")
	})))
}

func TestLimits(t *testing.T) {
	for order, want := range map[string]string{
		"hoard": "needs more than 64 MiB of memory", "grab": "needs more than 64 MiB of memory", "recurse": "is nested too deeply",
		"spin": "computes for more than 1s", "babble": "makes more than 1 MiB",
	} {
		_, err := trial.Run(t.Context(), call{Input: order})
		must.Eq[error](t, &LimitError{Excess: want, At: order}, err)
	}
	_, err := trial.Run(t.Context(), call{Input: "sleep", Elapsed: 50 * time.Millisecond})
	must.EqError(t, err, "it takes longer than 50ms")
	_, err = trial.Run(t.Context(), call{Input: "panic now"})
	must.EqError(t, err, "it cannot be evaluated: now")
	must.Eq(t, "A", run(t, call{Input: "ask a", Answer: strings.ToUpper}))
}

func TestAChildWorksForOneTenantAndDoesNotLast(t *testing.T) {
	first := run(t, call{Tenant: "a", Input: "pid"})
	must.Eq(t, first, run(t, call{Tenant: "a", Input: "pid"}))
	must.NotEq(t, first, run(t, call{Tenant: "b", Input: "pid"}))
	awaitEnd(t, first)
}

func TestASpareServesOneTenant(t *testing.T) {
	trial.KeepSpare()
	var spare *child
	must.Wait(t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond), wait.BoolFunc(func() bool {
		spare = trial.pool.take("first")
		return spare != nil
	})))
	trial.pool.keep(spare)
	pid := strconv.Itoa(spare.cmd.Process.Pid)
	must.Eq(t, pid, run(t, call{Tenant: "first", Input: "pid"}))
	must.NotEq(t, pid, run(t, call{Tenant: "", Input: "pid"}))
}

func TestOneTenantLeavesTurnsForOthers(t *testing.T) {
	working, release, done := make(chan string), make(chan struct{}), make(chan error)
	for range trial.Children {
		go func() {
			_, err := trial.Run(t.Context(), call{Tenant: "greedy", Input: "ask a", Answer: func(q string) string {
				select {
				case working <- q:
				case <-release:
				}
				<-release
				return q
			}})
			done <- err
		}()
	}
	<-working
	<-working
	run(t, call{Tenant: "other", Input: "pid"})
	select {
	case <-working:
		t.Error("one tenant has more than half of the slots")
	default:
	}
	close(release)
	for range trial.Children {
		must.NoError(t, <-done)
	}
}

func TestAChildHasNothingOfTheAgents(t *testing.T) {
	t.Setenv("AWS_SECRET_ACCESS_KEY", "marker")
	t.Setenv("HOME", "/marker")
	must.StrNotContains(t, run(t, call{Input: "sh env", Place: &Place{}}), "marker")
	must.NotEq(t, "0", run(t, call{Input: "sh id -u"}))
	must.Eq(t, fmt.Sprint(os.Geteuid()), run(t, call{Input: "sh id -u", Place: &Place{AsCaller: true}}))

	if dir := t.TempDir(); OpensAnyDir() {
		must.NoError(t, os.Chmod(dir+"/..", 0o700))
		run(t, call{Input: `sh touch "$(pwd)/made"`, Place: &Place{Dir: dir}})
		must.FileExists(t, dir+"/made")
	}
}

func TestNothingOutlivesTheWork(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	awaitEnd(t, run(t, call{Input: "linger", Place: &Place{}, Answer: func(pid string) string { return pid }}))

	// The end of the link is all that a child learns of its parent's death.
	c, err := start(trial.Name, "", trial.Limits, Place{})
	must.NoError(t, err)
	defer c.end()
	_, _, err = trial.exchange(c, call{Input: "linger", Answer: func(pid string) string {
		c.link.Close()
		awaitEnd(t, pid)
		awaitEnd(t, strconv.Itoa(c.cmd.Process.Pid))
		return ""
	}})
	must.Error(t, err)

	cancel()
	_, err = trial.Run(ctx, call{Input: "sleep"})
	must.ErrorIs(t, err, context.Canceled)
}

func TestAChildThatDiedIdleIsReplaced(t *testing.T) {
	pid := run(t, call{Tenant: "unlucky", Input: "pid"})
	c := trial.pool.take("unlucky")
	must.NoError(t, c.cmd.Process.Kill())
	_, err := c.link.Read(make([]byte, 1))
	must.Error(t, err)
	trial.pool.keep(c)
	must.NotEq(t, pid, run(t, call{Tenant: "unlucky", Input: "pid"}))
}
