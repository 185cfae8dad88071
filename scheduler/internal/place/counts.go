package place

import (
	"iter"
	"maps"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// Replicas are a job's allocations, as the rules that count them tell them apart. A spread is
// about those that will remain. A distinct constraint is about all that may run at one time.
type Replicas struct {
	// Groups has, by name, those that the job's summary counts.
	Groups map[string]*reconcile.Changes
	// Live are the others that have not been told to stop.
	Live []*structs.Allocation
	// Leaving has those of Live, and of the replaced, that are about to go.
	Leaving map[*structs.Allocation]bool
	// Stops, if set, yields those that the plan stops, and that may still run.
	Stops iter.Seq[*structs.Allocation]

	// stopping have been told to stop, and may still run. It is complete only once successors is set.
	stopping   []*structs.Allocation
	successors map[string]*structs.Allocation // those of Groups, by the ID of their predecessor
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
	s.copies[key] = &copies{new(*alloc), 1}
}

// countReplicas sets up the group's tallies.
func (g *Group) countReplicas() {
	s := g.session
	if g.rules.hasDistinct() || len(g.rules.spreads) > 0 {
		g.countSummary()
	}
	add := func(alloc *structs.Allocation, delta int) {
		if alloc.TaskGroup == g.spec.Name || g.rules.countsWholeJob() {
			g.count(alloc, delta)
			g.countSpread(alloc, delta)
		}
	}
	for _, alloc := range s.Live {
		add(alloc, +1)
	}
	for alloc := range s.replaced {
		add(alloc, -1)
	}
	for _, like := range s.copies {
		add(like.first, like.count)
	}
	if !g.rules.hasDistinct() {
		return
	}
	s.findStopping()
	successors := maps.Clone(s.successors)
	for _, alloc := range s.Live {
		successors[alloc.WaitsFor] = alloc
	}
	for _, alloc := range s.stopping {
		g.countStopping(alloc, successors[alloc.ID], +1)
	}
}

// countSummary adds the replicas that the job's summary counts, unless it has done so. Where no rule counts
// them, only the ranking of a service's nodes does, and a replica that stays on its node is spared that.
func (g *Group) countSummary() {
	if g.summaryCounted {
		return
	}
	g.summaryCounted = true
	if g.rules.countsWholeJob() {
		for name, changes := range g.session.Groups {
			g.countPresence(name, changes)
		}
	} else if changes := g.session.Groups[g.spec.Name]; changes != nil {
		g.countPresence(g.spec.Name, changes)
	}
}

func (g *Group) countPresence(group string, changes *reconcile.Changes) {
	own := group == g.spec.Name
	for nodeID, on := range changes.Presence() {
		g.countOn(nodeID, own, int(on.Live))
		if !own {
			continue
		}
		leaving := on.Leaving
		if g.isOlderVersion() {
			leaving = on.Canaries
		}
		g.countSpreadOn(nodeID, int(on.Live-leaving), int(leaving))
	}
}

// findStopping is called only for a distinct constraint, since nothing else counts what is stopping.
func (s *Session) findStopping() {
	if s.successors != nil {
		return
	}
	s.successors = map[string]*structs.Allocation{}
	for _, changes := range s.Groups {
		s.stopping = slices.AppendSeq(s.stopping, changes.Stopping())
		for alloc := range changes.Successors() {
			s.successors[alloc.WaitsFor] = alloc
		}
	}
	if s.Stops != nil {
		s.stopping = slices.AppendSeq(s.stopping, s.Stops)
	}
}

// count adds an allocation to, or takes it from, what distinct_hosts and distinct_property see.
func (g *Group) count(alloc *structs.Allocation, delta int) {
	g.countOn(alloc.NodeID, alloc.TaskGroup == g.spec.Name, delta)
}

func (g *Group) countOn(nodeID string, own bool, delta int) {
	slot, known := g.cluster.slots[nodeID]
	if !known {
		return
	}
	work := g.session.workOn(slot)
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
		if replica.Leaving {
			s.Leaving[old] = true
		}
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
			s.stopping = append(s.stopping, old)
			g.countStopping(old, placed, +1)
		}
	case g.rules.hasDistinct() && slices.Contains(s.stopping, old):
		g.countStopping(old, nil, -1)
		return func(placed *structs.Allocation) { g.countStopping(old, placed, +1) }
	}
	return func(*structs.Allocation) {}
}

func (g *Group) countSpread(alloc *structs.Allocation, delta int) {
	if len(g.rules.spreads) == 0 || alloc.TaskGroup != g.spec.Name {
		return
	}
	leaving := g.session.Leaving[alloc]
	if g.isOlderVersion() {
		leaving = alloc.Rollout != nil && alloc.Rollout.Canary
	}
	if leaving {
		g.countSpreadOn(alloc.NodeID, 0, delta)
	} else {
		g.countSpreadOn(alloc.NodeID, delta, 0)
	}
}

// isOlderVersion reports whether the group is kept up in case its version is the one that remains.
// It is then the canaries that are leaving.
func (g *Group) isOlderVersion() bool { return g.job != g.session.job }

func (g *Group) countSpreadOn(nodeID string, staying, leaving int) {
	if len(g.rules.spreads) == 0 {
		return
	}
	node := g.cluster.Node(nodeID)
	if node == nil {
		return
	}
	for _, spread := range g.rules.spreads {
		tally := spread.tallyOf(node)
		tally.used += staying
		tally.leaving += leaving
	}
}
