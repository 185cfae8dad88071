// Package fleet keeps a runner for each of the node's allocations, collects
// their reports for the servers, and removes those that have ended once nobody wants them.
package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Fleet is the node's allocations.
type Fleet struct {
	host      *runner.Host
	keep      int
	full      DiskUsage
	running   sync.WaitGroup
	reported  chan struct{}
	settled   chan struct{}
	repin     chan struct{} // wakes KeepCores
	silence   *silence
	strayRuns []runner.TaskRun

	mu       sync.Mutex
	ctx      context.Context // of the runners
	runners  map[string]*runner.Runner
	outbox   map[string]*structs.AllocReport // the latest that the servers have not acknowledged
	failures []error
	// ended has the released allocations. Those in finished still have their runners, too.
	ended    map[string]*endedAlloc
	finished map[string]*runner.Runner
	// removed answers stale assignments of allocations that have no runner any more.
	removed map[string]tombstone
	// strays are the allocations without a record of which something is left,
	// each with the assignment that waits until that is gone, if there is one.
	strays map[string]*structs.Allocation
	// synced is set once the servers have listed all that they assign.
	synced bool
}

type tombstone struct {
	report *structs.AllocReport
	at     time.Time
}

// Open reads the saved allocations, and changes nothing. Of those that have
// ended, the fleet will keep the newest keep, and any that the servers list, until the disk is full.
func Open(host runner.Host, keep int, full DiskUsage) (*Fleet, error) {
	f := &Fleet{
		host: &host, keep: keep, full: full, reported: make(chan struct{}, 1), settled: make(chan struct{}, 1),
		outbox: map[string]*structs.AllocReport{}, removed: map[string]tombstone{},
		ended: map[string]*endedAlloc{}, finished: map[string]*runner.Runner{}, repin: make(chan struct{}, 1),
	}
	host.Report = func(report *structs.AllocReport) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.post(report)
		notify.Send(f.repin)
	}
	host.Peer = f.peer
	host.Cores = f.coresAtStart
	runners, ended, err := runner.Restore(f.host)
	if err != nil {
		return nil, err
	}
	f.runners = runners
	for id, remains := range ended {
		f.ended[id] = &endedAlloc{Remains: remains}
	}
	f.silence, err = openSilence(host.StateDir)
	if err != nil {
		return nil, err
	}
	if err := f.findLeftovers(); err != nil {
		return nil, err
	}
	return f, nil
}

// Start resumes the saved allocations. They and those of Apply are attended
// until ctx ends, which leaves their tasks running.
func (f *Fleet) Start(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ctx = ctx
	for _, r := range f.runners {
		f.launch(r)
	}
}

func (f *Fleet) launch(r *runner.Runner) {
	ctx := f.ctx
	f.running.Go(func() {
		if err := r.Run(ctx); err != nil && ctx.Err() == nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.failures = append(f.failures, err)
		}
	})
}

// Abort stops every allocation because the agent is exiting.
func (f *Fleet) Abort() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.runners {
		r.Abort()
	}
}

// Wait returns once every runner has, with the teardowns that Abort gave up on.
// Apply must not be called any more.
func (f *Fleet) Wait() error {
	f.running.Wait()
	return errors.Join(f.failures...)
}

// Apply acts on the servers' assignments.
func (f *Fleet) Apply(assignments *rpc.Assignments) {
	f.prepareForSilence(assignments.Allocs)
	f.mu.Lock()
	defer f.mu.Unlock()
	listed := make(map[string]bool, len(assignments.Allocs))
	for _, alloc := range assignments.Allocs {
		listed[alloc.ID] = true
		f.assign(alloc)
	}
	if !assignments.Complete {
		return
	}
	f.synced = true
	for id, r := range f.runners {
		if !listed[id] {
			r.Stop()
		}
	}
	for id, ended := range f.ended {
		ended.acknowledged = !listed[id]
	}
	for id := range f.strays {
		if !listed[id] {
			f.strays[id] = nil
		}
	}
}

func (f *Fleet) assign(alloc *structs.Allocation) {
	if _, stray := f.strays[alloc.ID]; stray {
		f.strays[alloc.ID] = alloc
		return
	}
	if gone, ok := f.removed[alloc.ID]; ok {
		f.post(gone.report)
		return
	}
	if r, ok := f.runners[alloc.ID]; ok {
		r.Assign(alloc)
		// Servers that were restored from a snapshot, or took the node for down,
		// no longer hold what they acknowledged.
		if report := r.Status().Report; report.Vacated || report.ClientStatus != alloc.ClientStatus {
			f.post(report)
		}
		return
	}
	if ended, ok := f.ended[alloc.ID]; ok && !ended.unrecorded {
		f.repeatRelease(alloc.ID)
		return
	}
	r, err := runner.New(f.host, alloc)
	if err != nil {
		f.host.Log.Error("refusing an allocation", "alloc_id", alloc.ID, "error", err)
		f.post(&structs.AllocReport{ID: alloc.ID, ClientStatus: structs.AllocClientFailed, ClientDescription: err.Error(), Vacated: true})
		return
	}
	if _, hasFiles := f.ended[alloc.ID]; hasFiles {
		r.AdoptData(alloc)
		delete(f.ended, alloc.ID)
	}
	f.runners[alloc.ID] = r
	f.launch(r)
}

// Owns reports whether id is one of the node's allocations.
func (f *Fleet) Owns(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	r, ok := f.runners[id]
	return ok && !r.Status().Report.Vacated
}

// Holding lists the allocations that are not released.
func (f *Fleet) Holding() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	held := slices.Collect(maps.Keys(f.strays))
	for id, r := range f.runners {
		if !r.Status().Report.Vacated {
			held = append(held, id)
		}
	}
	return held
}
