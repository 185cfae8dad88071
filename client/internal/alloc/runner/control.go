package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// restartOrder is why a run is being stopped so that another may follow.
type restartOrder struct {
	Reason    string
	AsFailure bool `json:",omitempty"` // it counts against the restart policy
	// Afresh holds back every task until this one has ended, so that all start in their order.
	Afresh   bool      `json:",omitempty"`
	SignalAt time.Time // the end of the shutdown delays
}

// Restart stops a running task, or every one if name is empty, and starts it
// again. It returns once that is under way. With asFailure the restart policy
// applies, and may fail the task instead.
func (r *Runner) Restart(ctx context.Context, name, reason string, asFailure bool) error {
	if _, err := r.Status().running(name); err != nil {
		return err
	}
	return r.inLoop(ctx, func() {
		for _, spec := range r.Alloc.Group().Tasks {
			if name == "" || name == spec.Name {
				r.orderRestart(spec, r.Tasks[spec.Name], reason, asFailure)
			}
		}
	})
}

// RestartAll takes every task through its lifecycle again, also those that have finished.
func (r *Runner) RestartAll(ctx context.Context, reason string) error {
	ending := errkind.New(errkind.Conflict, "allocation %s is stopping or has ended", r.id)
	status := r.Status()
	if status.Stopping {
		return ending
	}
	if _, err := status.running(""); err != nil {
		return err
	}
	accepted := make(chan bool, 1)
	if err := r.inLoop(ctx, func() { accepted <- r.restartAll(reason) }); err != nil {
		return err
	}
	if !<-accepted {
		return ending
	}
	return nil
}

// restartAll reports false if the allocation has begun to end meanwhile.
func (r *Runner) restartAll(reason string) bool {
	if r.ending() || !r.all(func(_ *structs.Task, t *task) bool { return !t.Doomed && !t.Failed }) {
		return false
	}
	for _, spec := range r.Alloc.Group().Tasks {
		t := r.Tasks[spec.Name]
		switch {
		case t.dead():
			r.emit(t, event(eventRestartSignal, reason, "restart_reason", reason))
			r.revive(t, reason)
		case t.Run == "":
			t.markUnstarted()
		default:
			// A run that is still starting is stopped too, or it would run beside the prestart tasks.
			if t.Restarting == nil {
				r.beginRestart(spec, t, reason, false)
			}
			t.Restarting.Afresh = true
		}
	}
	r.changed()
	return true
}

// revive has a finished task run again when its lifecycle allows.
func (r *Runner) revive(t *task, reason string) {
	t.markUnstarted()
	t.FinishedAt = time.Time{}
	t.files = fileWork{}
	t.work = tokenWork{}
	r.restart(t, 0, reason)
}

// Signal sends the named signal to a running task, or to every one if name is empty.
func (r *Runner) Signal(ctx context.Context, name, signal string) error {
	runs, err := r.Status().running(name)
	if err != nil {
		return err
	}
	signal = strings.ToUpper(signal)
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(runs)) {
		// The event comes first, since the signal may end the task.
		err := r.inLoop(ctx, func() { r.emit(r.Tasks[name], signalEvent(signal, "")) })
		if err == nil {
			err = runs[name].Driver.Signal(ctx, runs[name].ID, signal)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("signal task %q: %w", name, err))
		}
	}
	return errors.Join(failures...)
}

// running returns the run of the named task, or all runs if name is empty.
func (s Status) running(name string) (map[string]TaskRun, error) {
	run, found := s.Runs[name]
	switch {
	case found:
		return map[string]TaskRun{name: run}, nil
	case name == "" && len(s.Runs) > 0:
		return s.Runs, nil
	case name == "":
		return nil, errkind.New(errkind.Conflict, "no task of allocation %s is running", s.Alloc.ID)
	case s.Group.LookupTask(name) == nil:
		return nil, errkind.New(errkind.NotFound, "allocation %s has no task %q: it has %s",
			s.Alloc.ID, name, strings.Join(slices.Sorted(maps.Keys(s.Report.TaskStates)), ", "))
	}
	return nil, errkind.New(errkind.Conflict, "task %q is not running: it is %s", name, s.Report.TaskStates[name].State)
}

// inLoop has the runner's loop call apply.
func (r *Runner) inLoop(ctx context.Context, apply func()) error {
	if ctx.Err() != nil {
		// The outcome of work that was cut short is not to be believed.
		return ctx.Err()
	}
	select {
	case r.outcomes <- apply:
		return nil
	case <-r.over:
		return errkind.New(errkind.Conflict, "allocation %s is no longer running", r.id)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// orderRestart does nothing to a task that is not running, or is ending anyway.
func (r *Runner) orderRestart(spec *structs.Task, t *task, reason string, asFailure bool) {
	if t.State == structs.TaskStateRunning && !t.leaving() {
		r.beginRestart(spec, t, reason, asFailure)
	}
}

func (r *Runner) beginRestart(spec *structs.Task, t *task, reason string, asFailure bool) {
	r.emit(t, event(eventRestartSignal, reason, "restart_reason", reason))
	t.Restarting = &restartOrder{Reason: reason, AsFailure: asFailure, SignalAt: r.delayRestart(spec, t, time.Now())}
}

// signalTimeout keeps a hung driver from holding up the loop.
const signalTimeout = 10 * time.Second

// signalTask tells a running task of a change.
func (r *Runner) signalTask(ctx context.Context, spec *structs.Task, t *task, signal, reason string) {
	signal = strings.ToUpper(signal)
	ctx, cancel := context.WithTimeout(ctx, signalTimeout)
	defer cancel()
	send := r.driver(spec).Signal
	if notifier, ok := r.driver(spec).(driver.Notifier); ok {
		send = notifier.Notify
	}
	if err := send(ctx, t.Run, signal); err != nil {
		r.log.Warn("cannot signal a task", "task", spec.Name, "reason", reason, "error", err)
		r.emit(t, signalEvent(signal, fmt.Sprintf("%s; this failed: %v", reason, err)))
		return
	}
	r.emit(t, signalEvent(signal, reason))
}
