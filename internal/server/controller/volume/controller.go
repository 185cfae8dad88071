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

	"github.com/berth-scheduler/berth/internal/server/controller/jitter"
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
		strings.Compare(s.volume.Namespace, other.volume.Namespace), strings.Compare(s.nodeID, other.nodeID), strings.Compare(s.plugin, other.plugin))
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
	return actAttach, alloc.DesiredStatus == structs.AllocDesiredRun && !alloc.Ended() && !isDown(snapshot, alloc.NodeID)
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
	running   sync.WaitGroup
	outcomes  chan outcome
	busy      map[state.VolumeKey]bool
	perPlugin map[string]int
	retries   map[step]retry
}

type outcome struct {
	step step
	err  error
}

type retry struct {
	at      time.Time
	delay   time.Duration
	problem string
}

// Run attaches and detaches volumes, and finishes deletions, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	d := &dispatcher{Manager: m, outcomes: make(chan outcome), busy: map[state.VolumeKey]bool{}, perPlugin: map[string]int{}, retries: map[step]retry{}}
	defer d.running.Wait()
	changed := make(chan struct{}, 1)
	seen := m.snapshot().IndexOf(state.VolumesTopic)
	d.running.Go(func() {
		for ctx.Err() == nil {
			seen = m.config.Store.Wait(ctx, state.VolumesTopic, seen).IndexOf(state.VolumesTopic)
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	})
	for ctx.Err() == nil {
		select {
		case <-changed: // this pass sees it
		default:
		}
		wait := d.dispatch(ctx)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(wait):
		case done := <-d.outcomes:
			d.note(done)
		}
		d.gather(ctx)
	}
}

// gather takes outcomes for a moment.
func (d *dispatcher) gather(ctx context.Context) {
	for over := time.After(passPause); ; {
		select {
		case done := <-d.outcomes:
			d.note(done)
		case <-over:
			return
		case <-ctx.Done():
			return
		}
	}
}

// dispatch returns the time until the next retry.
func (d *dispatcher) dispatch(ctx context.Context) (wait time.Duration) {
	steps := dueSteps(d.snapshot())
	maps.DeleteFunc(d.retries, func(s step, _ retry) bool { return !steps[s] })
	wait = idlePass
	for _, s := range slices.SortedFunc(maps.Keys(steps), step.compare) {
		switch pause := time.Until(d.retries[s].at); {
		case d.busy[s.volume] || d.perPlugin[s.plugin] == stepsPerPlugin:
		case pause > 0:
			wait = min(wait, pause)
		default:
			d.start(ctx, s)
		}
	}
	return wait
}

func (d *dispatcher) start(ctx context.Context, s step) {
	d.busy[s.volume] = true
	d.perPlugin[s.plugin]++
	d.running.Go(func() {
		err := d.take(ctx, s)
		if ctx.Err() != nil {
			return
		}
		select {
		case d.outcomes <- outcome{s, err}:
		case <-ctx.Done():
		}
	})
}

func (d *dispatcher) note(done outcome) {
	s, last := done.step, d.retries[done.step]
	delete(d.busy, s.volume)
	d.perPlugin[s.plugin]--
	if done.err == nil {
		delete(d.retries, s)
		return
	}
	next := retry{delay: min(max(2*last.delay, firstRetry), longestRetry), problem: done.err.Error()}
	if errors.Is(done.err, errNotSent) {
		next.delay = min(next.delay, unsentRetry)
	}
	next.at = time.Now().Add(next.delay + jitter.Below(next.delay/4, s.volume.ID+s.nodeID))
	d.retries[s] = next
	if next.problem != last.problem {
		d.config.Log.Warn("cannot "+[...]string{"detach", "attach", "free", "delete"}[s.action]+" a volume yet",
			"namespace", s.volume.Namespace, "volume", s.volume.ID, "node_id", s.nodeID, "error", done.err)
	}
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
