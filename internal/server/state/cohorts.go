package state

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/pqueue"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore cohort cohortKey rawID

// cohorts give the allocations' order of creation for one row a plan, where an index would take one for each allocation.
var cohorts = declare(&Table[cohort]{
	name:     "cohorts",
	identify: func(c *cohort) (string, string) { return c.job.Namespace, c.job.ID },
	indexes: table.Indexes[cohort]{
		byID: func(c *cohort) []byte { return c.key() },
		byCreation: func(c *cohort) []byte {
			return append(creationKey(nameKey(c.job.Namespace), c.index, ""), c.ids[0][:]...)
		},
	},
})

// cohort is the allocations of one job that one entry created. Snapshots leave it out and recount.
type cohort struct {
	cohortKey
	ids []rawID // sorted, and never empty
}

type cohortKey struct {
	job   JobKey
	index uint64
}

func (k cohortKey) key() []byte { return binary.BigEndian.AppendUint64(k.job.key(), k.index) }

type rawID [16]byte

func parseID(id string) (raw rawID) {
	uuid.AppendPrefix(raw[:0], id)
	return raw
}

func compareIDs(a, b rawID) int { return bytes.Compare(a[:], b[:]) }

// groupByCohort returns the sorted IDs of some allocations, under their cohorts.
func groupByCohort(list iter.Seq[*structs.Allocation]) map[cohortKey][]rawID {
	groups := map[cohortKey][]rawID{}
	var key cohortKey
	var ids []rawID // those of key, since neighbours mostly share one
	for alloc := range list {
		if own := (cohortKey{AllocJob(alloc), alloc.CreateIndex}); own != key {
			groups[key] = ids
			key, ids = own, groups[own]
		}
		ids = append(ids, parseID(alloc.ID))
	}
	groups[key] = ids
	for key, ids := range groups {
		slices.SortFunc(ids, compareIDs)
		if len(ids) == 0 {
			delete(groups, key)
		}
	}
	return groups
}

// joinCohorts follows the storing of new allocations.
func joinCohorts(txn *table.Txn, added iter.Seq[*structs.Allocation]) {
	for key, ids := range groupByCohort(added) {
		if old := cohorts.Get(txn, key.key()); old != nil {
			ids = append(ids, old.ids...)
			slices.SortFunc(ids, compareIDs)
		}
		cohorts.Insert(txn, &cohort{key, ids})
	}
}

// leaveCohorts follows the deletion of allocations.
func leaveCohorts(txn *table.Txn, deleted iter.Seq[*structs.Allocation]) {
	for key, ids := range groupByCohort(deleted) {
		old := cohorts.Get(txn, key.key())
		left := slices.DeleteFunc(slices.Clone(old.ids), func(id rawID) bool {
			_, found := slices.BinarySearchFunc(ids, id, compareIDs)
			return found
		})
		if len(left) == 0 {
			cohorts.Remove(txn, old)
		} else {
			cohorts.Insert(txn, &cohort{key, left})
		}
	}
}

// AllocsByCreation pages through allocations, oldest first and then by ID.
func (s *Snapshot) AllocsByCreation(scope Scope) Pager[*structs.Allocation] {
	return func(c Cursor) iter.Seq[*structs.Allocation] {
		return s.membersOf(cohorts.ByCreation(s, scope)(Cursor{Position{Index: c.From.Index}, c.Reverse}), c)
	}
}

// JobAllocsByCreation pages through what JobAllocs yields, oldest first and then by ID.
func (s *Snapshot) JobAllocsByCreation(key JobKey) Pager[*structs.Allocation] {
	return func(c Cursor) iter.Seq[*structs.Allocation] {
		var from []byte
		if !c.atStart() {
			from = cohortKey{key, c.From.Index}.key()
		}
		return s.membersOf(cohorts.seek(s.txn, byID, key.key(), from, c.Reverse), c)
	}
}

// membersOf yields the allocations of cohorts that come by their index, and merges those that share one.
func (s *Snapshot) membersOf(all iter.Seq[*cohort], c Cursor) iter.Seq[*structs.Allocation] {
	return func(yield func(*structs.Allocation) bool) {
		var together [][]rawID
		var index uint64
		flush := func() bool {
			for id := range mergeIDs(together, c.Reverse) {
				if !yield(allocs.Get(s.txn, id[:])) {
					return false
				}
			}
			together = together[:0]
			return true
		}
		for next := range all {
			if next.index != index && !flush() {
				return
			}
			index = next.index
			if ids := next.from(c); len(ids) > 0 {
				together = append(together, ids)
			}
		}
		flush()
	}
}

// from returns the IDs that the cursor has not passed.
func (c *cohort) from(cursor Cursor) []rawID {
	if c.index != cursor.From.Index || !uuid.Valid(cursor.From.ID) {
		return c.ids
	}
	i, found := slices.BinarySearchFunc(c.ids, parseID(cursor.From.ID), compareIDs)
	switch {
	case !cursor.Reverse:
		return c.ids[i:]
	case found:
		return c.ids[:i+1]
	}
	return c.ids[:i]
}

// mergeIDs yields the IDs of sorted lists, none of which is empty. It takes the outer slice over.
func mergeIDs(lists [][]rawID, reverse bool) iter.Seq[*rawID] {
	split := func(ids []rawID) (next *rawID, rest []rawID) {
		if reverse {
			return &ids[len(ids)-1], ids[:len(ids)-1]
		}
		return &ids[0], ids[1:]
	}
	before := func(a, b []rawID) bool {
		nextOfA, _ := split(a)
		nextOfB, _ := split(b)
		return (compareIDs(*nextOfA, *nextOfB) < 0) != reverse
	}
	return func(yield func(*rawID) bool) {
		for queue := pqueue.New(before, lists); queue.Len() > 0; {
			next, rest := split(queue.Peek())
			if !yield(next) {
				return
			}
			if len(rest) == 0 {
				queue.Pop()
			} else {
				queue.ReplaceFirst(rest)
			}
		}
	}
}
