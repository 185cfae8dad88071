package reconcile

import (
	"cmp"
	"iter"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// stopSurplus stops the allocations of an index that the group does not keep.
func (r *reconciler) stopSurplus(s *slot) {
	isService := r.job.Type == structs.JobTypeService
	for _, alloc := range s.allocs {
		if mayAwaitReplacement(alloc) {
			r.mark(awaitsReplacement)
		}
		unreleased := false
		switch node := r.node(alloc.NodeID); {
		case r.lose(alloc, node):
		case isService && r.fixed && r.health(alloc) > Failing: // other groups have kept their best already
			r.markStop(mayCover.at(r.health(alloc)), Stop{Alloc: alloc, Cause: structs.StopNotNeeded})
		case isService && !alloc.ToldToStop():
			// One that has exited is told to stop too, or it would go on occupying its index.
			r.markStop(toStop, Stop{Alloc: alloc, Cause: structs.StopNotNeeded})
			unreleased = !alloc.Released
		default:
			r.stop(alloc, structs.StopNotNeeded)
			unreleased = !alloc.Released && !isDown(node)
		}
		if unreleased {
			r.mark(unsettled)
		}
	}
}

// markHolder notes what a slot's holder means for the replicas beyond the count.
func (r *reconciler) markHolder(holder *structs.Allocation) {
	if r.byNode != nil {
		return
	}
	if r.unproven(holder) {
		r.mark(unsettled)
	}
	health := r.health(holder)
	if health > Failing {
		r.mark(servingHolder)
	}
	switch {
	case isCanary(holder):
	case !r.isExtra(holder):
		r.mark(keptHolder.at(health))
	case !r.jobUnpromoted && !holder.Ended():
		r.markAlloc(mayYield, holder)
	}
}

// settleSurplus decides which of the replicas beyond the count run on, and stops the others.
func (c *Changes) settleSurplus(fresh int) {
	r := c.r
	covers, spared := r.totalOf(mayCover, mayCover.at(Serving)), r.spare(fresh)
	for item := range part(r.covers(), 0, spared) {
		c.Spared = append(c.Spared, item.alloc)
	}
	c.Stopped += covers - spared
	c.Ignored += spared
	c.hold(HeldAsCover, spared)
	c.hold(HeldUntilProven, r.total(extraSlot))
	c.HasExtras = r.total(extraSlot) > 0
	c.Tentative = r.total(awaitsReplacement) > 0
	if spared > 0 || c.HasExtras {
		c.Paced, c.WatchesUnproven, c.Tentative = true, true, true
	}
}

// covers yields the replicas beyond the count that could stand in for one within it, the best first.
func (r *reconciler) covers() iter.Seq[listed] {
	return func(yield func(listed) bool) {
		for health := Serving; health > Failing; health-- {
			for item := range r.list(mayCover.at(health), mayCover.at(health)) {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// mayAwaitReplacement reports whether a stopped allocation may still be a reason to keep its index.
func mayAwaitReplacement(alloc *structs.Allocation) bool {
	return alloc.ToldToStop() && alloc.NextAllocation == "" && !stoppedForGood(alloc)
}

// Yield lists replicas beyond the count, of which atOnce may be stopped if none of those within it finds room.
func (c *Changes) Yield() (stops []Stop, atOnce int) {
	r := c.r
	underWay := r.total(unsettled) > 0 || r.totalOf(mayCover, mayCover.at(Serving)) > len(c.Spared)
	if underWay || r.held {
		return nil, 0
	}
	allocs := slices.AppendSeq(slices.Clone(c.Spared), r.allocsOf(mayYield))
	slices.SortFunc(allocs, r.leastServingFirst)
	idle := 0
	for _, alloc := range allocs {
		stops = append(stops, Stop{Alloc: alloc, Cause: structs.StopNotNeeded})
		if r.health(alloc) <= Failing {
			idle++
		}
	}
	atOnce = 1
	if r.deploymentID != "" {
		atOnce = *r.group.Update.MaxParallel
	}
	if r.fixed { // no other replica can do the work of one that waits
		return stops, atOnce
	}
	short := *r.group.Count - r.total(servingHolder)
	if mayServe := max(0, atOnce-max(0, short)); mayServe < atOnce {
		stops = stops[:min(len(stops), idle+mayServe)]
	}
	return stops, atOnce
}

// spare returns how many of covers run on, each in place of a kept index that serves less.
// The best of them is matched with the worst of those, and so on.
func (r *reconciler) spare(fresh int) (spared int) {
	atLeast := 0 // the covers with this health or a better one
	for health := Serving; health > Failing; health-- {
		atLeast += r.total(mayCover.at(health))
		worse := r.total(missing) + fresh + r.totalOf(keptHolder, keptHolder.at(health-1))
		spared = max(spared, min(atLeast, worse))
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
