package reconcile

import (
	"cmp"
	"maps"
	"math"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// indexes are the replica indexes that a group keeps. They are 0 to count-1 unless a
// scale-down has kept higher ones. They follow from the allocations alone, and
// there is a choice only while more indexes are in use than the group may have.
type indexes struct {
	// below is the bound under which every index is kept.
	below int
	// above has the others that are kept.
	above map[int]bool
	// extra has those of above that exceed the count. They stay, at their
	// own version, until the job's version has proved itself.
	extra map[int]bool
}

// occupant is the allocation that best stands for an index that is in use.
type occupant struct {
	alloc    *structs.Allocation
	health   Health
	draining bool
	outdated bool
}

// compare puts the occupant that deserves more to stay first.
func (a occupant) compare(b occupant) int {
	if a.health == Gone && b.health == Gone {
		return cmp.Compare(b.alloc.JobModifyIndex, a.alloc.JobModifyIndex)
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
	if group.KeepsDisk() {
		return true
	}
	for _, volume := range group.Volumes {
		if volume.PerAlloc {
			return true
		}
	}
	return job.Type != structs.JobTypeService || slices.ContainsFunc(group.Networks, func(network *structs.NetworkResource) bool {
		return network.AddressRequest().Keeps()
	})
}

func (r *reconciler) chooseIndexes(allocs []*structs.Allocation) indexes {
	count := *r.group.Count
	if !slices.ContainsFunc(allocs, func(a *structs.Allocation) bool { return a.Index >= count && !stoppedForGood(a) }) {
		return indexes{below: count}
	}
	occupants, keep := r.occupants(allocs), count
	if r.defersCount(occupants) {
		keep = max(count, r.formerCount(occupants))
	}
	chosen := indexes{above: map[int]bool{}, extra: map[int]bool{}}
	switch {
	case hasFixedIndexes(r.job, r.group):
		chosen.below = count
		for _, o := range occupants {
			if index := o.alloc.Index; index >= count && index < keep {
				chosen.above[index], chosen.extra[index] = true, true
			}
		}
	case len(occupants) < count:
		// The lowest free indexes make up the count.
		chosen.below = count
		for _, o := range slices.Backward(occupants) {
			if o.alloc.Index >= chosen.below {
				chosen.above[o.alloc.Index] = true
				chosen.below--
			}
		}
	default:
		occupants = r.best(occupants, keep)
		slices.SortStableFunc(occupants, r.nearerToVersion)
		for i, o := range occupants {
			chosen.above[o.alloc.Index] = true
			if i >= count {
				chosen.extra[o.alloc.Index] = true
			}
		}
	}
	return chosen
}

// occupants returns one for each index that has a replica or awaits a replacement, by index.
func (r *reconciler) occupants(allocs []*structs.Allocation) []occupant {
	byIndex, last := map[int]occupant{}, map[int]*structs.Allocation{}
	oldest := uint64(math.MaxUint64)
	for _, alloc := range allocs {
		if alloc.ToldToStop() {
			if alloc.NextAllocation == "" {
				last[alloc.Index] = newer(last[alloc.Index], alloc)
			}
			continue
		}
		oldest = min(oldest, alloc.JobModifyIndex)
		next := r.occupantOf(alloc)
		if other, taken := byIndex[alloc.Index]; !taken || next.compare(other) < 0 {
			byIndex[alloc.Index] = next
		}
	}
	for index, alloc := range last {
		// Nothing marks an index that was dropped while it was empty, but the others have moved on since.
		group := alloc.Group()
		dropped := oldest != math.MaxUint64 && alloc.JobModifyIndex < oldest &&
			index >= *r.group.Count && index < *group.Count && group.Disconnect == nil
		if _, taken := byIndex[index]; !taken && !stoppedForGood(alloc) && !dropped {
			byIndex[index] = r.occupantOf(alloc)
		}
	}
	return slices.SortedFunc(maps.Values(byIndex), func(a, b occupant) int { return a.alloc.Index - b.alloc.Index })
}

func (r *reconciler) occupantOf(alloc *structs.Allocation) occupant {
	node := r.nodes.Node(alloc.NodeID)
	return occupant{alloc: alloc, health: r.health(alloc), draining: node != nil && node.Draining(), outdated: !r.updatesInPlace(alloc)}
}

// best returns as many occupants as keep allows. Among equals, the
// group's spreads and affinities decide, and then the lower index.
func (r *reconciler) best(occupants []occupant, keep int) []occupant {
	if len(occupants) <= keep || keep == 0 {
		return occupants[:min(keep, len(occupants))]
	}
	slices.SortStableFunc(occupants, occupant.compare)
	marginal := occupants[keep]
	if marginal.health < Pending { // where they ran no longer matters
		return occupants[:keep]
	}
	var better, equal []*structs.Allocation
	for _, o := range occupants {
		if order := o.compare(marginal); order < 0 {
			better = append(better, o.alloc)
		} else if order == 0 {
			equal = append(equal, o.alloc)
		}
	}
	occupants = occupants[:len(better)+len(equal)]
	unwanted := r.nodes.LeastPreferred(better, equal, len(occupants)-keep)
	return slices.DeleteFunc(occupants, func(o occupant) bool { return unwanted[o.alloc] })
}

// nearerToVersion puts first the occupants that the job's version takes while there are
// extra ones: those that it has already, and then those that are the least loss.
func (r *reconciler) nearerToVersion(a, b occupant) int {
	older := func(o occupant) bool { return o.alloc.JobModifyIndex != r.job.JobModifyIndex }
	order := cmp.Or(falseFirst(older(a), older(b)), falseFirst(a.outdated, b.outdated))
	if order == 0 && a.outdated {
		return cmp.Compare(a.health, b.health)
	}
	return order
}

// defersCount reports whether a lower count must wait, since the version that brings it may yet fail: until
// its canaries are promoted or, without any, until one replica of its new tasks is healthy.
func (r *reconciler) defersCount(occupants []occupant) bool {
	if r.jobUnpromoted || !r.unfinished {
		return r.jobUnpromoted
	}
	replaces, held := false, 0
	for _, o := range occupants {
		if !o.alloc.ToldToStop() {
			held++
		}
		switch {
		case !r.runsSameTasks(o.alloc):
			replaces = replaces || o.health > Gone
		case o.health == Serving, *o.alloc.Group().Count > *r.group.Count: // in which case the count fell by itself
			return false
		}
	}
	// Once the count has been applied, an index that was dropped while it was empty must not come back.
	return replaces && held > *r.group.Count
}

// formerCount returns the count that the group's replicas last went by.
func (r *reconciler) formerCount(occupants []occupant) (count int) {
	for _, o := range occupants {
		alloc := o.alloc
		// A replica that is down may have been dropped by a version that the others have since taken on.
		counts := o.health > Ended || alloc.JobModifyIndex >= r.oldestRunning
		if counts && alloc.Job.CreateIndex == r.job.CreateIndex {
			count = max(count, *alloc.Group().Count)
		}
	}
	return count
}

// OldestRunning returns the JobModifyIndex of the oldest version that any of a job's allocations runs, or 0.
func OldestRunning(allocs []*structs.Allocation) (oldest uint64) {
	for _, alloc := range allocs {
		runs := alloc.Live()
		if runs && !isCanary(alloc) && (oldest == 0 || alloc.JobModifyIndex < oldest) {
			oldest = alloc.JobModifyIndex
		}
	}
	return oldest
}

func (r *reconciler) isExtra(alloc *structs.Allocation) bool {
	return r.indexes.extra[alloc.Index] && !isCanary(alloc)
}

// RemovedGroup returns the last form of a group that the job no longer has, with
// a count of 0, if its replicas stay until the job's canaries are promoted.
func (c Context) RemovedGroup(allocs []*structs.Allocation) (*structs.Job, *structs.TaskGroup) {
	if !awaitsPromotion(c.Deployment) {
		return nil, nil
	}
	var newest *structs.Allocation
	for _, alloc := range allocs {
		if alloc.Job.CreateIndex == c.Job.CreateIndex && !stoppedForGood(alloc) && !isCanary(alloc) && alloc.NextAllocation == "" {
			newest = newer(newest, alloc)
		}
	}
	if newest == nil {
		return nil, nil
	}
	group := *newest.Group()
	group.Count = new(0)
	return newest.Job, &group
}
