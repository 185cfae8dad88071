package runner

import (
	"fmt"
	"time"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// hookMain is the hook of a task without a lifecycle block.
const hookMain = ""

func hook(spec *structs.Task) string {
	if spec.Lifecycle == nil {
		return hookMain
	}
	return spec.Lifecycle.Hook
}

func isPrestart(spec *structs.Task) bool { return hook(spec) == structs.TaskLifecycleHookPrestart }

func isPoststop(spec *structs.Task) bool { return hook(spec) == structs.TaskLifecycleHookPoststop }

func isSidecar(spec *structs.Task) bool {
	return spec.Lifecycle != nil && spec.Lifecycle.Sidecar && !isPoststop(spec)
}

// shareRoom reports whether two tasks must never run together, because the ledger books only the largest
// of a group's prestart tasks, its main and poststart tasks, and its poststop tasks. Sidecars are booked in full.
func shareRoom(a, b *structs.Task) bool {
	return !isSidecar(a) && !isSidecar(b) && (isPrestart(a) != isPrestart(b) || isPoststop(a) != isPoststop(b))
}

// killRank orders the killing: the leader first, and sidecars last.
func killRank(spec *structs.Task) int {
	switch {
	case spec.Leader:
		return 0
	case isSidecar(spec):
		return 2
	}
	return 1
}

// all reports whether every task meets a condition.
func (r *Runner) all(meets func(*structs.Task, *task) bool) bool {
	for _, spec := range r.Alloc.Group().Tasks {
		if !meets(spec, r.Tasks[spec.Name]) {
			return false
		}
	}
	return true
}

// ending reports whether the allocation is stopped, or no main task will run again.
func (r *Runner) ending() bool {
	return r.stopped() || r.all(func(spec *structs.Task, t *task) bool { return hook(spec) != hookMain || t.Doomed || t.dead() })
}

// decide brings the record up to date with what must happen now. It does no I/O.
func (r *Runner) decide(now time.Time) {
	specs := r.Alloc.Group().Tasks
	for _, spec := range specs {
		if t := r.Tasks[spec.Name]; !t.dead() {
			r.markIfEnding(spec, t)
		}
	}
	r.noteEnding(now)
	for _, spec := range specs {
		switch t := r.Tasks[spec.Name]; {
		case t.dead():
		case t.Doomed:
			if t.SignalAt.IsZero() && r.mayKill(spec, t, now) {
				r.beginKill(spec, t, now)
			}
		case t.Run == "" && r.mayStart(spec, t, now) && t.identified(spec) && t.furnished(spec):
			t.Run = uuid.New()
			t.work.placed = false
			r.unsaved = true
		}
	}
}

// markIfEnding marks a task that must end. One that has no run is dead at once.
func (r *Runner) markIfEnding(spec *structs.Task, t *task) {
	if !t.Doomed {
		ending, cause := r.mustEnd(spec)
		if !ending {
			return
		}
		t.Doomed = true
		r.unsaved = true
		if cause.Type != "" {
			r.emit(t, cause)
		}
	}
	if t.Run == "" {
		r.finish(t)
	}
}

func (r *Runner) mustEnd(spec *structs.Task) (must bool, cause structs.TaskEvent) {
	if isPoststop(spec) {
		return r.skipsPoststop()
	}
	if r.Disconnected {
		return true, event(eventCutOff, cutOff)
	}
	if r.stopped() || r.NodeFault {
		return true, cause
	}
	for _, other := range r.Alloc.Group().Tasks {
		if r.Tasks[other.Name].Failed {
			return true, event(eventSiblingFailed, fmt.Sprintf("Task's sibling %q failed", other.Name), "failed_sibling", other.Name)
		}
	}
	if !r.all(func(other *structs.Task, t *task) bool { return !other.Leader || !t.dead() }) {
		return true, event(eventLeaderDead, "Leader Task in Group dead")
	}
	if isSidecar(spec) && r.all(func(other *structs.Task, t *task) bool { return hook(other) != hookMain || t.dead() }) {
		return true, event(eventMainDead, "Main tasks in the group died")
	}
	return false, cause
}

func (r *Runner) mayStart(spec *structs.Task, t *task, now time.Time) bool {
	if !r.Ready || now.Before(t.NotBefore) || !r.trusted(t) {
		return false
	}
	return r.all(func(other *structs.Task, o *task) bool {
		switch {
		case o.Restarting != nil && o.Restarting.Afresh:
			return false
		case o.dead():
			return true
		case isPoststop(spec):
			return isPoststop(other)
		case o.Run != "" && shareRoom(spec, other):
			return false
		case hook(spec) == structs.TaskLifecycleHookPoststart && hook(other) == hookMain:
			return !o.StartedAt.IsZero()
		case hook(spec) == hookMain && isPrestart(other):
			return isSidecar(other) && o.State == structs.TaskStateRunning && !o.leaving()
		case hook(spec) == structs.TaskLifecycleHookPoststart && isPrestart(other):
			return isSidecar(other)
		}
		return true
	})
}

// trusted reports whether a task may start as far as the servers are concerned.
// An agent that cannot reach them keeps alive what was alive, but revives nothing.
func (r *Runner) trusted(t *task) bool { return r.confirmed || t.seenExit }

func (r *Runner) mayKill(spec *structs.Task, t *task, now time.Time) bool {
	if t.State != structs.TaskStateRunning {
		return true
	}
	return !now.Before(r.EndingAt.Add(r.groupDelay())) && r.all(func(other *structs.Task, o *task) bool {
		return killRank(other) >= killRank(spec) || !o.Doomed || o.dead()
	})
}

func (r *Runner) beginKill(spec *structs.Task, t *task, now time.Time) {
	timeout := r.killTimeout(spec)
	r.emit(t, event(eventKilling, fmt.Sprintf("Sent interrupt. Waiting %v before force killing", timeout), "kill_timeout", timeout.String()))
	t.SignalAt = r.delayShutdown(spec, t, now)
}

func (r *Runner) killTimeout(spec *structs.Task) time.Duration {
	return min(*spec.KillTimeout, r.host.MaxKillTimeout)
}

// nextDeadline fires when a delay that is running at now ends.
func (r *Runner) nextDeadline(now time.Time) <-chan time.Time {
	var next time.Time
	consider := func(deadline time.Time) {
		if deadline.After(now) && (next.IsZero() || deadline.Before(next)) {
			next = deadline
		}
	}
	consider(r.EndingAt.Add(r.groupDelay()))
	consider(r.watch.giveUpAt)
	consider(r.watch.moveAt)
	for _, t := range r.Tasks {
		consider(t.NotBefore)
		consider(t.SignalAt)
		if t.Restarting != nil {
			consider(t.Restarting.SignalAt)
		}
		consider(t.files.changeAt)
		consider(t.files.giveUpAt)
		consider(t.work.retryAt)
		for _, held := range t.Tokens {
			consider(held.RenewAt)
		}
	}
	if next.IsZero() {
		return nil
	}
	return time.After(time.Until(next))
}
