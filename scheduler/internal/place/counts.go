package place

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// Replicas are a job's allocations, as the rules that count them tell them apart. A spread is
// about those that will remain. A distinct constraint is about all that may run at one time.
type Replicas struct {
	// Live have not been told to stop.
	Live []*structs.Allocation
	// Leaving has those of Live that are about to go.
	Leaving map[*structs.Allocation]bool
	// Stopping have been told to stop, and may still run.
	Stopping []*structs.Allocation
}

type copyKey struct {
	slot  int
	group string
}

// copies are a group's like placements on one node, for all of which the first stands.
type copies struct {
	first *structs.Allocation
	count int
}

func (s *Session) countCopy(slot int, alloc *structs.Allocation) {
	key := copyKey{slot, alloc.TaskGroup}
	if known := s.copies[key]; known != nil {
		known.count++
		return
	}
	if s.copies == nil {
		s.copies = map[copyKey]*copies{}
	}
	s.copies[key] = &copies{alloc, 1}
}

// countReplicas sets up the group's tallies.
func (g *Group) countReplicas() {
	s := g.session
	for _, alloc := range s.Live {
		if !s.replaced[alloc] {
			g.count(alloc, +1)
			g.countSpread(alloc, +1)
		}
	}
	for _, like := range s.copies {
		g.count(like.first, like.count)
		g.countSpread(like.first, like.count)
	}
	if !g.rules.hasDistinct() {
		return
	}
	successors := map[string]*structs.Allocation{}
	for _, alloc := range s.Live {
		successors[alloc.WaitsFor] = alloc
	}
	for _, alloc := range s.Stopping {
		g.countStopping(alloc, successors[alloc.ID], +1)
	}
}

// count adds an allocation to, or takes it from, what distinct_hosts and distinct_property see.
func (g *Group) count(alloc *structs.Allocation, delta int) {
	slot, known := g.cluster.slots[alloc.NodeID]
	if !known {
		return
	}
	work, own := g.session.workOn(slot), alloc.TaskGroup == g.spec.Name
	work.ofJob += delta
	if own {
		work.ofGroup += delta
	}
	for _, limit := range g.rules.limits {
		if own || limit.wholeJob {
			limit.tallyOf(g.cluster.nodes[slot].node).used += delta
		}
	}
}

// countStopping is count for an allocation that is stopping. It shares one place
// in a distinct_property's value with its successor, which may be nil.
func (g *Group) countStopping(alloc, successor *structs.Allocation, delta int) {
	slot, known := g.cluster.slots[alloc.NodeID]
	if !known {
		return
	}
	own := alloc.TaskGroup == g.spec.Name
	if g.rules.distinctInJob || g.rules.distinctInGroup && own {
		g.session.workOn(slot).stopping += delta
	}
	for _, limit := range g.rules.limits {
		tally := limit.tallyOf(g.cluster.nodes[slot].node)
		shared := successor != nil && limit.tallyOf(g.nodeOf(successor)) == tally
		if (own || limit.wholeJob) && !shared {
			tally.used += delta
		}
	}
}

// discount takes from the counts the allocation that a replica will wait for. The function
// that it returns puts that back, given the replica's new allocation or nil.
func (g *Group) discount(replica *reconcile.Replica) (restore func(placed *structs.Allocation)) {
	s, old := g.session, replica.Predecessor
	switch {
	case old == nil:
	case replica.Outdated():
		g.count(old, -1)
		g.countSpread(old, -1)
		for _, ranking := range g.rankings {
			ranking.raise(g.nodeOf(old))
		}
		return func(placed *structs.Allocation) {
			if placed == nil {
				g.count(old, +1)
				g.countSpread(old, +1)
				return
			}
			s.replaced[old] = true
			s.Stopping = append(s.Stopping, old)
			g.countStopping(old, placed, +1)
		}
	case g.rules.hasDistinct() && slices.Contains(s.Stopping, old):
		g.countStopping(old, nil, -1)
		return func(placed *structs.Allocation) { g.countStopping(old, placed, +1) }
	}
	return func(*structs.Allocation) {}
}

func (g *Group) countSpread(alloc *structs.Allocation, delta int) {
	if len(g.rules.spreads) == 0 || alloc.TaskGroup != g.spec.Name {
		return
	}
	node := g.cluster.Node(alloc.NodeID)
	if node == nil {
		return
	}
	leaving := g.session.Leaving[alloc]
	if g.job != g.session.job { // an older version is kept up in case it is the one that remains
		leaving = alloc.Rollout != nil && alloc.Rollout.Canary
	}
	if !leaving {
		g.rules.countSpread(node, delta)
		return
	}
	for _, spread := range g.rules.spreads {
		spread.tallyOf(node).leaving += delta
	}
}
