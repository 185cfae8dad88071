package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// host is a place to run programs: the test's own network namespace, or another
// that a bridge joins to it.
type host struct {
	t        *testing.T
	address  string
	address6 string   // only on the bridge
	wrapper  []string // the command that enters it
	env      []string
	logDir   string // if set, the output of its processes is kept there and not printed

	partitioned bool
}

// The test's own addresses on the bridge that joins hosts.
const (
	labAddress  = "10.99.0.1"
	labAddress6 = "fd00:99::1"
)

func localhost(t *testing.T) *host { return &host{t: t, address: "127.0.0.1"} }

// newHost makes the nth other host, counting from 1.
func newHost(t *testing.T, n int) *host {
	here, name := localhost(t), fmt.Sprintf("host%d", n)
	ip := func(h *host, args string) { h.succeed("ip", strings.Fields(args)...) }
	if _, err := net.InterfaceByName("lab"); err != nil {
		ip(here, "link add lab up type bridge")
		ip(here, "address add "+labAddress+"/24 dev lab")
		ip(here, "address add "+labAddress6+"/64 dev lab nodad")
	}
	ip(here, "netns add "+name)
	ip(here, "link add "+name+" up master lab type veth peer name eth0 netns "+name)
	h := &host{t: t, address: fmt.Sprintf("10.99.0.%d", n+1), wrapper: []string{"nsenter", "--net=/run/netns/" + name}}
	h.address6 = fmt.Sprintf("fd00:99::%d", n+1)
	ip(h, "link set lo up")
	ip(h, "link set eth0 up")
	ip(h, "address add "+h.address+"/24 dev eth0")
	ip(h, "address add "+h.address6+"/64 dev eth0 nodad")
	ip(h, "route add default via "+labAddress)
	ip(h, "-6 route add default via "+labAddress6)
	return h
}

// cutOff drops all packets between h and the others until heal. The test still reaches h.
func (h *host) cutOff(others ...*host) {
	h.t.Helper()
	var matches []string
	for _, other := range others {
		matches = append(matches, "in ip saddr "+other.address, "in ip6 saddr "+other.address6,
			"out ip daddr "+other.address, "out ip6 daddr "+other.address6)
	}
	h.drop(matches...)
}

// drop drops packets until heal. A match is "in" or "out", and then a condition for nft.
func (h *host) drop(matches ...string) {
	h.t.Helper()
	rules := `add table inet partition
		add chain inet partition in { type filter hook input priority -300; }
		add chain inet partition out { type filter hook output priority -300; }`
	for _, match := range matches {
		rules += "\nadd rule inet partition " + match + " drop"
	}
	h.succeed(testenv.Program(h.t, "nft"), rules)
	h.partitioned = true
}

func (h *host) heal() {
	h.t.Helper()
	if h.partitioned {
		h.succeed("nft", "delete table inet partition")
		h.partitioned = false
	}
}

func (h *host) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	line := slices.Concat(h.wrapper, []string{name}, args)
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "NOMAD_") || strings.HasPrefix(entry, "BERTH_")
	})
	cmd.Env = append(append(cmd.Env, "CHECKPOINT_DISABLE=1"), h.env...)
	return cmd
}

// exits runs a program, checks its exit code and returns all that it printed.
func (h *host) exits(want int, name string, args ...string) string {
	h.t.Helper()
	output, code := h.try(name, args...)
	must.Eq(h.t, want, code, must.Sprintf("exit code of %s %v:\n%s", name, args, output))
	return output
}

func (h *host) succeed(name string, args ...string) string {
	h.t.Helper()
	return h.exits(0, name, args...)
}

func (h *host) try(name string, args ...string) (output string, code int) {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := h.command(ctx, name, args...)
	printed, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must.NoError(h.t, err)
	}
	return string(printed), cmd.ProcessState.ExitCode()
}

// process is a program that runs in the background, at most until the test ends.
type process struct {
	t       *testing.T
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

func (h *host) spawn(name string, args ...string) *process {
	h.t.Helper()
	log, err := os.CreateTemp(h.logDir, "berth-e2e-log-"+h.address+time.Now().Format("-150405-"))
	must.NoError(h.t, err)
	defer log.Close()
	kept := h.logDir != ""
	ctx, kill := context.WithCancel(context.Background())
	p := &process{t: h.t, cmd: h.command(ctx, name, args...), logPath: log.Name(), done: make(chan struct{})}
	h.t.Cleanup(func() {
		kill()
		<-p.done
		if kept {
			return
		}
		if h.t.Failed() {
			h.t.Logf("output of %s %v:\n%s", name, args, p.output())
		}
		os.Remove(p.logPath)
	})
	p.cmd.Stdout, p.cmd.Stderr = log, log
	err = p.cmd.Start()
	go func() {
		_ = p.cmd.Wait() // wait reads the outcome
		close(p.done)
	}()
	must.NoError(h.t, err)
	return p
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.logPath)
	return string(text)
}

func (p *process) running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// end sends a signal and returns the exit code, which is -1 for a killed process.
func (p *process) end(signal os.Signal) int {
	p.t.Helper()
	must.NoError(p.t, p.cmd.Process.Signal(signal))
	return p.wait()
}

func (p *process) wait() int {
	p.t.Helper()
	eventually(p.t, func() error {
		if p.running() {
			return fmt.Errorf("%s still runs", p.cmd)
		}
		return nil
	})
	return p.cmd.ProcessState.ExitCode()
}
