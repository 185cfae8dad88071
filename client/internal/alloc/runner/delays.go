package runner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// A task's services are withdrawn as soon as it is ending or ordered to restart.
// Its signal follows the group's shutdown_delay, and then its own.

// noteEnding starts the group's delay when the first task is ending, whatever the cause.
func (r *Runner) noteEnding(now time.Time) {
	if !r.EndingAt.IsZero() || r.all(func(_ *structs.Task, t *task) bool { return !t.Doomed }) {
		return
	}
	r.EndingAt, r.unsaved = cmp.Or(r.StoppedAt, now), true
	for _, t := range r.Tasks {
		if t.Doomed && t.SignalAt.IsZero() {
			r.announceGroupDelay(t)
		}
	}
}

func (r *Runner) groupDelay() time.Duration {
	if r.SkipDelays {
		return 0
	}
	return r.Alloc.Group().ShutdownDelay
}

func (r *Runner) announceGroupDelay(t *task) {
	if delay := r.groupDelay(); delay > 0 && t.State == structs.TaskStateRunning {
		message := fmt.Sprintf("Waiting for the group's shutdown_delay of %v before killing the task.", delay)
		r.emit(t, event(eventShutdownDelay, message))
	}
}

// delayShutdown returns when the task's own shutdown_delay ends, if it begins at from.
func (r *Runner) delayShutdown(spec *structs.Task, t *task, from time.Time) time.Time {
	if spec.ShutdownDelay == 0 || r.SkipDelays || t.State != structs.TaskStateRunning {
		return from
	}
	message := fmt.Sprintf("Waiting for shutdown_delay of %v before killing the task.", spec.ShutdownDelay)
	r.emit(t, event(eventShutdownDelay, message))
	return from.Add(spec.ShutdownDelay)
}

// delayRestart returns when a run that is to be restarted gets its signal.
func (r *Runner) delayRestart(spec *structs.Task, t *task, now time.Time) time.Time {
	if t.State == structs.TaskStateRunning && r.serves(spec) {
		r.announceGroupDelay(t)
		now = now.Add(r.groupDelay())
	}
	return r.delayShutdown(spec, t, now)
}

// serves reports whether callers may depend on a task. Any other, such as a log shipper, restarts without them noticing.
func (r *Runner) serves(spec *structs.Task) bool {
	namesTask := func(service *structs.Service) bool { return service.TaskName == spec.Name }
	return hook(spec) == hookMain || len(spec.Services) > 0 || slices.ContainsFunc(r.Alloc.Group().Services, namesTask)
}

// mustSignal reports whether the task's run is to be stopped now.
func (r *Runner) mustSignal(spec *structs.Task, t *task, now time.Time) bool {
	due := func(at time.Time) bool { return !at.IsZero() && (r.SkipDelays || !now.Before(at)) }
	switch {
	case !r.Ready || due(t.SignalAt):
		return true
	case t.Restarting == nil || !due(t.Restarting.SignalAt):
		return false
	}
	// As in a stop, a sidecar outlasts the tasks that it may be serving.
	return !isSidecar(spec) || r.all(func(other *structs.Task, o *task) bool { return isSidecar(other) || !o.leaving() })
}
