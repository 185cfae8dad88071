package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/base/retry"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// strayKillTimeout stands in for a kill_timeout that was lost with its record.
const strayKillTimeout = 5 * time.Second

// findLeftovers lists what an earlier agent made and no record accounts for.
// No runner may have started.
func (f *Fleet) findLeftovers() error {
	accounted := map[string]bool{}
	for _, r := range f.runners {
		for _, id := range r.SavedRuns() {
			accounted[id] = true
		}
	}
	for _, d := range f.host.Drivers {
		ids, err := d.Runs()
		if err != nil {
			return err
		}
		for _, id := range ids {
			if !accounted[id] {
				f.strayRuns = append(f.strayRuns, runner.TaskRun{Driver: d, ID: id})
			}
		}
	}
	networks, err := f.host.Network.Attached()
	if err != nil {
		return err
	}
	dirs, err := allocdir.Owned(f.host.AllocDir, f.host.StateDir)
	f.strays = map[string]*structs.Allocation{}
	for _, id := range slices.Concat(networks, dirs) {
		if f.runners[id] == nil && f.ended[id] == nil {
			f.strays[id] = nil
		}
	}
	return err
}

// Reclaim removes the leftovers, processes first, and leaves their directories to Collect.
// It returns once they are gone, or ctx ends.
func (f *Fleet) Reclaim(ctx context.Context) {
	var work sync.WaitGroup
	for _, run := range f.strayRuns {
		work.Go(func() { f.untilSuccess(ctx, func() error { return endRun(ctx, run) }, "run_id", run.ID) })
	}
	work.Wait()
	f.mu.Lock()
	ids := slices.Collect(maps.Keys(f.strays))
	f.mu.Unlock()
	for _, id := range ids {
		work.Go(func() { f.reclaim(ctx, id) })
	}
	work.Wait()
}

func endRun(ctx context.Context, run runner.TaskRun) error {
	if err := run.Driver.Stop(ctx, run.ID, "", strayKillTimeout); err != nil {
		return err
	}
	if _, err := run.Driver.Wait(ctx, run.ID); err != nil {
		return err
	}
	return run.Driver.Forget(ctx, run.ID)
}

func (f *Fleet) reclaim(ctx context.Context, id string) {
	if !f.untilSuccess(ctx, func() error { return f.host.Network.Reclaim(ctx, id) }, "alloc_id", id) {
		return
	}
	dir, kept := f.host.OwnDir(id)
	if kept {
		if err := dir.RemoveSecrets(dir.Tasks()); err != nil {
			f.host.Log.Warn("cannot remove the secrets of an allocation without a record", "alloc_id", id, "error", err)
		}
	}
	f.host.Log.Warn("stopped what was left of an allocation without a record", "alloc_id", id)
	f.mu.Lock()
	defer f.mu.Unlock()
	if kept { // Only the servers know whether its data is wanted.
		f.ended[id] = &endedAlloc{Remains: runner.Remains{Service: true, KeepsData: true}, acknowledged: f.synced, unrecorded: true}
	}
	assigned := f.strays[id]
	delete(f.strays, id)
	if assigned != nil {
		f.assign(assigned)
	}
}

// untilSuccess repeats an attempt, and reports whether it succeeded before ctx ended.
func (f *Fleet) untilSuccess(ctx context.Context, attempt func() error, kind, id string) bool {
	for backoff := (retry.Backoff{Limit: 30 * time.Second}); ctx.Err() == nil; backoff.Wait(ctx) {
		err := attempt()
		if err == nil {
			return true
		}
		if ctx.Err() == nil {
			f.host.Log.Warn("cannot remove what an earlier agent left; trying again", kind, id, "error", err)
		}
	}
	return false
}
