package fleet

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/notify"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// tombstoneLife far exceeds how stale an assignment can be.
const tombstoneLife = time.Hour

// endedAlloc stands for a released allocation whose files the node still has. There may
// be a day's worth of them, so the rest is read from its record when it is needed.
type endedAlloc struct {
	runner.Remains
	// acknowledged is set while the servers know of the release. Without its record it would otherwise run again.
	acknowledged bool
	// unrecorded is set if its record was lost, so that only its directory is left.
	unrecorded bool
}

// peer returns the runner of an allocation that the node has, or nil. The error is
// errkind.Unavailable while one without a record may still have processes.
func (f *Fleet) peer(id string) (*runner.Runner, error) {
	f.mu.Lock()
	r, ended := f.runners[id], f.ended[id]
	_, stray := f.strays[id]
	f.mu.Unlock()
	if stray {
		return nil, errkind.New(errkind.Unavailable, "allocation %.8s has lost its record, and is being stopped", id)
	}
	if r != nil || ended == nil {
		return r, nil
	}
	r, err := runner.Load(f.host, id)
	if errors.Is(err, fs.ErrNotExist) { // it has just been removed
		return nil, nil
	}
	return r, err
}

func (f *Fleet) runner(id string) (*runner.Runner, error) {
	r, err := f.peer(id)
	if r == nil && err == nil {
		return nil, errkind.New(errkind.NotFound, "allocation %q is not on this node", id)
	}
	return r, err
}

// Status returns the state of an allocation. The error is errkind.NotFound if the node does not have it.
func (f *Fleet) Status(id string) (runner.Status, error) {
	r, err := f.runner(id)
	if err != nil {
		return runner.Status{}, err
	}
	return r.Status(), nil
}

// Unrecorded returns the directory of an ended allocation of which nothing else is left.
func (f *Fleet) Unrecorded(id string) (allocdir.Dir, bool) {
	f.mu.Lock()
	ended := f.ended[id]
	f.mu.Unlock()
	if ended == nil || !ended.unrecorded {
		return "", false
	}
	return f.host.OwnDir(id)
}

// Lookup is Status for callers to whom the cause does not matter.
func (f *Fleet) Lookup(id string) (runner.Status, bool) {
	status, err := f.Status(id)
	return status, err == nil
}

// repeatRelease needs f.mu. It answers an assignment of an allocation that has only its record left.
func (f *Fleet) repeatRelease(id string) {
	r, err := runner.Load(f.host, id)
	if err != nil {
		f.host.Log.Error("cannot read the record of an ended allocation", "alloc_id", id, "error", err)
		return
	}
	f.post(r.Status().Report)
}

// acknowledgeRelease needs f.mu.
func (f *Fleet) acknowledgeRelease(id string) {
	// The report may be a tombstone, or a refusal, from before the runner was made.
	if r := f.runners[id]; r != nil && r.Status().Report.Vacated {
		f.ended[id] = &endedAlloc{Remains: r.Status().Remains()}
		f.finished[id] = r
	}
	if ended := f.ended[id]; ended != nil {
		ended.acknowledged = true
		notify.Send(f.settled)
	}
}

// dropRunners lets go of the runners of finished allocations, once their records are saved.
func (f *Fleet) dropRunners(ctx context.Context) {
	f.mu.Lock()
	finished := slices.Collect(maps.Values(f.finished))
	f.mu.Unlock()
	for _, r := range finished {
		id := r.Status().Report.ID
		if err := withPatience(ctx, r.Settle); err != nil {
			f.host.Log.Debug("cannot finish with an ended allocation yet", "alloc_id", id, "error", err)
			continue
		}
		f.mu.Lock()
		delete(f.runners, id)
		delete(f.finished, id)
		f.mu.Unlock()
	}
}

// withPatience is for an action that may call a driver that hangs.
func withPatience(ctx context.Context, action func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return action(ctx)
}

// remove deletes all that is left of an ended allocation.
func (f *Fleet) remove(ctx context.Context, id string) error {
	r, err := f.peer(id)
	if err == nil && r != nil {
		err = withPatience(ctx, r.Remove)
	} else if dir, ok := f.Unrecorded(id); ok {
		err = dir.Remove()
	}
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.runners, id)
	delete(f.finished, id)
	delete(f.ended, id)
	if r != nil {
		f.removed[id] = tombstone{withoutEvents(*r.Status().Report), time.Now()}
	}
	return nil
}

func (f *Fleet) expireTombstones() {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.removed, func(_ string, gone tombstone) bool { return time.Since(gone.at) > tombstoneLife })
}

// withoutEvents keeps an hour's tombstones small on a node that runs many short jobs.
func withoutEvents(report structs.AllocReport) *structs.AllocReport {
	states := make(map[string]*structs.TaskState, len(report.TaskStates))
	for name, state := range report.TaskStates {
		states[name] = new(*state)
		states[name].Events = nil
	}
	report.TaskStates = states
	return &report
}
