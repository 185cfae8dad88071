// Package rawexec runs a task as a plain process of the host, without isolation.
package rawexec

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
	"github.com/berth-scheduler/berth/client/internal/supervisor"
)

// Name is the driver's name in job files.
const Name = "raw_exec"

// Driver is the raw_exec driver.
type Driver struct {
	Supervisor *supervisor.Client
	// Enabled permits new runs. Those from before it was unset are still managed.
	Enabled bool
}

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, runID string, task *driver.Task) (time.Time, error) {
	spec, err := d.describe(task)
	if err != nil {
		// An earlier agent may have started the run while that was still possible.
		if stopErr := d.abandon(ctx, runID); stopErr != nil {
			return time.Time{}, stopErr
		}
		return time.Time{}, driver.Permanent(err)
	}
	startedAt, err := d.Supervisor.Start(ctx, runID, spec)
	if err != nil {
		return time.Time{}, driver.Permanent(err)
	}
	return startedAt, nil
}

func (d *Driver) abandon(ctx context.Context, runID string) error {
	if err := d.Supervisor.Stop(ctx, runID, syscall.SIGKILL, 0); err != nil {
		return err
	}
	_, err := d.Supervisor.Wait(ctx, runID)
	return err
}

// Wait implements driver.Driver.
func (d *Driver) Wait(ctx context.Context, runID string) (driver.Exit, error) {
	exit, err := d.Supervisor.Wait(ctx, runID)
	return driver.Exit{At: exit.At, Code: exit.Code, Signal: exit.Signal, Stopped: exit.Stopped, Lost: exit.Lost}, err
}

// Stop implements driver.Driver.
func (d *Driver) Stop(ctx context.Context, runID, signalName string, timeout time.Duration) error {
	signal, err := parseSignal(signalName)
	if err != nil {
		// An update can bring a bad name, and the task must stop all the same.
		signal = syscall.SIGINT
	}
	return d.Supervisor.Stop(ctx, runID, signal, timeout)
}

// Forget implements driver.Driver.
func (d *Driver) Forget(ctx context.Context, runID string) error {
	return d.Supervisor.Forget(ctx, runID)
}

// Signal implements driver.Driver.
func (d *Driver) Signal(_ context.Context, runID, signalName string) error {
	signal, err := parseSignal(signalName)
	if err != nil {
		return err
	}
	return d.Supervisor.Signal(runID, signal)
}

// Usage implements driver.Driver.
func (d *Driver) Usage(_ context.Context, runID string) (map[int]driver.Usage, error) {
	processes, err := d.Supervisor.Usage(runID)
	usage := make(map[int]driver.Usage, len(processes))
	for _, p := range processes {
		usage[p.PID] = driver.Usage{User: p.User, System: p.System, RSS: p.RSS, Swap: p.Swap}
	}
	return usage, err
}

// Runs implements driver.Driver.
func (d *Driver) Runs() ([]string, error) { return d.Supervisor.Runs() }

func (d *Driver) describe(task *driver.Task) (*supervisor.Spec, error) {
	if !d.Enabled {
		return nil, fmt.Errorf("raw_exec is disabled on this node: enable it in the agent's configuration")
	}
	config, err := parseConfig(task.Config)
	if err != nil {
		return nil, err
	}
	if _, err := parseSignal(task.KillSignal); err != nil {
		return nil, err
	}
	spec := &supervisor.Spec{
		Args: append([]string{config.command}, config.args...), Dir: task.TaskDir,
		NetworkNamespace: task.NetworkNamespace, ResolvConf: task.ResolvConf,
	}
	if config.workDir != "" {
		spec.Dir = config.workDir
	}
	env := map[string]string{}
	maps.Copy(env, task.HostEnv)
	env["PWD"] = spec.Dir
	if spec.User, err = resolveUser(task.User, env); err != nil {
		return nil, err
	}
	maps.Copy(env, task.Env)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		spec.Env = append(spec.Env, name+"="+env[name])
	}
	if spec.Path, err = findProgram(config.command, task.TaskDir, env["PATH"], task.HostEnv["PATH"]); err != nil {
		return nil, err
	}
	if logs := task.Logs; !logs.Disabled {
		spec.Logs = &supervisor.Logs{AllocDir: task.AllocDir, Task: task.Name, MaxFiles: logs.MaxFiles, MaxFileBytes: logs.MaxFileBytes}
	}
	return spec, nil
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
