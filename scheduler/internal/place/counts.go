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

// countPresence reads only dense arrays for each node. The rules' tallies get one node's word for its class, where that is enough.
func (g *Group) countPresence(group string, changes *reconcile.Changes) {
	type sum struct{ slot, live, leaving int }
	own, c := group == g.spec.Name, g.cluster
	tally := func(of sum) {
		g.countInLimits(of.slot, own, of.live)
		if own {
			g.countSpreadOn(c.nodes[of.slot].node, of.live-of.leaving, of.leaving)
		}
	}
	hasTallies, byClass := len(g.rules.limits)+len(g.rules.spreads) > 0, []sum(nil)
	if hasTallies && !g.rules.unique {
		byClass = make([]sum, len(c.index.roots))
	}
	for on := range changes.Presence() {
		slot, known := c.slotOf(on)
		if !known {
			continue
		}
		here := sum{slot, int(on.Live), int(on.Leaving)}
		if g.isOlderVersion() {
			here.leaving = int(on.Canaries)
		}
		g.countOnHost(slot, own, here.live)
		if byClass != nil {
			class := &byClass[c.room[slot].class]
			*class = sum{slot, class.live + here.live, class.leaving + here.leaving}
		} else if hasTallies {
			tally(here)
		}
	}
	for _, class := range byClass {
		if class.live > 0 {
			tally(class)
		}
	}
}

func (c *Cluster) slotOf(on *reconcile.Presence) (slot int, known bool) {
	if on.Hint.Layout == c.layout {
		return int(on.Hint.Slot), true
	}
	slot, known = c.slots[on.NodeID]
	if known {
		on.Hint.Layout, on.Hint.Slot = c.layout, int32(slot)
	}
	return slot, known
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
	if slot, known := g.cluster.slots[alloc.NodeID]; known {
		own := alloc.TaskGroup == g.spec.Name
		g.countOnHost(slot, own, delta)
		g.countInLimits(slot, own, delta)
	}
}

func (g *Group) countOnHost(slot int, own bool, delta int) {
	work := g.session.workOn(slot)
	work.ofJob += delta
	if own {
		work.ofGroup += delta
	}
}

func (g *Group) countInLimits(slot int, own bool, delta int) {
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
		g.countSpreadOn(g.cluster.Node(alloc.NodeID), 0, delta)
	} else {
		g.countSpreadOn(g.cluster.Node(alloc.NodeID), delta, 0)
	}
}

// isOlderVersion reports whether the group is kept up in case its version is the one that remains.
// It is then the canaries that are leaving.
func (g *Group) isOlderVersion() bool { return g.job != g.session.job }

func (g *Group) countSpreadOn(node *structs.Node, staying, leaving int) {
	if node == nil {
		return
	}
	for _, spread := range g.rules.spreads {
		tally := spread.tallyOf(node)
		tally.used += staying
		tally.leaving += leaving
	}
}
