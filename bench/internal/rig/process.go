//go:build linux

package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Command prepares a child that cannot outlive the benchmark, and that knows of no cluster or Docker daemon outside it.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(environment("BERTH_", "NOMAD_", "CONSUL_", "VAULT_", "DOCKER_"),
		"CHECKPOINT_DISABLE=1", "DOCKER_HOST=unix://"+os.DevNull+"/no-docker")
	cmd.SysProcAttr = dieWithParent(syscall.SysProcAttr{}, syscall.SIGKILL)
	return cmd
}

func dieWithParent(attributes syscall.SysProcAttr, signal syscall.Signal) *syscall.SysProcAttr {
	attributes.Pdeathsig = signal
	return &attributes
}

// environment returns the variables whose names start with none of the prefixes.
func environment(without ...string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc(without, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
}

// Process is a child that should run until it is killed.
type Process struct {
	PID int

	args   []string
	log    string
	cancel context.CancelFunc
	gone   chan struct{}
}

// start calls died if the process ends other than by Kill.
func (p *Process) start(program string, died context.CancelCauseFunc) error {
	output, err := os.OpenFile(p.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	ctx, cancel := context.WithCancel(context.Background())
	cmd := Command(ctx, program, p.args...)
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		cancel()
		return err
	}
	p.PID, p.cancel, p.gone = cmd.Process.Pid, cancel, make(chan struct{})
	go func() {
		defer close(p.gone)
		_ = cmd.Wait() // the state tells more
		if ctx.Err() == nil {
			died(fmt.Errorf("%s ended: %v", p.args[0], cmd.ProcessState))
		}
	}()
	return nil
}

// Kill sends SIGKILL, and returns once the process is gone.
func (p *Process) Kill() {
	p.cancel()
	<-p.gone
}

// isRunnable reports whether a thread runs or waits for a core. On a busy machine, little CPU time does not mean idle.
func (p *Process) isRunnable() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.PID))
	return slices.ContainsFunc(threads, func(path string) bool {
		stat, _ := os.ReadFile(path) // the thread may have ended
		return strings.Contains(string(stat), ") R ")
	})
}

func (p *Process) logTail() string {
	text, _ := os.ReadFile(p.log) // it only adds to another error
	return string(text[max(0, len(text)-1000):])
}

// CPU returns the time that all threads of a process have run, or 0 if it is gone.
// It reads the process's clock, since /proc counts in hundredths of a second.
func CPU(pid int) time.Duration {
	const scheduledTime = 2
	var now unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|scheduledTime), &now) != nil {
		return 0
	}
	return time.Duration(now.Nano())
}

// MiB is a mebibyte.
const MiB = 1 << 20

// Usage is what a process has used so far, in seconds and bytes.
type Usage struct{ CPU, PeakRSS, AnonRSS, Written float64 }

// ReadUsage returns zeros for a process that is gone.
func ReadUsage(pid int) Usage {
	return Usage{
		CPU:     CPU(pid).Seconds(),
		PeakRSS: numberAfter(fmt.Sprintf("/proc/%d/status", pid), "VmHWM:") * 1024,
		AnonRSS: numberAfter(fmt.Sprintf("/proc/%d/status", pid), "RssAnon:") * 1024,
		Written: numberAfter(fmt.Sprintf("/proc/%d/io", pid), "\nwrite_bytes:"),
	}
}

// LoadAverage returns the machine's load over the last minute.
func LoadAverage() float64 { return numberAfter("/proc/loadavg", "") }

// numberAfter returns the number that follows a key in a file, or 0.
func numberAfter(path, key string) float64 {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), key)
	for word := range strings.FieldsSeq(rest) {
		value, _ := strconv.ParseFloat(word, 64)
		return value
	}
	return 0
}
