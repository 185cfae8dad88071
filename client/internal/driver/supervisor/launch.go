package supervisor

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
)

// Launch does the work of a driver's Start with the process that describe returns.
func (c *Client) Launch(ctx context.Context, runID string, task *driver.Task, describe func() (*Spec, error)) (time.Time, error) {
	var spec *Spec
	_, err := parseSignal(task.KillSignal)
	if err == nil {
		spec, err = describe()
	}
	if err != nil {
		// An earlier agent may have started the run while that was still possible.
		if stopErr := c.abandon(ctx, runID); stopErr != nil {
			return time.Time{}, stopErr
		}
		return time.Time{}, driver.Permanent(err)
	}
	if logs := task.Logs; !logs.Disabled {
		spec.Logs = &Logs{AllocDir: task.AllocDir, Task: task.Name, MaxFiles: logs.MaxFiles, MaxFileBytes: logs.MaxFileBytes}
	}
	startedAt, err := c.start(ctx, runID, spec)
	if err != nil {
		return time.Time{}, driver.Permanent(err)
	}
	return startedAt, nil
}

func (c *Client) abandon(ctx context.Context, runID string) error {
	if err := c.Stop(ctx, runID, "SIGKILL", 0); err != nil {
		return err
	}
	_, err := c.Wait(ctx, runID)
	return err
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
