package reconcile

import (
	"cmp"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// role is what the choice among too many indexes has made of one.
type role uint8

const (
	ordinary role = iota
	// extra exceeds the count. It stays, at its own version, until the job's version has proved itself.
	extra
	dropped
)

// roster has what that choice needs to know of each index. It is dense, so that choosing reads no slot and no allocation.
type roster struct {
	entries []rosterEntry // by index
	// tiers has the occupants of each merit. The first stands for the indexes that are not in use.
	tiers       []tier
	nodeIDs     []string
	nodeNumbers map[string]int32
}

type rosterEntry struct {
	tier, node int32
	role       role
}

type tier struct {
	merit
	job   *structs.Job
	count int // that version's
	size  int
	// rank is the tier's place in the order that is being applied. Tiers that it cannot tell apart share one.
	rank int
}

func newRoster(indexes int) *roster {
	return &roster{entries: make([]rosterEntry, indexes), tiers: make([]tier, 1), nodeNumbers: map[string]int32{}}
}

// isUsable is false for a nil roster, and for one that has mostly nodes that its replicas have left.
func (x *roster) isUsable() bool { return x != nil && len(x.nodeIDs) <= 2*len(x.entries) }

// enter replaces an index's occupant.
func (x *roster) enter(index int, o occupant) {
	if lacking := index + 1 - len(x.entries); lacking > 0 {
		x.entries = append(x.entries, make([]rosterEntry, lacking)...)
	}
	entry := &x.entries[index]
	if entry.tier > 0 {
		x.tiers[entry.tier].size--
	}
	if o.alloc == nil {
		*entry = rosterEntry{}
		return
	}
	entry.tier, entry.node = x.tierOf(o), x.numberOf(o.alloc.NodeID)
	x.tiers[entry.tier].size++
}

func (x *roster) tierOf(o occupant) int32 {
	for i := 1; i < len(x.tiers); i++ {
		if x.tiers[i].merit == o.merit {
			return int32(i)
		}
	}
	x.tiers = append(x.tiers, tier{merit: o.merit, job: o.alloc.Job, count: *o.alloc.Group().Count})
	return int32(len(x.tiers) - 1)
}

func (x *roster) numberOf(nodeID string) int32 {
	number, known := x.nodeNumbers[nodeID]
	if !known {
		number = int32(len(x.nodeIDs))
		x.nodeNumbers[nodeID] = number
		x.nodeIDs = append(x.nodeIDs, nodeID)
	}
	return number
}

// roleAt may be called on a nil roster.
func (x *roster) roleAt(index int) role {
	if x == nil || index >= len(x.entries) {
		return ordinary
	}
	return x.entries[index].role
}

func (r *reconciler) roleOf(s *slot) role {
	if s.canary {
		return ordinary
	}
	return r.roster.roleAt(int(s.position))
}

// cutoff is where the first so many occupants end, in some order of their tiers.
type cutoff struct {
	rank  int // of the first that is not among them
	first *tier
	// within is how many of that rank are among them, and beyond how many are not.
	within, beyond int
}

// cutAfter ranks the tiers, and cuts after the first count of their occupants. sizes has how many of each
// tier take part, which in all must be more than count.
func (x *roster) cutAfter(count int, sizes []int, compare func(a, b merit) int) cutoff {
	var order []int
	for i := 1; i < len(x.tiers); i++ {
		order = append(order, i)
	}
	slices.SortFunc(order, func(a, b int) int { return compare(x.tiers[a].merit, x.tiers[b].merit) })
	ofRank := make([]cutoff, 0, len(order))
	for _, i := range order {
		t := &x.tiers[i]
		if len(ofRank) == 0 || compare(ofRank[len(ofRank)-1].first.merit, t.merit) != 0 {
			ofRank = append(ofRank, cutoff{rank: len(ofRank), first: t})
		}
		t.rank = len(ofRank) - 1
		ofRank[t.rank].beyond += sizes[i]
	}
	rank := 0
	for ; ofRank[rank].beyond <= count; rank++ {
		count -= ofRank[rank].beyond
	}
	cut := ofRank[rank]
	cut.within = count
	cut.beyond -= count
	return cut
}

// assignEach gives a role to each index that is in use, in their order.
func (r *reconciler) assignEach(choose func(index int, of *tier) role) {
	x := r.roster
	for index := range x.entries {
		entry := &x.entries[index]
		if entry.tier == 0 {
			continue
		}
		if to := choose(index, &x.tiers[entry.tier]); to != entry.role {
			entry.role = to
			r.dirty = append(r.dirty, r.slots[index]) // markDirty would read the slot, only to spare it a second decision
		}
	}
}

// assignRoles chooses among more indexes than the group may have.
func (r *reconciler) assignRoles(count int) {
	x, keep := r.roster, count
	if r.choice.deferred {
		keep = max(count, r.formerCount())
	}
	if r.fixed {
		r.assignEach(func(index int, _ *tier) role {
			if count <= index && index < keep {
				return extra
			}
			return ordinary
		})
		return
	}
	kept := make([]int, len(x.tiers))
	for i := range kept {
		kept[i] = x.tiers[i].size
	}
	var drops []bool // by index
	if r.total(inUse) > keep {
		drops = r.worst(keep, kept)
	}
	cut := cutoff{rank: len(x.tiers)}
	if keep > count {
		cut = x.cutAfter(count, kept, func(a, b merit) int {
			if order := r.nearerToVersion(a, b); order != 0 || drops == nil {
				return order
			}
			return a.compare(b)
		})
	}
	r.assignEach(func(index int, of *tier) role {
		switch {
		case drops != nil && drops[index]:
			return dropped
		case of.rank < cut.rank:
			return ordinary
		case of.rank == cut.rank && cut.within > 0:
			cut.within--
			return ordinary
		}
		return extra
	})
}

// Candidates are replicas of equal merit, of which some must go.
type Candidates struct {
	NodeIDs []string
	On      []int32 // the node of each, by its place in NodeIDs. They are in order of index
	Staying []int   // how many of the group's other replicas each node has
}

// worst sets the indexes that go if only keep may stay, and takes them from the sizes of their tiers.
// Among equals, the group's spreads and affinities decide, and then the lower index stays.
func (r *reconciler) worst(keep int, sizes []int) (drops []bool) {
	x := r.roster
	cut := x.cutAfter(keep, sizes, merit.compare)
	candidates := Candidates{x.nodeIDs, make([]int32, 0, cut.within+cut.beyond), make([]int, len(x.nodeIDs))}
	for _, entry := range x.entries {
		switch rank := x.tiers[entry.tier].rank; {
		case entry.tier == 0:
		case rank < cut.rank:
			candidates.Staying[entry.node]++
		case rank == cut.rank:
			candidates.On = append(candidates.On, entry.node)
		}
	}
	var unwanted []bool
	if cut.within > 0 && cut.first.health >= Pending { // or it does not matter where they are
		unwanted = r.nodes().LeastPreferred(candidates, cut.beyond)
	}
	drops = make([]bool, len(x.entries))
	nth := 0
	for index, entry := range x.entries {
		rank := x.tiers[entry.tier].rank
		if entry.tier == 0 || rank < cut.rank {
			continue
		}
		goes := true
		if rank == cut.rank {
			goes = unwanted == nil && nth >= cut.within || unwanted != nil && unwanted[nth]
			nth++
		}
		if goes {
			drops[index] = true
			sizes[entry.tier]--
		}
	}
	return drops
}

// nearerToVersion puts first the occupants that the job's version takes while there are
// extra ones: those that it has already, and then those that are the least loss.
func (r *reconciler) nearerToVersion(a, b merit) int {
	version := r.job.JobModifyIndex
	order := cmp.Or(falseFirst(a.version != version, b.version != version), falseFirst(a.outdated, b.outdated))
	if order == 0 && a.outdated {
		return cmp.Compare(a.health, b.health)
	}
	return order
}

// formerCount returns the count that the group's replicas last went by.
func (r *reconciler) formerCount() (count int) {
	for _, t := range r.roster.tiers[1:] {
		// A replica that is down may have been dropped by a version that the others have since taken on.
		counts := t.health > Ended || t.version >= r.choice.oldestRunning
		if t.size > 0 && counts && t.job.CreateIndex == r.job.CreateIndex {
			count = max(count, t.count)
		}
	}
	return count
}
