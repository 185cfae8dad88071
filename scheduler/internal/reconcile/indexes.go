package reconcile

import (
	"cmp"
	"math"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// indexes says which replica indexes a group keeps. They are 0 to count-1 unless a
// scale-down has kept higher ones. They follow from the allocations alone, and
// there is a choice only while more indexes are in use than the group may have.
type indexes struct {
	// below is the bound under which every index is kept, unless it is dropped.
	below      int
	inUseBelow int
	// oldest is the oldest version that the group has an allocation of that is not told to stop.
	oldest uint64
	// choice is what the slots' roles rest on. Its zero value has them chosen again.
	choice choice
	// roster is nil unless the group has had slots beyond its count in this epoch.
	roster *roster
}

type choice struct {
	made, deferred bool
	oldestRunning  uint64
}

// occupant is the allocation that best stands for an index that is in use.
type occupant struct {
	alloc *structs.Allocation // nil if it is not in use
	merit
}

// merit is how much an occupant deserves to stay.
type merit struct {
	version  uint64 // its JobModifyIndex
	health   Health
	draining bool
	outdated bool
}

// compare puts the better first.
func (a merit) compare(b merit) int {
	if a.health == Gone && b.health == Gone {
		return cmp.Compare(b.version, a.version)
	}
	return cmp.Or(cmp.Compare(b.health, a.health), falseFirst(a.outdated, b.outdated), falseFirst(a.draining, b.draining))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// hasFixedIndexes reports whether an index names something that outlasts its allocations: a
// share of batch work, a sticky disk, a volume or an address. A count then means the lowest indexes.
func hasFixedIndexes(job *structs.Job, group *structs.TaskGroup) bool {
	return job.Type != structs.JobTypeService || namesResources(group)
}

// namesResources reports whether what a replica needs of a node depends on its index.
func namesResources(group *structs.TaskGroup) bool {
	if group.KeepsDisk() {
		return true
	}
	for _, volume := range group.Volumes {
		if volume.PerAlloc {
			return true
		}
	}
	return slices.ContainsFunc(group.Networks, func(network *structs.NetworkResource) bool {
		return network.AddressRequest().Keeps()
	})
}

// keeps reports whether the group wants a replica at a slot's index.
func (r *reconciler) keeps(s *slot) bool {
	if role := r.roleOf(s); role != ordinary {
		return role == extra
	}
	return int(s.position) < r.below || s.occupant.alloc != nil && !r.fixed
}

func (r *reconciler) countsIndexes() bool { return r.group != nil && r.byNode == nil }

// followOldest has the indexes beyond the count looked at again once the others have moved on.
func (r *reconciler) followOldest() {
	oldest := uint64(math.MaxUint64)
	for _, v := range r.versions {
		if v.wanted > 0 {
			oldest = min(oldest, v.modifyIndex)
		}
	}
	if oldest == r.oldest || !r.countsIndexes() {
		return
	}
	r.oldest = oldest
	r.swept = min(r.swept, *r.group.Count)
}

// findOccupant brings a slot's occupant up to date. An index is in use if it has a replica or awaits a replacement.
func (r *reconciler) findOccupant(s *slot) {
	if s.epoch != r.epoch {
		s.occupant, s.changed = occupant{}, true
	}
	if !s.changed || s.canary || !r.countsIndexes() {
		return
	}
	was := s.occupant.alloc != nil
	s.occupant, s.changed = r.occupantAmong(s.allocs), false
	is := s.occupant.alloc != nil
	// The going of one that was dropped leaves the others as they were chosen.
	if is || was && (r.roleOf(s) != dropped || r.choice.deferred) {
		r.choice = choice{}
	}
	if r.roster != nil {
		r.roster.enter(int(s.position), s.occupant)
	}
	switch {
	case was == is, int(s.position) >= r.below:
	case is:
		r.inUseBelow++
	default:
		r.inUseBelow--
	}
}

func (r *reconciler) occupantAmong(allocs []*structs.Allocation) (best occupant) {
	var last *structs.Allocation
	for _, alloc := range allocs {
		if alloc.ToldToStop() {
			if alloc.NextAllocation == "" {
				last = newer(last, alloc)
			}
			continue
		}
		if next := r.occupantOf(alloc); best.alloc == nil || next.compare(best.merit) < 0 {
			best = next
		}
	}
	if best.alloc != nil || last == nil || stoppedForGood(last) {
		return best
	}
	// Nothing marks an index that was dropped while it was empty, but the others have moved on since.
	group := last.Group()
	movedOn := r.oldest != math.MaxUint64 && last.JobModifyIndex < r.oldest
	if movedOn && last.Index >= *r.group.Count && last.Index < *group.Count && group.Disconnect == nil {
		return occupant{}
	}
	return r.occupantOf(last)
}

// markOccupant notes what chooseIndexes must know of a slot.
func (r *reconciler) markOccupant(s *slot) {
	o := s.occupant
	if o.alloc == nil {
		return
	}
	r.mark(inUse)
	if int(s.position) >= *r.group.Count {
		r.mark(inUseAboveCount)
	}
	switch r.roleOf(s) {
	case extra:
		r.mark(extraSlot)
	case dropped:
		r.mark(droppedSlot)
	}
	if !r.unfinished {
		return
	}
	if !o.alloc.ToldToStop() {
		r.mark(occupantWanted)
	}
	switch {
	case !r.runsSameTasks(o.alloc):
		if o.health > Gone {
			r.mark(occupantToReplace)
		}
	case o.health == Serving, *o.alloc.Group().Count > *r.group.Count: // in which case the count fell by itself
		r.mark(occupantProves)
	}
}

// chooseIndexes marks the slots as dirty that the group begins or ceases to keep.
func (r *reconciler) chooseIndexes() {
	if !r.countsIndexes() {
		return
	}
	count := *r.group.Count
	next := choice{made: true, deferred: r.total(inUseAboveCount) > 0 && r.defersCount()}
	hasChoice := next.deferred
	if !r.fixed {
		r.keepFree(max(0, count-r.total(inUse)))
		hasChoice = r.total(inUse) > count
	}
	if !hasChoice {
		r.choice = choice{}
		if r.totalOf(extraSlot, droppedSlot) > 0 {
			r.assignEach(func(int, *tier) role { return ordinary })
		}
		return
	}
	if next.deferred {
		next.oldestRunning = r.context.oldestRunningVersion()
	}
	if next != r.choice {
		r.choice = next
		r.assignRoles(count)
	}
}

// keepFree moves the bound until so many free indexes are below it: the lowest make up the count.
func (r *reconciler) keepFree(wanted int) {
	for {
		lacking := wanted - (r.below - r.inUseBelow)
		index, step := r.below, 1
		if lacking < 0 {
			index, step = r.below-1, -1
		}
		switch {
		case lacking == 0:
			return
		case index >= len(r.slots):
			r.below = max(r.below+lacking, len(r.slots))
			continue
		case r.slots[index].occupant.alloc != nil:
			r.inUseBelow += step
		default:
			r.markDirty(r.slots[index])
		}
		r.below += step
	}
}

func (r *reconciler) occupantOf(alloc *structs.Allocation) occupant {
	node := r.node(alloc.NodeID)
	return occupant{alloc, merit{
		version: alloc.JobModifyIndex, health: r.health(alloc), draining: node != nil && node.Draining(), outdated: !r.updatesInPlace(alloc),
	}}
}

// defersCount reports whether a lower count must wait, since the version that brings it may yet fail: until
// its canaries are promoted or, without any, until one replica of its new tasks is healthy.
func (r *reconciler) defersCount() bool {
	if r.jobUnpromoted || !r.unfinished {
		return r.jobUnpromoted
	}
	// Once the count has been applied, an index that was dropped while it was empty must not come back.
	return r.total(occupantProves) == 0 && r.total(occupantToReplace) > 0 && r.total(occupantWanted) > *r.group.Count
}

// isExtra reports whether an allocation's index exceeds the count.
func (r *reconciler) isExtra(alloc *structs.Allocation) bool {
	return !isCanary(alloc) && r.roster.roleAt(alloc.Index) == extra
}

// RemovedGroup returns the last form of a group that the job no longer has, with
// a count of 0, if its replicas stay until the job's canaries are promoted.
func (c *Context) RemovedGroup(name string) (*structs.Job, *structs.TaskGroup) {
	if c.Job == nil || c.Job.Stop || !awaitsPromotion(c.Deployment) {
		return nil, nil
	}
	g := c.Summary.group(name)
	if g.newest == nil || g.newest.Job.CreateIndex != c.Job.CreateIndex {
		g.newest = g.newestReplica(c.Job)
	}
	if g.newest == nil {
		return nil, nil
	}
	group := *g.newest.Group()
	group.Count = new(0)
	return g.newest.Job, &group
}

func (g *groupSummary) newestReplica(job *structs.Job) (newest *structs.Allocation) {
	for _, s := range g.slots {
		if s == nil {
			continue
		}
		for _, alloc := range s.allocs {
			if alloc.Job.CreateIndex == job.CreateIndex && !stoppedForGood(alloc) && alloc.NextAllocation == "" {
				newest = newer(newest, alloc)
			}
		}
	}
	return newest
}
