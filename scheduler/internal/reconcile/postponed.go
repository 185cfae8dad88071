package reconcile

import (
	"cmp"
	"math"
	"time"

	"github.com/tidwall/btree"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Postponement is an allocation on which a decision is not due yet.
type Postponement struct {
	Alloc *structs.Allocation
	Until time.Time
}

// Followups reports whether a delayed evaluation exists, and serves for a time. If it serves for two, it does for those between.
type Followups func(evalID string, until time.Time) bool

// postponements are a group's, by the evaluation that their allocation names and then by time.
// Many share an evaluation, so a pass reads only the first and the last of each.
type postponements struct {
	tree   *btree.BTreeG[postponedIn] // nil while there have been none
	bySlot map[*slot][]postponedIn
}

type postponedIn struct {
	Postponement
	evalID string
	until  int64
	slot   *slot
}

func (a postponedIn) before(b postponedIn) bool {
	if order := cmp.Or(cmp.Compare(a.evalID, b.evalID), cmp.Compare(a.until, b.until)); order != 0 {
		return order < 0
	}
	return a.Alloc.ID < b.Alloc.ID
}

func (p *postponements) add(s *slot, postponement Postponement) {
	if p.tree == nil {
		p.tree = btree.NewBTreeGOptions(postponedIn.before, btree.Options{NoLocks: true})
		p.bySlot = map[*slot][]postponedIn{}
	}
	item := postponedIn{postponement, postponement.Alloc.FollowupEvalID, postponement.Until.UnixNano(), s}
	p.tree.Set(item)
	p.bySlot[s] = append(p.bySlot[s], item)
}

func (p *postponements) remove(s *slot) {
	for _, item := range p.bySlot[s] {
		p.tree.Delete(item)
	}
	delete(p.bySlot, s)
}

// eachEval calls do with the first and the last postponement of each evaluation.
func (p *postponements) eachEval(do func(first, last postponedIn)) {
	if p.tree == nil {
		return
	}
	first, found := p.tree.Min()
	for found {
		end := postponedIn{evalID: first.evalID, until: math.MaxInt64}
		p.tree.Descend(end, func(last postponedIn) bool {
			do(first, last)
			return false
		})
		found = false
		p.tree.Ascend(end, func(next postponedIn) bool {
			first, found = next, true
			return false
		})
	}
}

// from calls do for a postponement and the later ones of its evaluation, until it returns false.
func (p *postponements) from(first postponedIn, do func(postponedIn) bool) {
	p.tree.Ascend(first, func(item postponedIn) bool { return item.evalID == first.evalID && do(item) })
}

// wakeDue has the slots decided again whose time has come. It finds no more than the pass can decide, and one.
func (r *reconciler) wakeDue() {
	r.postponements.eachEval(func(first, _ postponedIn) {
		r.postponements.from(first, func(item postponedIn) bool {
			due := !item.Until.After(r.now) && len(r.dirty) <= max(r.context.Effort, 0)
			if due {
				r.markDirty(item.slot)
			}
			return due
		})
	})
}

// Postponements returns up to limit of those that no evaluation serves, and one for each evaluation
// that serves any. more is set if it has left out some of the former.
func (c *Changes) Postponements(serves Followups, limit int) (list []Postponement, more bool) {
	all := &c.r.postponements
	all.eachEval(func(first, last postponedIn) {
		if serves(first.evalID, first.Until) && serves(last.evalID, last.Until) {
			list = append(list, first.Postponement)
			return
		}
		needed := false
		all.from(first, func(item postponedIn) bool {
			switch {
			case serves(item.evalID, item.Until):
				if !needed {
					list = append(list, item.Postponement)
				}
				needed = true
			case limit > 0:
				list = append(list, item.Postponement)
				limit--
			default:
				more = true
			}
			return !more
		})
	})
	return list, more
}
