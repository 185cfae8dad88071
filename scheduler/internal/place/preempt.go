package place

import (
	"cmp"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

const (
	// priorityGap is how far below a job's priority its victims' must be.
	priorityGap = 10
	// comparedEvictions is on how many nodes eviction is worked out before the cheapest is taken.
	comparedEvictions = 16
)

// MayPreempt lets the group's replicas evict others where there is no room.
func (t *Target) MayPreempt() { t.Ask.evictsUpTo = max(0, t.job.Priority-priorityGap) }

// eviction is a way to make room on a node.
type eviction struct {
	slot    int
	victims []*structs.Allocation
	// highest, serving and fresh count only the victims that are not being evicted already.
	highest, serving, fresh int
}

func (e *eviction) compare(other *eviction) int {
	return cmp.Or(cmp.Compare(e.highest, other.highest), cmp.Compare(e.serving, other.serving), cmp.Compare(e.fresh, other.fresh))
}

// preempt places a replica in the room of allocations of lower priority, if that
// removes every obstacle. It evicts nobody while room is about to be free anyway.
func (g *Group) preempt(replica *reconcile.Replica) *structs.Allocation {
	awaitsRelease := replica.Predecessor != nil && !replica.Outdated()
	if g.Ask.evictsUpTo == 0 || g.demand.impossible.reason != "" || g.session.Holders == nil || awaitsRelease {
		return nil
	}
	first, end := 0, len(g.cluster.nodes)
	if replica.NodeID != "" {
		first = g.cluster.slots[replica.NodeID]
		end = first + 1
	} else if g.evictionFails[g.demand.kind] {
		return nil
	}
	var found []*eviction
	for slot := first; slot < end && len(found) < comparedEvictions; slot++ {
		if !g.cluster.room[slot].open || g.cluster.nodes[slot].lowest > g.Ask.evictsUpTo || !g.Ask.filter.admits(g.cluster, slot) {
			continue
		}
		way, soon := g.evictionOn(slot, replica)
		if soon {
			found = nil
			g.Ask.deferred = true
			break
		}
		if way != nil {
			found = append(found, way)
		}
	}
	if len(found) == 0 {
		g.evictionFails[g.demand.kind] = replica.NodeID == ""
		return nil
	}
	best := slices.MinFunc(found, (*eviction).compare)
	if !g.fitsWithout(best.slot, replica, best.victims) { // which also chooses its ports
		return nil
	}
	var evicts []string
	for _, victim := range best.victims {
		evicts = append(evicts, victim.ID)
		g.session.evicted[victim.ID] = true
	}
	return g.commit(best.slot, replica, evicts...)
}

// evictionOn returns victims of the lowest priorities, none of which could be
// spared, or nil. soon says that stops already under way will make the room.
func (g *Group) evictionOn(slot int, replica *reconcile.Replica) (way *eviction, soon bool) {
	var leaving, victims []*structs.Allocation
	evicted, holders := g.session.isEvicted, g.session.Holders(g.cluster.nodes[slot].node.ID)
	own := func(alloc *structs.Allocation) bool {
		return alloc.JobID == g.job.ID && alloc.Namespace == g.job.Namespace
	}
	for _, alloc := range holders {
		isSuccessor := func(other *structs.Allocation) bool { return other.ID == alloc.Successor }
		switch {
		case alloc.Blocked() || alloc.Successor != "" && slices.ContainsFunc(holders, isSuccessor):
		case !alloc.Live() && (!evicted(alloc) || own(alloc)):
			leaving = append(leaving, alloc)
		case own(alloc) || !alloc.MayBeEvicted():
		case evicted(alloc):
			victims = append(victims, alloc)
		case alloc.Job.Priority > g.Ask.evictsUpTo:
		case len(alloc.Group().CSIPlugins()) > 0: // without it, no volume of the plugin could be given back
		default:
			victims = append(victims, alloc)
		}
	}
	if len(leaving) > 0 && g.fitsWithout(slot, replica, leaving) {
		return nil, true
	}
	if !g.fitsWithout(slot, replica, victims) {
		return nil, false
	}
	rank := func(alloc *structs.Allocation) int {
		if evicted(alloc) {
			return 0
		}
		return alloc.Job.Priority
	}
	health := make(map[*structs.Allocation]reconcile.Health, len(victims))
	for _, victim := range victims {
		health[victim] = g.session.Services.HealthOf(victim)
	}
	// Each is spared if it can be: the most important, then the healthiest, and then the oldest, first.
	slices.SortFunc(victims, func(a, b *structs.Allocation) int {
		return cmp.Or(
			rank(b)-rank(a), cmp.Compare(health[b], health[a]),
			cmp.Compare(a.CreateIndex, b.CreateIndex), cmp.Compare(a.ID, b.ID),
		)
	})
	way = &eviction{slot: slot}
	for i, victim := range victims {
		if !g.fitsWithout(slot, replica, slices.Concat(way.victims, victims[i+1:])) {
			way.victims, way.highest = append(way.victims, victim), max(way.highest, rank(victim))
			way.fresh += min(1, rank(victim))
			if !evicted(victim) && health[victim] > reconcile.Failing {
				way.serving++
			}
		}
	}
	return way, false
}

func (s *Session) isEvicted(alloc *structs.Allocation) bool {
	return alloc.PreemptedBy != "" || s.evicted[alloc.ID]
}

func (g *Group) fitsWithout(slot int, replica *reconcile.Replica, gone []*structs.Allocation) bool {
	account := g.session.account(slot).Clone()
	for _, alloc := range gone {
		account.Remove(ledger.ChargeOf(alloc))
	}
	return g.obstacleIn(slot, &account, inheritance(replica, g.cluster.nodes[slot].node.ID)).reason == ""
}

// EvictsUpTo returns the highest priority that a replica may preempt; 0 for none.
func (a *Ask) EvictsUpTo() int { return a.evictsUpTo }
