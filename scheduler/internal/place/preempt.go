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
	victims []*tenant
	// highest, serving and fresh count only the victims that are not being evicted already.
	highest, serving, fresh int
	// stale is set once the session has placed something on the node.
	stale bool
}

func (e *eviction) compare(other *eviction) int {
	return cmp.Or(cmp.Compare(e.highest, other.highest), cmp.Compare(e.serving, other.serving), cmp.Compare(e.fresh, other.fresh))
}

// evictionSearch goes once through the nodes for all replicas with one kind of demand.
// Placements only add obstacles, so a node that it has passed over stays of no use.
type evictionSearch struct {
	ways      []*eviction
	next, end int // the slots that are left
}

func (s *evictionSearch) forget(slot int) {
	for _, way := range s.ways {
		way.stale = way.stale || way.slot == slot
	}
}

// preempt places a replica in the room of allocations of lower priority, if that
// removes every obstacle. It evicts nobody while room is about to be free anyway.
func (g *Group) preempt(replica *reconcile.Replica) *structs.Allocation {
	awaitsRelease := replica.Predecessor != nil && !replica.Outdated()
	if g.Ask.evictsUpTo == 0 || g.demand.impossible.reason != "" || g.session.Holders == nil || awaitsRelease {
		return nil
	}
	search := g.searchFor(replica)
	if soon := g.advance(search, replica); soon {
		*search = evictionSearch{}
		g.Ask.deferred = true
	}
	if len(search.ways) == 0 {
		return nil
	}
	best := slices.MinFunc(search.ways, (*eviction).compare)
	if account := g.accountWithout(best.slot, best.victims); !g.fits(best.slot, replica, &account) { // which also chooses its ports
		return nil
	}
	var evicts []string
	for _, victim := range best.victims {
		evicts = append(evicts, victim.ID)
		g.session.evicted[victim.ID] = true
		victim.rank = 0
	}
	g.session.tenants[best.slot].sort()
	alloc := g.commit(best.slot, replica, evicts...)
	if replica.Predecessor != nil {
		delete(g.evictions, g.demand.kind) // it was for this replica alone
	}
	return alloc
}

func (g *Group) searchFor(replica *reconcile.Replica) *evictionSearch {
	if replica.NodeID != "" {
		slot := g.cluster.slots[replica.NodeID]
		return &evictionSearch{next: slot, end: slot + 1}
	}
	// A replica that inherits needs less on one node. It starts afresh unless eviction has proved futile.
	search := g.evictions[g.demand.kind]
	if search == nil || replica.Predecessor != nil && len(search.ways) > 0 {
		search = &evictionSearch{}
		if replica.Predecessor != nil || g.mayEvictAnywhere() {
			search.end = len(g.cluster.nodes)
		}
		g.evictions[g.demand.kind] = search
	}
	return search
}

// mayEvictAnywhere tells from the nodes' totals, without reading their allocations, whether a search has a chance.
func (g *Group) mayEvictAnywhere() bool {
	for slot := range g.cluster.room {
		if g.cluster.room[slot].open && g.cluster.mayEvictEnough(g.Ask, slot) && g.Ask.filter.admits(g.cluster, slot) {
			return true
		}
	}
	g.cluster.effort += len(g.cluster.room) / roomsPerEffort
	return false
}

// advance brings a search's ways up to date, and adds to them until there are enough to compare.
// soon says that stops already under way will make the room.
func (g *Group) advance(search *evictionSearch, replica *reconcile.Replica) (soon bool) {
	known := search.ways
	search.ways = known[:0]
	try := func(slot int) {
		way, freed := g.evictionOn(slot, replica)
		soon = soon || freed
		if way != nil {
			search.ways = append(search.ways, way)
		}
	}
	independent := g.Ask.isLocal() && len(g.rules.limits) == 0 // of what is placed on other nodes
	for _, way := range known {
		if independent && !way.stale {
			search.ways = append(search.ways, way)
		} else {
			try(way.slot)
		}
	}
	for ; search.next < search.end && len(search.ways) < comparedEvictions && !soon; search.next++ {
		room := &g.cluster.room[search.next]
		if room.open && room.lowest <= g.Ask.evictsUpTo && g.Ask.filter.admits(g.cluster, search.next) && !g.isFutile(search.next, replica) {
			try(search.next)
		}
	}
	return soon
}

// isFutile reports whether a node would have an obstacle even if it were empty.
// A replica with volumes may need less beside those that share them.
func (g *Group) isFutile(slot int, replica *reconcile.Replica) bool {
	return len(g.Ask.volumes) == 0 && !g.fits(slot, replica, &ledger.Account{})
}

// evictionOn returns victims of the lowest priorities, none of which could be spared, or nil.
func (g *Group) evictionOn(slot int, replica *reconcile.Replica) (way *eviction, soon bool) {
	tenants := g.tenantsOf(slot)
	if len(tenants.leaving) > 0 {
		if account := g.accountWithout(slot, tenants.leaving); g.fits(slot, replica, &account) {
			return nil, true
		}
	}
	account := g.accountWithout(slot, tenants.evictable)
	if !g.fits(slot, replica, &account) {
		return nil, false
	}
	way = &eviction{slot: slot}
	for _, victim := range tenants.evictable {
		account.Add(victim.charge)
		if g.fits(slot, replica, &account) {
			continue // it is spared
		}
		account.Remove(victim.charge)
		way.victims = append(way.victims, victim)
		way.highest = max(way.highest, victim.rank)
		way.fresh += min(1, victim.rank)
		if victim.rank > 0 && victim.health > reconcile.Failing {
			way.serving++
		}
	}
	return way, false
}

func (g *Group) accountWithout(slot int, gone []*tenant) ledger.Account {
	account := g.session.account(slot).Clone()
	for _, tenant := range gone {
		account.Remove(tenant.charge)
	}
	return account
}

func (g *Group) fits(slot int, replica *reconcile.Replica, account *ledger.Account) bool {
	return g.obstacleIn(slot, account, inheritance(replica, g.cluster.nodes[slot].node.ID)).reason == ""
}

// EvictsUpTo returns the highest priority that a replica may preempt; 0 for none.
func (a *Ask) EvictsUpTo() int { return a.evictsUpTo }
