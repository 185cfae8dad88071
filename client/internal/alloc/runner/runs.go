package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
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
			r.tendFiles(ctx, spec, t, now)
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
	if t.outdated != "" && t.State == structs.TaskStateRunning {
		r.orderRestart(spec, t, t.outdated, false)
		t.outdated = ""
		r.wake()
	}
	attend := !t.attended
	switch {
	case !t.signalled && r.mustSignal(spec, t, now):
		t.signalled, t.attended = true, true
		timeout, awaitCallers := r.killTimeout(spec), r.callersLeaving(t)
		r.calls.Go(func() {
			awaitCallers(ctx)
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
		described, err := r.describe(spec)
		r.calls.Go(func() {
			if err != nil {
				c.abandon(ctx, err)
			} else if c.start(ctx, described) {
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

// closeRun also checks again whether the task must end, since orders may have come meanwhile.
func (r *Runner) closeRun(spec *structs.Task, t *task) {
	r.takeOrders(time.Now())
	r.markIfEnding(spec, t)
	r.keepRendered(t)
	if *spec.RestartPolicy.RenderTemplates && !t.Doomed {
		t.forgetTemplates()
	}
	if t.Restarting != nil && t.Restarting.Afresh && !t.Doomed {
		t.markUnstarted()
	}
	t.Spent = append(t.Spent, t.Run)
	t.Run = ""
	t.attended = false
	t.signalled = false
	t.Restarting = nil
	t.outdated = ""
	r.changed()
}

func (r *Runner) refused(spec *structs.Task, t *task, err error) {
	cause := err.Error()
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
	order := t.Restarting
	ordered := order != nil && exit.Stopped
	r.closeRun(spec, t)
	t.seenExit = !exit.Lost && (ordered || !exit.Stopped) && exit.At.After(watchedSince)
	switch {
	case t.Doomed:
		if exit.Stopped {
			r.emit(t, event(eventKilled, "Task successfully killed"))
		}
		r.finish(t)
	case ordered && order.AsFailure:
		r.restartOrFail(spec, t)
	case ordered, order != nil && order.Afresh:
		r.restart(t, 0, order.Reason)
	case exit.Stopped:
		r.restart(t, 0, reasonRebuilt)
	case !exit.Lost && exit.Code == 0 && !runsForever(r.Job, spec):
		r.finish(t)
	default:
		r.restartOrFail(spec, t)
	}
}
