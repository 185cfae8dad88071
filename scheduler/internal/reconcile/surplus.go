package reconcile

import (
	"cmp"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// stopSurplus stops the allocations whose indexes the group does not keep.
func (r *reconciler) stopSurplus(surplus []*structs.Allocation) {
	if len(surplus)+len(r.indexes.extra) == 0 {
		return
	}
	r.Tentative = slices.ContainsFunc(surplus, mayAwaitReplacement)
	spared := r.spare(surplus)
	underWay := slices.ContainsFunc(r.holders, r.unproven)
	var mayYield []*structs.Allocation
	for _, alloc := range surplus {
		switch node := r.nodes.Node(alloc.NodeID); {
		case r.lose(alloc, node):
		case spared[alloc]:
			mayYield = append(mayYield, alloc)
			r.Live = append(r.Live, alloc)
			r.Leaving = append(r.Leaving, alloc)
			r.Ignored++
			r.hold(HeldAsCover, 1)
		case !alloc.ToldToStop() && r.job.Type == structs.JobTypeService:
			// One that has exited is told to stop too, or it would go on occupying its index.
			r.Stop = append(r.Stop, Stop{Alloc: alloc, Cause: structs.StopNotNeeded})
			underWay = underWay || !alloc.Released
		default:
			r.stop(alloc, structs.StopNotNeeded)
			underWay = underWay || !alloc.Released && !isDown(node)
		}
	}
	for _, alloc := range r.holders {
		if r.isExtra(alloc) && !r.jobUnpromoted && !alloc.Ended() {
			mayYield = append(mayYield, alloc)
		}
	}
	r.HasExtras = len(r.indexes.extra) > 0
	if len(spared) > 0 || r.HasExtras {
		r.Paced, r.WatchesUnproven, r.Tentative = true, true, true
	}
	if !underWay && !r.held {
		r.offerToYield(mayYield)
	}
}

// mayAwaitReplacement reports whether a stopped allocation may still be a reason to keep its index.
func mayAwaitReplacement(alloc *structs.Allocation) bool {
	return alloc.ToldToStop() && alloc.NextAllocation == "" && !stoppedForGood(alloc)
}

// offerToYield lists replicas beyond the count that may be stopped for the room of those within it.
func (r *reconciler) offerToYield(mayYield []*structs.Allocation) {
	slices.SortFunc(mayYield, r.leastServingFirst)
	for _, alloc := range mayYield {
		r.Yield = append(r.Yield, Stop{Alloc: alloc, Cause: structs.StopNotNeeded})
	}
	r.YieldAtOnce = 1
	if r.deploymentID != "" {
		r.YieldAtOnce = *r.group.Update.MaxParallel
	}
	if hasFixedIndexes(r.job, r.group) { // no other replica can do the work of one that waits
		return
	}
	short := *r.group.Count
	for _, holder := range r.holders {
		if r.health(holder) > Failing {
			short--
		}
	}
	idle := 0
	for _, alloc := range mayYield {
		if r.health(alloc) <= Failing {
			idle++
		}
	}
	if mayServe := max(0, r.YieldAtOnce-max(0, short)); mayServe < r.YieldAtOnce {
		r.Yield = r.Yield[:min(len(r.Yield), idle+mayServe)]
	}
}

// spare returns the surplus allocations that run on, each in place of a kept index that
// serves less. That is for fixed indexes: other groups have kept their best already.
func (r *reconciler) spare(surplus []*structs.Allocation) map[*structs.Allocation]bool {
	if r.job.Type != structs.JobTypeService || !hasFixedIndexes(r.job, r.group) {
		return nil
	}
	candidates := slices.DeleteFunc(slices.Clone(surplus), func(alloc *structs.Allocation) bool { return r.health(alloc) <= Failing })
	slices.SortFunc(candidates, func(a, b *structs.Allocation) int { return r.leastServingFirst(b, a) })
	kept := slices.Repeat([]Health{Gone}, min(r.missing+r.fresh, len(candidates)))
	for _, holder := range r.holders {
		if !isCanary(holder) && !r.isExtra(holder) {
			kept = append(kept, r.health(holder))
		}
	}
	slices.Sort(kept)
	spared := map[*structs.Allocation]bool{}
	for i, alloc := range candidates[:min(len(candidates), len(kept))] {
		if r.health(alloc) > kept[i] {
			spared[alloc] = true
		}
	}
	return spared
}

func (r *reconciler) leastServingFirst(a, b *structs.Allocation) int {
	return cmp.Or(cmp.Compare(r.health(a), r.health(b)), cmp.Compare(b.Index, a.Index), cmp.Compare(a.ID, b.ID))
}

// unproven reports whether a holder has yet to serve, and its health or the deployment's deadline will settle that.
func (r *reconciler) unproven(holder *structs.Allocation) bool {
	_, awaited := holder.AwaitsHealth()
	return r.has(holder) && !isHealthy(holder) || !holder.Ended() && (awaited || holder.ClientStatus == structs.AllocClientPending)
}
