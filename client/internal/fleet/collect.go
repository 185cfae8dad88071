package fleet

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/client/internal/runner"
)

const (
	// epitaphLife far exceeds how stale an assignment can be.
	epitaphLife = time.Hour
	// collectPeriod is when a failed removal is tried again at the latest.
	collectPeriod = 5 * time.Minute
)

// Collect removes surplus ended allocations until ctx ends.
func (f *Fleet) Collect(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.settled:
		case <-time.After(collectPeriod):
		}
		for _, r := range f.surplus() {
			if ctx.Err() == nil {
				f.remove(r)
			}
		}
	}
}

// surplus returns the finished allocations beyond the newest f.keep.
func (f *Fleet) surplus() []*runner.Runner {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.removed, func(_ string, gone epitaph) bool { return time.Since(gone.at) > epitaphLife })
	var finished []*runner.Runner
	for id := range f.finished {
		finished = append(finished, f.runners[id])
	}
	slices.SortFunc(finished, func(a, b *runner.Runner) int { return a.Status().ReleasedAt.Compare(b.Status().ReleasedAt) })
	return finished[:max(len(finished)-f.keep, 0)]
}

func (f *Fleet) remove(r *runner.Runner) {
	report := r.Status().Report
	if err := r.Remove(); err != nil {
		f.host.Log.Warn("cannot remove an old allocation's directory", "alloc_id", report.ID, "error", err)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.runners, report.ID)
	delete(f.finished, report.ID)
	f.removed[report.ID] = epitaph{report, time.Now()}
}
