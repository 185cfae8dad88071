package volume

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// stepsPerPlugin bounds the calls to one plugin, so that one that hangs holds up no other.
	stepsPerPlugin = 32
	firstRetry     = 250 * time.Millisecond
	longestRetry   = 30 * time.Second
	// unsentRetry is the longest wait after a failure that cost no plugin anything.
	unsentRetry = 2 * time.Second
	// passPause lets a burst of changes share one pass, and idlePass catches a node that goes down or returns.
	passPause = 10 * time.Millisecond
	idlePass  = 5 * time.Second
)

// An action is what the state calls for. Those of one volume are tried in this order.
type action uint8

const (
	actRelease action = iota // detach it from a node whose allocations have left
	actAttach
	actInquire // ask whether a lost node still has it
	actDelete
)

// step is one action on one volume, at one node unless it is a deletion.
type step struct {
	action action
	volume state.VolumeKey
	plugin string
	nodeID string
}

func (s step) compare(other step) int {
	return cmp.Or(cmp.Compare(s.action, other.action), strings.Compare(s.volume.ID, other.volume.ID),
		strings.Compare(s.volume.Namespace, other.volume.Namespace), strings.Compare(s.nodeID, other.nodeID),
		strings.Compare(s.plugin, other.plugin))
}

// due returns the action that a claim calls for, if any.
func due(snapshot *state.Snapshot, alloc *structs.Allocation, claim *structs.AllocatedVolume) (action, bool) {
	switch {
	case !claim.Stage.Outstanding() || alloc.Blocked():
		return 0, false
	case alloc.Vacated:
		return actRelease, true
	case claim.Stage == structs.AttachDone:
		return actInquire, isDown(snapshot, alloc.NodeID)
	}
	return actAttach, alloc.Live() && !isDown(snapshot, alloc.NodeID)
}

func dueSteps(snapshot *state.Snapshot) map[step]bool {
	steps := map[step]bool{}
	for alloc := range snapshot.Attachments() {
		for i := range alloc.Volumes {
			claim := &alloc.Volumes[i]
			if action, ok := due(snapshot, alloc, claim); ok {
				steps[step{action, state.VolumeKey{Namespace: alloc.Namespace, ID: claim.ID}, claim.Plugin, alloc.NodeID}] = true
			}
		}
	}
	for volume := range snapshot.DeletingVolumes() {
		steps[step{actDelete, keyOf(volume), volume.PluginID, ""}] = true
	}
	return steps
}

// dispatcher starts the steps that are due. All that it knows follows from the
// state, but for how long to wait after a failure.
type dispatcher struct {
	*Manager
	running sync.WaitGroup
	ended   chan struct{}

	mu        sync.Mutex
	busy      map[state.VolumeKey]bool
	perPlugin map[string]int
	failures  map[step]failure
}

// failure is what is remembered of a step that has to be tried again.
type failure struct {
	retryAt time.Time
	backoff retry.Backoff
	problem string
}

// Run attaches and detaches volumes, and finishes deletions, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	d := &dispatcher{
		Manager: m, ended: make(chan struct{}, 1),
		busy: map[state.VolumeKey]bool{}, perPlugin: map[string]int{}, failures: map[step]failure{},
	}
	defer d.running.Wait()
	loop := controller.Loop{Store: m.config.Store, Topic: state.VolumesTopic, Wake: d.ended, Period: idlePass, Settle: passPause}
	loop.Run(ctx, d.dispatch)
}

// dispatch starts the steps that can start, and returns the time of the next retry.
func (d *dispatcher) dispatch(ctx context.Context) (next time.Time, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	steps := dueSteps(d.snapshot())
	maps.DeleteFunc(d.failures, func(s step, _ failure) bool { return !steps[s] })
	for _, s := range slices.SortedFunc(maps.Keys(steps), step.compare) {
		switch retryAt := d.failures[s].retryAt; {
		case d.busy[s.volume] || d.perPlugin[s.plugin] == stepsPerPlugin:
		case !retryAt.After(time.Now()):
			d.busy[s.volume] = true
			d.perPlugin[s.plugin]++
			d.running.Go(func() { d.finish(ctx, s, d.take(ctx, s)) })
		case next.IsZero() || retryAt.Before(next):
			next = retryAt
		}
	}
	return next, nil
}

// finish records how a step ended.
func (d *dispatcher) finish(ctx context.Context, s step, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	notify.Send(d.ended)
	delete(d.busy, s.volume)
	d.perPlugin[s.plugin]--
	if err == nil || ctx.Err() != nil {
		delete(d.failures, s)
		return
	}
	failed, known := d.failures[s]
	if !known {
		failed.backoff = retry.Backoff{First: firstRetry, Key: s.volume.ID + s.nodeID}
	}
	failed.backoff.Limit = longestRetry
	if errors.Is(err, errNotSent) {
		failed.backoff.Limit = unsentRetry
	}
	failed.retryAt = time.Now().Add(failed.backoff.Next())
	if failed.problem != err.Error() {
		failed.problem = err.Error()
		d.config.Log.Warn("cannot "+[...]string{"detach", "attach", "free", "delete"}[s.action]+" a volume yet",
			"namespace", s.volume.Namespace, "volume", s.volume.ID, "node_id", s.nodeID, "error", err)
	}
	d.failures[s] = failed
}

// take does what is still due of a step once it has the volume to itself.
func (m *Manager) take(ctx context.Context, s step) error {
	unlock, err := m.locks.Lock(ctx, s.volume)
	if err != nil {
		return err
	}
	defer unlock()
	site := m.site(s.volume, s.nodeID)
	switch claims := site.due(s.action); {
	case s.action == actDelete && site.volume != nil && site.volume.Deleting:
		_, err := m.finishDeleting(ctx, site.volume)
		return err
	case len(claims) == 0:
		return nil
	case s.action == actRelease:
		return site.release(ctx, claims)
	case s.action == actAttach:
		return site.attach(ctx, claims)
	default:
		return site.inquire(ctx, claims)
	}
}
