package rawexec

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/client/internal/driver/supervisor"
)

// gatherRounds bounds the pursuit of a task that forks as its processes are moved.
const gatherRounds = 10

func (d *Driver) group(runID string) cgroup.Group { return cgroup.OfRun(d.CgroupParent, runID) }

// Cgroup implements driver.Confined.
func (d *Driver) Cgroup(runID string) (string, error) { return string(d.group(runID)), nil }

// Start implements driver.Driver. The task gets a cgroup wherever the agent can make one.
func (d *Driver) Start(ctx context.Context, runID string, task *driver.Task) (time.Time, error) {
	began, tree, group := time.Now(), cgroup.Host(), d.group(runID)
	unlimited := tree.Make(group, task.Resources)
	startedAt, err := d.Launch(ctx, runID, task, func() (*supervisor.Spec, error) {
		if unlimited != nil && len(task.Resources.Cores) > 0 {
			return nil, fmt.Errorf("pin the task to the cores %s: %w", task.Resources.Cores, unlimited)
		}
		spec, err := d.describe(task)
		if err == nil && unlimited == nil {
			spec.Cgroup = group
		}
		return spec, err
	})
	if err != nil {
		tree.Remove(group)
		return startedAt, err
	}
	if startedAt.Before(began) { // A task that an earlier agent started keeps what it has.
		return startedAt, nil
	}
	if unlimited == nil {
		unlimited = d.gather(ctx, runID)
	}
	if unlimited != nil && (os.Geteuid() == 0 || task.Resources.MemoryMaxMB > 0) {
		task.Progress("Memory and CPU are only reserved, since limits take root and writable cgroups: " + unlimited.Error())
	}
	return startedAt, nil
}

// gather moves a run into its group unless it was born there. It was not if the
// supervisor is from before an upgrade, or the kernel cannot start a process in a group.
func (d *Driver) gather(ctx context.Context, runID string) error {
	tree, group := cgroup.Host(), d.group(runID)
	if leader, err := d.Leader(runID); err != nil || leader == 0 || tree.Holds(group, leader) {
		return err
	}
	moved := map[int]bool{}
	for range gatherRounds {
		processes, err := d.Usage(ctx, runID)
		if err != nil {
			return err
		}
		before := len(moved)
		for pid := range processes {
			if !moved[pid] {
				moved[pid] = true
				if err := tree.Add(group, pid); err != nil && !errors.Is(err, syscall.ESRCH) {
					return err
				}
			}
		}
		if len(moved) == before {
			break
		}
	}
	return nil
}

// Wait implements driver.Driver.
func (d *Driver) Wait(ctx context.Context, runID string) (driver.Exit, error) {
	exit, err := d.Client.Wait(ctx, runID)
	if err == nil {
		tree, group := cgroup.Host(), d.group(runID)
		exit.OOMKilled = exit.Code != 0 && !exit.Stopped && tree.OOMKills(string(group)) > 0
		tree.Remove(group)
	}
	return exit, err
}

// Forget implements driver.Driver.
func (d *Driver) Forget(ctx context.Context, runID string) error {
	cgroup.Host().Remove(d.group(runID))
	return d.Client.Forget(ctx, runID)
}
