package runner

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/taskenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// act has the drivers do what the record says. Their calls run aside, and their
// outcomes come back to the loop. While the record is unsaved it only stops things.
func (r *Runner) act(ctx context.Context, now time.Time) {
	saved := !r.unsaved
	for _, spec := range r.Alloc.Group().Tasks {
		t := r.Tasks[spec.Name]
		if t.Run != "" {
			r.drive(ctx, spec, t, now)
		}
		if saved {
			r.tendTokens(ctx, spec, t, now)
		}
	}
	if !r.unsaved {
		if err := r.forgetSpentRuns(ctx); err != nil && ctx.Err() == nil {
			r.log.Warn("cannot clean up after a task yet", "error", err)
		}
	}
}

func (r *Runner) drive(ctx context.Context, spec *structs.Task, t *task, now time.Time) {
	c := call{runner: r, driver: r.driver(spec), name: spec.Name, run: t.Run}
	attend := !t.attended
	switch {
	case !t.signalled && r.mustSignal(t, now):
		t.signalled, t.attended = true, true
		timeout := r.killTimeout(spec)
		r.calls.Go(func() {
			if c.stop(ctx, spec.KillSignal, timeout) && attend {
				c.wait(ctx)
			}
		})
	case !attend:
	case t.State == structs.TaskStateRunning:
		t.attended = true
		r.calls.Go(func() { c.wait(ctx) })
	case !r.unsaved && r.trusted(t):
		t.attended = true
		described := r.describe(spec)
		r.calls.Go(func() {
			if c.start(ctx, described) {
				c.wait(ctx)
			}
		})
	}
}

func (r *Runner) driver(spec *structs.Task) driver.Driver {
	if d, ok := r.host.Drivers[spec.Driver]; ok {
		return d
	}
	return missingDriver(spec.Driver)
}

func (r *Runner) environment(spec *structs.Task) *taskenv.Env {
	in := taskenv.Input{Node: r.host.Node(), Alloc: r.Alloc, Task: spec, Networks: r.Networks, Dir: r.Dir, Environ: os.Environ()}
	if spec != nil {
		in.Tokens = r.Tasks[spec.Name].tokenVariables(spec)
	}
	return taskenv.Build(in)
}

func (r *Runner) describe(spec *structs.Task) *driver.Task {
	env := r.environment(spec)
	logs := spec.LogConfig
	described := &driver.Task{
		Name: spec.Name, Config: env.InterpolateConfig(spec.Config), User: env.Interpolate(spec.User),
		Env: env.Own, HostEnv: env.Host, AllocDir: string(r.Dir), TaskDir: r.Dir.Task(spec.Name),
		ResolvConf: r.ResolvConf, KillSignal: spec.KillSignal,
		Logs: driver.Logs{Disabled: logs.Disabled, MaxFiles: logs.MaxFiles, MaxFileBytes: int64(logs.MaxFileSizeMB) << 20},
	}
	if r.Attachment != nil {
		described.NetworkNamespace = r.Attachment.NamespacePath
	}
	return described
}

// forgetSpentRuns needs the record saved, or a crash would lose their exit status.
func (r *Runner) forgetSpentRuns(ctx context.Context) error {
	for _, spec := range r.Alloc.Group().Tasks {
		for t := r.Tasks[spec.Name]; len(t.Spent) > 0; t.Spent = t.Spent[1:] {
			if err := r.driver(spec).Forget(ctx, t.Spent[0]); err != nil {
				return fmt.Errorf("forget a run of task %q: %w", spec.Name, err)
			}
		}
	}
	return nil
}

func (r *Runner) started(t *task, at time.Time) {
	t.State, t.StartedAt = structs.TaskStateRunning, at
	if t.WindowStart.IsZero() {
		t.WindowStart = at
	}
	e := event(eventStarted, "Task started by client")
	e.Time = at.UnixNano()
	r.emit(t, e)
}

// closeRun also judges the task afresh, since orders may have come meanwhile.
func (r *Runner) closeRun(spec *structs.Task, t *task) {
	r.takeOrders(time.Now())
	r.judge(spec, t)
	t.Spent = append(t.Spent, t.Run)
	t.Run, t.attended, t.signalled, t.Renewing = "", false, false, false
	r.changed()
}

func (r *Runner) refused(spec *structs.Task, t *task, err error) {
	cause := redact(err)
	r.log.Error("cannot start a task", "task", spec.Name, "error", cause)
	r.emit(t, event(eventDriverFailure, cause, "driver_error", cause))
	r.closeRun(spec, t)
	switch {
	case t.Doomed:
		r.finish(t)
	case driver.IsPermanent(err):
		r.giveUp(t, reasonUnrecoverable)
	default:
		r.restartOrFail(spec, t)
	}
}

func (r *Runner) exited(spec *structs.Task, t *task, exit driver.Exit, watchedSince time.Time) {
	if t.State == structs.TaskStateRunning || !exit.Lost {
		r.emit(t, terminatedEvent(exit))
	}
	renewed := t.Renewing && exit.Stopped
	r.closeRun(spec, t)
	t.seenExit = !exit.Lost && (renewed || !exit.Stopped) && exit.At.After(watchedSince)
	switch {
	case t.Doomed:
		if exit.Stopped {
			r.emit(t, event(eventKilled, "Task successfully killed"))
		}
		r.finish(t)
	case renewed:
		r.restart(t, 0, reasonRenewed)
	case exit.Stopped:
		r.restart(t, 0, reasonRebuilt)
	case !exit.Lost && exit.Code == 0 && !runsForever(r.Job, spec):
		r.finish(t)
	default:
		r.restartOrFail(spec, t)
	}
}
