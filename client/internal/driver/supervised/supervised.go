// Package supervised is what the drivers whose tasks are the supervisor's children have in common.
package supervised

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
)

// Base is a driver.Driver and a driver.Executor but for Start and Runs.
type Base struct{ Supervisor *supervisor.Client }

// Launch does the work of Start with the process that describe returns.
func (b Base) Launch(ctx context.Context, runID string, task *driver.Task, describe func(*driver.Task) (*supervisor.Spec, error)) (time.Time, error) {
	var spec *supervisor.Spec
	_, err := parseSignal(task.KillSignal)
	if err == nil {
		spec, err = describe(task)
	}
	if err != nil {
		// An earlier agent may have started the run while that was still possible.
		if stopErr := b.abandon(ctx, runID); stopErr != nil {
			return time.Time{}, stopErr
		}
		return time.Time{}, driver.Permanent(err)
	}
	if logs := task.Logs; !logs.Disabled {
		spec.Logs = &supervisor.Logs{AllocDir: task.AllocDir, Task: task.Name, MaxFiles: logs.MaxFiles, MaxFileBytes: logs.MaxFileBytes}
	}
	startedAt, err := b.Supervisor.Start(ctx, runID, spec)
	if err != nil {
		return time.Time{}, driver.Permanent(err)
	}
	return startedAt, nil
}

func (b Base) abandon(ctx context.Context, runID string) error {
	if err := b.Supervisor.Stop(ctx, runID, syscall.SIGKILL, 0); err != nil {
		return err
	}
	_, err := b.Supervisor.Wait(ctx, runID)
	return err
}

// Wait implements driver.Driver.
func (b Base) Wait(ctx context.Context, runID string) (driver.Exit, error) {
	exit, err := b.Supervisor.Wait(ctx, runID)
	return driver.Exit{At: exit.At, Code: exit.Code, Signal: exit.Signal, Stopped: exit.Stopped, Lost: exit.Lost, OOMKilled: exit.OOMKilled}, err
}

// Stop implements driver.Driver.
func (b Base) Stop(ctx context.Context, runID, signalName string, timeout time.Duration) error {
	signal, err := parseSignal(signalName)
	if err != nil {
		// An update can bring a bad name, and the task must stop all the same.
		signal = syscall.SIGINT
	}
	return b.Supervisor.Stop(ctx, runID, signal, timeout)
}

// Forget implements driver.Driver.
func (b Base) Forget(ctx context.Context, runID string) error { return b.Supervisor.Forget(ctx, runID) }

// Signal implements driver.Driver.
func (b Base) Signal(_ context.Context, runID, signalName string) error {
	signal, err := parseSignal(signalName)
	if err != nil {
		return err
	}
	return b.Supervisor.Signal(runID, signal)
}

// Usage implements driver.Driver.
func (b Base) Usage(_ context.Context, runID string) (map[int]driver.Usage, error) {
	processes, err := b.Supervisor.Usage(runID)
	usage := make(map[int]driver.Usage, len(processes))
	for _, p := range processes {
		usage[p.PID] = driver.Usage{User: p.User, System: p.System, RSS: p.RSS, Swap: p.Swap}
	}
	return usage, err
}

// Environ returns variables in the form that a process takes.
func Environ(env map[string]string) (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, name+"="+env[name])
	}
	return entries
}

func parseSignal(name string) (syscall.Signal, error) {
	if name == "" {
		return syscall.SIGINT, nil
	}
	if signal := unix.SignalNum(strings.ToUpper(name)); signal != 0 {
		return signal, nil
	}
	return 0, fmt.Errorf("kill_signal %q is not a signal: use a name such as SIGTERM", name)
}
