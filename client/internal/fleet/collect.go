package fleet

import (
	"context"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/client/internal/runner"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// epitaphLife far exceeds how stale an assignment can be.
	epitaphLife = time.Hour
	// collectPeriod is how soon a disk that is filling up is noticed.
	collectPeriod = 2 * time.Second
	// removalPause is how long a removal that failed is left alone.
	removalPause = 5 * time.Minute

	// A disk is short of space below both of these, and of inodes below the first and spareInodes.
	sparePercent = 5
	spareBytes   = 2 << 30
	spareInodes  = 100_000
)

// Collect removes ended allocations, the oldest first, until ctx ends: those beyond
// the newest f.keep, and more while the disk is short, since the scheduler counts
// their space as free.
func (f *Fleet) Collect(ctx context.Context) {
	failedAt := map[*runner.Runner]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.settled:
		case <-time.After(collectPeriod):
		}
		maps.DeleteFunc(failedAt, func(_ *runner.Runner, at time.Time) bool { return time.Since(at) > removalPause })
		ended := f.ended()
		for i, r := range ended {
			if _, paused := failedAt[r]; !paused && ctx.Err() == nil && !f.collect(ctx, r, i < len(ended)-f.keep) {
				failedAt[r] = time.Now()
			}
		}
	}
}

// ended returns the finished allocations, the oldest first.
func (f *Fleet) ended() []*runner.Runner {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.removed, func(_ string, gone epitaph) bool { return time.Since(gone.at) > epitaphLife })
	var finished []*runner.Runner
	for id := range f.finished {
		finished = append(finished, f.runners[id])
	}
	slices.SortFunc(finished, func(a, b *runner.Runner) int { return a.Status().ReleasedAt.Compare(b.Status().ReleasedAt) })
	return finished
}

// collect removes or keeps one allocation, and reports false if a removal failed.
func (f *Fleet) collect(ctx context.Context, r *runner.Runner, surplus bool) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // for a driver that hangs
	defer cancel()
	status := r.Status()
	id, disk := status.Report.ID, status.Group.EphemeralDisk
	switch inheritable := disk != nil && (disk.Sticky || disk.Migrate); {
	case surplus:
	case !inheritable && isShort(f.host.AllocDir):
		f.host.Log.Warn("removing an ended allocation's directory, because the disk is nearly full", "alloc_id", id)
	default:
		if err := r.Settle(ctx); err != nil {
			f.host.Log.Debug("cannot finish with an ended allocation yet", "alloc_id", id, "error", err)
		}
		return true
	}
	if err := r.Remove(ctx); err != nil {
		f.host.Log.Warn("cannot remove an ended allocation", "alloc_id", id, "error", err)
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.runners, id)
	delete(f.finished, id)
	f.removed[id] = epitaph{withoutEvents(*status.Report), time.Now()}
	return true
}

// withoutEvents keeps an hour's epitaphs small on a node that runs many short jobs.
func withoutEvents(report structs.AllocReport) *structs.AllocReport {
	states := make(map[string]*structs.TaskState, len(report.TaskStates))
	for name, state := range report.TaskStates {
		states[name] = new(*state)
		states[name].Events = nil
	}
	report.TaskStates = states
	return &report
}

func isShort(dir string) bool {
	var fs syscall.Statfs_t
	if syscall.Statfs(dir, &fs) != nil {
		return false
	}
	return 100*fs.Bavail < sparePercent*fs.Blocks && fs.Bavail*uint64(fs.Bsize) < spareBytes ||
		100*fs.Ffree < sparePercent*fs.Files && fs.Ffree < spareInodes
}
