package state

import (
	"maps"
	"net/netip"

	"github.com/berth-scheduler/berth/internal/base/notify"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Set is an unordered set.
type Set[T comparable] map[T]struct{}

// Add puts a value in the set, making it if need be.
func (s *Set[T]) Add(value T) {
	if *s == nil {
		*s = Set[T]{}
	}
	(*s)[value] = struct{}{}
}

func (s *Set[T]) merge(other Set[T]) {
	if *s == nil {
		*s = maps.Clone(other)
		return
	}
	maps.Copy(*s, other)
}

// AllocChange is one change to an allocation.
type AllocChange struct {
	Alloc *structs.Allocation
	Kind  AllocChangeKind
}

// AllocChangeKind says what has happened to an allocation.
type AllocChangeKind uint8

// The kinds of AllocChange.
const (
	AllocStored AllocChangeKind = iota
	AllocDeleted
	// AllocRechecked is for a change in its services. Alloc may not be its latest form.
	AllocRechecked
)

// Changes is what the scheduling loop cannot know from its own plans.
type Changes struct {
	Allocs []AllocChange // oldest first
	Nodes  Set[string]   // added, removed, or changed in fingerprint or status
	Freed  Set[string]   // nodes on which something was released, or may now be preempted
	// Evaluated lists the jobs that need a scheduling pass, as for a new evaluation, oldest first.
	Evaluated     []JobKey
	Vacated       Set[JobKey] // jobs of which an allocation ended, or was released
	HealthChanged Set[JobKey] // jobs of which an allocation had its health set, or began or ceased to serve
	// Unproven has the jobs that would be in HealthChanged only for allocations whose health is not set yet.
	Unproven  Set[JobKey]
	Addresses Set[netip.Addr] // whose claim changed
	Volumes   Set[VolumeKey]  // of which a claim ended
	Pools     bool
	// Rules is set if something else changed that may help any waiting job.
	Rules bool
	// Reset is set if the whole state was replaced.
	Reset bool
}

func (c *Changes) empty() bool {
	ofJobs := len(c.Evaluated) + len(c.Vacated) + len(c.HealthChanged) + len(c.Unproven)
	ofResources := len(c.Allocs) + len(c.Nodes) + len(c.Freed) + len(c.Addresses) + len(c.Volumes)
	return ofJobs+ofResources == 0 && !c.Pools && !c.Rules && !c.Reset
}

func (t *tx) noteAlloc(alloc *structs.Allocation, kind AllocChangeKind) {
	t.changes.Allocs = append(t.changes.Allocs, AllocChange{alloc, kind})
}

// noteHealth follows a change in whether an allocation serves. The order and pace of a rollout follow those.
func (t *tx) noteHealth(alloc *structs.Allocation) {
	key := AllocJob(alloc)
	if d := t.activeDeployment(key); d != nil && isPartOf(alloc, d) && alloc.Rollout.Healthy == nil {
		t.changes.Unproven.Add(key)
		return
	}
	t.changes.HealthChanged.Add(key)
}

// Feed collects changes until they are taken.
type Feed struct {
	store   *Store
	ready   chan struct{}
	pending Changes // guarded by store.mu
}

// Follow starts a feed. The caller must close it.
func (s *Store) Follow() *Feed {
	feed := &Feed{store: s, ready: make(chan struct{}, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.feeds.Add(feed)
	return feed
}

// Ready receives when there may be changes to take.
func (f *Feed) Ready() <-chan struct{} { return f.ready }

// Take returns the current state, and exactly the changes since the last call.
func (f *Feed) Take() (*Snapshot, Changes) {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	changes := f.pending
	f.pending = Changes{}
	return f.store.Snapshot(), changes
}

// Close stops the feed.
func (f *Feed) Close() {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	delete(f.store.feeds, f)
}

func (f *Feed) push(changes *Changes) {
	if changes.empty() {
		return
	}
	f.pending.Allocs = append(f.pending.Allocs, changes.Allocs...)
	f.pending.Nodes.merge(changes.Nodes)
	f.pending.Freed.merge(changes.Freed)
	f.pending.Evaluated = append(f.pending.Evaluated, changes.Evaluated...)
	f.pending.Vacated.merge(changes.Vacated)
	f.pending.HealthChanged.merge(changes.HealthChanged)
	f.pending.Unproven.merge(changes.Unproven)
	f.pending.Addresses.merge(changes.Addresses)
	f.pending.Volumes.merge(changes.Volumes)
	f.pending.Rules = f.pending.Rules || changes.Rules
	f.pending.Pools = f.pending.Pools || changes.Pools
	f.pending.Reset = f.pending.Reset || changes.Reset
	notify.Send(f.ready)
}
