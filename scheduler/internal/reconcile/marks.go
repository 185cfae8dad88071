package reconcile

import (
	"iter"

	"github.com/tidwall/btree"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// A mark is one fact that the decision on a slot comes to. A group keeps the total of each, so a
// rule about the whole group reads no slot. The marks below firstCounter also put the slot on a list.
type mark uint8

const healthCount = mark(Serving) + 1

const (
	toWithdraw mark = iota
	toStop
	toUpdateInPlace
	// The next four want a replica, and get the room in this order.
	toInherit
	toReplace
	toAddCanary
	toAdd
	// volatile is for a decision that rests on other jobs, and is made again in each pass.
	volatile
	stopping // an allocation that is told to stop, and may still run
	waiting  // a live allocation with a predecessor
	mayYield // a holder beyond the count
	// The next three are each followed by a mark for each further degree of health.
	outdated
	migrating = outdated + healthCount
	mayCover  = migrating + healthCount // beyond the count, and serving

	firstCounter = mayCover + healthCount
)

const (
	ignored = firstCounter + iota
	notDue  // an allocation is postponed
	occupied
	// Of the slots without a holder, missing ones had one, and fresh ones are to be filled now.
	missing
	fresh
	canaryWanted
	paced
	watchesUnproven
	// These are the parts of the two allowances that are taken.
	updateUnderWay
	unavailableForUpdate
	migrationUnderWay
	unavailableForMigration
	// unsettled is for what will settle without a replica's yielding: a holder's health, or a release.
	unsettled
	servingHolder
	awaitsReplacement // beyond the count, stopped, and perhaps still a reason to keep its index
	inUse             // the slot has an occupant
	inUseAboveCount
	occupantWanted
	occupantToReplace
	occupantProves // the job's version, or that the count fell by itself
	extraSlot
	droppedSlot
	keptHolder // followed by a mark for each further degree of health
	firstHold  = keptHolder + healthCount

	markCount = int(firstHold) + len(holdCauses)
)

func (m mark) at(health Health) mark { return m + mark(health) }

// listed is an item of a group's lists. They share one tree, in which each is in the order of its slots.
type listed struct {
	mark  mark
	lost  bool
	cause structs.StopCause
	order int32 // the slot's
	nth   int32 // its place among the slot's marks
	slot  *slot
	alloc *structs.Allocation // nil for the marks that are about the slot
}

func (a listed) before(b listed) bool {
	switch {
	case a.mark != b.mark:
		return a.mark < b.mark
	case a.order != b.order:
		return a.order < b.order
	case a.slot != b.slot: // by ID, since the view's order of nodes differs between leaders
		return a.slot.nodeID < b.slot.nodeID
	}
	return a.nth < b.nth
}

// record puts a decision in the place of the slot's last.
func (g *groupSummary) record(s *slot, d *decision) {
	g.forget(s)
	s.epoch = g.epoch
	for nth, item := range d.marks {
		s.marks = append(s.marks, item.mark)
		g.totals[item.mark]++
		if item.mark >= firstCounter {
			continue
		}
		if g.lists == nil {
			g.lists = btree.NewBTreeGOptions(listed.before, btree.Options{NoLocks: true})
		}
		item.order, item.nth, item.slot = s.order(), int32(nth), s
		g.lists.Load(item)
	}
	for _, postponement := range d.postpone {
		g.postponements.add(s, postponement)
	}
	for _, live := range d.live {
		s.live = append(s.live, g.presence.add(live))
	}
}

// forget takes a slot's last decision out of the totals and lists, unless a new epoch has done so.
func (g *groupSummary) forget(s *slot) {
	marks, live := s.marks, s.live
	s.marks, s.live = marks[:0], live[:0]
	if s.epoch != g.epoch {
		return
	}
	for nth, m := range marks {
		g.totals[m]--
		if m < firstCounter {
			g.lists.Delete(listed{mark: m, order: s.order(), nth: int32(nth), slot: s})
		}
	}
	g.postponements.remove(s)
	for _, part := range live {
		g.presence.remove(part)
	}
}

func (g *groupSummary) total(m mark) int { return int(g.totals[m]) }

// totalOf adds up the marks from first to last.
func (g *groupSummary) totalOf(first, last mark) (sum int) {
	for _, count := range g.totals[first : last+1] {
		sum += int(count)
	}
	return sum
}

// list yields the items of the lists from first to last. No slot may be recorded meanwhile.
func (g *groupSummary) list(first, last mark) iter.Seq[listed] {
	return g.listFrom(listed{mark: first, order: firstOrder}, last)
}

func (g *groupSummary) listFrom(start listed, last mark) iter.Seq[listed] {
	return func(yield func(listed) bool) {
		if g.totalOf(start.mark, last) > 0 {
			g.lists.Ascend(start, func(item listed) bool { return item.mark <= last && yield(item) })
		}
	}
}

// part yields the items of a sequence from position from up to, but without, to.
func part[T any](items iter.Seq[T], from, to int) iter.Seq[T] {
	return func(yield func(T) bool) {
		if from >= to {
			return
		}
		position := 0
		for item := range items {
			position++
			if position > from && !yield(item) || position == to {
				return
			}
		}
	}
}
