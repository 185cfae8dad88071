package place

import (
	"maps"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// Room counts the replicas, up to limit, that would fit beyond the group's count
// without evicting any, and says what stops the next. There are no reasons if it
// gave up counting. What the outdated replicas will grow by is not free.
// The session is left as it was, and the group cannot place any more.
func (g *Group) Room(limit int, outdated []reconcile.Replica) (more int, reasons []structs.RuledOut) {
	defer g.bookGrowth(outdated)()
	if g.Ask.isLocal() && !g.rules.hasDistinct() {
		return g.roomByNode(limit)
	}
	defer g.session.unplace(len(g.session.Live), maps.Clone(g.session.volumeClaimants))
	for g.left = limit; more < limit; more++ {
		replica := &reconcile.Replica{Index: *g.spec.Count + more}
		g.demand = g.demandOf(replica)
		if g.find(replica) == nil {
			return more, g.Explain(1).Reasons
		}
	}
	return more, nil
}

// roomByNode is Room for replicas that affect only their own node, so that the order of the nodes does not matter.
func (g *Group) roomByNode(limit int) (more int, reasons []structs.RuledOut) {
	s, cluster := g.session, g.cluster
	before := map[int]ledger.Account{}
	defer func() {
		for slot, account := range before {
			*s.account(slot) = account
			cluster.room[slot].measure(cluster.nodes[slot], s.account(slot))
		}
	}()
	for slot := range cluster.room {
		if room := &cluster.room[slot]; !room.open || !g.Ask.fitsIn(room) || !g.Ask.filter.admits(cluster, slot) {
			continue
		}
		before[slot] = s.account(slot).Clone()
		s.book(slot, ledger.Charge{}) // so that the account is the session's own
		for ; more < limit && g.obstacle(slot).reason == ""; more++ {
			s.book(slot, g.Ask.request.Charge(&structs.Allocation{Resources: g.Ask.granted, Ports: g.scratch}, nil))
		}
		if more == limit {
			return more, nil
		}
	}
	return more, g.Explain(1).Reasons
}

// bookGrowth books what the replicas that await their update will need beyond
// what they have, and returns a function that takes that back.
func (g *Group) bookGrowth(outdated []reconcile.Replica) (undo func()) {
	s := g.session
	each := func(do func(slot int, growth ledger.Charge)) {
		for _, replica := range outdated {
			if old := replica.Previous; !s.replaced[old] {
				do(s.cluster.slots[old.NodeID], ledger.Charge{Amounts: g.Ask.request.Amounts}.Beyond(ledger.ChargeOf(old)))
			}
		}
	}
	each(s.book)
	return func() { each(s.unbook) }
}

// unbook takes back what the session has booked.
func (s *Session) unbook(slot int, charge ledger.Charge) {
	account := s.account(slot)
	account.Remove(charge)
	s.cluster.room[slot].measure(s.cluster.nodes[slot], account)
}

// unplace takes back the placements that follow the first kept of Live. None may have a predecessor.
func (s *Session) unplace(kept int, volumeClaimants map[string][]*structs.Allocation) {
	for _, alloc := range s.Live[kept:] {
		s.unbook(s.cluster.slots[alloc.NodeID], ledger.ChargeAfter(alloc, nil))
		for address := range ipam.Claimed(alloc) {
			s.cluster.SetAddress(address.Address.Addr(), s.unclaimed[address.Address.Addr()])
		}
	}
	s.Live, s.volumeClaimants, s.volumes = s.Live[:kept], volumeClaimants, nil
}

// CheckNode returns how many replicas a node has or gets, and the first check that
// keeps the given one off it, if any does.
func (g *Group) CheckNode(nodeID string, replica *reconcile.Replica) (has int, obstacle *structs.RuledOut) {
	slot, known := g.cluster.slots[nodeID]
	if !known { // it was purged a moment ago
		return 0, new(cause{reason: structs.ReasonNodeDown}.ruledOut(1))
	}
	g.countSummary()
	if work := g.cluster.room[slot].work; work != nil {
		has = work.ofGroup
	}
	g.demand = g.demandOf(replica)
	if cause := g.causeOn(slot); cause.reason != "" {
		obstacle = new(cause.ruledOut(1))
	}
	return has, obstacle
}
