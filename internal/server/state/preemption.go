package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Preemption returns which jobs may preempt, and when that was last set.
func (s *Snapshot) Preemption() (structs.Preemption, uint64) {
	if s.marks.Preemption == nil {
		return structs.Preemption{System: true}, 1
	}
	return *s.marks.Preemption, s.marks.PreemptionIndex
}

// SetPreemption says which jobs may preempt.
type SetPreemption struct {
	Preemption  structs.Preemption
	ExpectIndex *uint64
	// Oversubscription, the rest of the scheduler's configuration, stays as it is if this is nil.
	Oversubscription *bool `msg:",omitempty" level:"2"`
}

func (c *SetPreemption) apply(t *tx) error {
	if c.ExpectIndex != nil && *c.ExpectIndex != max(1, t.marks.PreemptionIndex) {
		return errkind.New(errkind.Conflict, "the scheduler's configuration has changed since index %d", *c.ExpectIndex)
	}
	t.marks.Preemption = &c.Preemption
	t.marks.PreemptionIndex = t.index
	t.changes.Rules = true
	t.marks.Oversubscription = cmp.Or(c.Oversubscription, t.marks.Oversubscription)
	return nil
}

// bookInPlaceOf books a charge that fits once the victims are gone. They stay in the
// account until then, so nothing else is placed in their room.
func (c *planCheck) bookInPlaceOf(victims []string, target *tentative, alloc *structs.Allocation, charge ledger.Charge) error {
	without := tentative{target.node, target.account.Clone()}
	for _, victim := range allocs.getAll(c.tx.txn, victims) {
		switch {
		case victim.Released:
			continue
		case victim.NodeID != alloc.NodeID || AllocJob(victim) == c.plan.Job || !victim.MayBeEvicted():
			return fmt.Errorf("allocation %s cannot be preempted", victim.ID)
		}
		without.account.Remove(ledger.ChargeOf(victim))
		alloc.Evicts = append(alloc.Evicts, victim.ID)
	}
	if err := c.book(&without, alloc, charge); err != nil {
		return err
	}
	target.account.Add(charge)
	return nil
}

// isEvicted counts the victims of the plan's placements so far, too.
func (c *planCheck) isEvicted(victim *structs.Allocation) bool {
	evicts := func(a *structs.Allocation) bool { return slices.Contains(a.Evicts, victim.ID) }
	return victim.PreemptedBy != "" || slices.ContainsFunc(c.placed, evicts)
}

// becomesEvictable reports whether a change may let a waiting job preempt an allocation.
func becomesEvictable(old, alloc *structs.Allocation) bool {
	return old.Blocked() && !alloc.Blocked() || old.Successor != "" && alloc.Successor == "" || alloc.Job.Priority != old.Job.Priority
}

// evict stops the victims of a new allocation, and has them replaced.
func (t *tx) evict(preemptor *structs.Allocation, now int64) {
	replacements := evaluator{tx: t, stamp: Stamp{now, preemptor.ID}}
	for _, id := range preemptor.Evicts {
		if victim := allocs.Get(t.txn, idKey(id)); victim.PreemptedBy == "" {
			t.preempt(victim, preemptor, now)
			replacements.evaluateJobOf(victim, structs.EvalTriggerPreemption)
		}
	}
}
