package state

import (
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// DrainNode begins or changes the drain of a node or, without a Drain, cancels it.
type DrainNode struct {
	Stamp  Stamp
	NodeID string
	Drain  *structs.Drain // Deadline, IgnoreSystemJobs, AccessorID and Meta
	// MarkEligible opens the node again when its drain is cancelled.
	MarkEligible bool
}

func (c *DrainNode) apply(t *tx) error {
	old := nodes.getByID(t.txn, c.NodeID)
	if old == nil {
		return errNodeNotFound
	}
	record, now := old.edit(), c.Stamp.Time
	keepEligibility(record.Node)
	switch node := record.Node; {
	case c.Drain != nil:
		drain := *c.Drain
		drain.Status = structs.DrainRunning
		drain.StartedAt, drain.UpdatedAt = now, now
		if node.Draining() {
			drain.StartedAt = node.Drain.StartedAt
		}
		node.Drain = &drain
		node.SchedulingEligibility = structs.NodeIneligible
		t.addEvent(node, "Node drain strategy set", now)
	case node.Draining():
		t.endDrain(node, structs.DrainCanceled, "Node drain disabled", now)
	}
	if c.Drain == nil && c.MarkEligible {
		record.Node.SchedulingEligibility = structs.NodeEligible
	}
	t.marks.Drains = t.index
	t.putNode(record)
	moves := evaluator{tx: t, stamp: c.Stamp}
	for _, alloc := range slices.Collect(holders(t.txn, c.NodeID)) {
		if alloc.Job.Type == structs.JobTypeService && serves(alloc) {
			moves.evaluateJobOf(alloc, structs.EvalTriggerNodeDrain)
		}
	}
	return nil
}

func (t *tx) endDrain(node *structs.Node, status, event string, now int64) {
	node.Drain = new(*node.Drain)
	node.Drain.Status, node.Drain.UpdatedAt = status, now
	t.addEvent(node, event, now)
}

// drainStep returns what a drain must stop now, and whether it is over. ordered is feature.DrainOrder.
func drainStep(txn *table.Txn, node *structs.Node, now int64, ordered bool) (stops []*structs.Allocation, over bool) {
	if ordered {
		return drainOrderOf(txn, node, now).step(node, now)
	}
	var ordinary, system []*structs.Allocation
	for alloc := range holders(txn, node.ID) {
		switch {
		case node.Status == structs.NodeStatusDown && !serves(alloc): // it cannot confirm anything
		case !runsEverywhere(alloc.Job):
			ordinary = append(ordinary, alloc)
		case !node.Drain.IgnoreSystemJobs:
			system = append(system, alloc)
		}
	}
	switch {
	case len(ordinary) == 0:
		stops = system
	case drainOverdue(node, now):
		stops = ordinary
	}
	over = len(ordinary)+len(system) == 0
	return slices.DeleteFunc(stops, func(a *structs.Allocation) bool { return !serves(a) }), over
}

// DrainDue reports whether AdvanceDrain has anything to do.
func (s *Snapshot) DrainDue(node *structs.Node, now time.Time) bool {
	if !node.Draining() {
		return false
	}
	ordered := s.Has(feature.DrainOrder)
	stops, over := drainStep(s.txn, node, now.UnixNano(), ordered)
	if !ordered && slices.ContainsFunc(stops, func(alloc *structs.Allocation) bool { return feature.AwaitsUpgrade(alloc, node) }) {
		return false // older servers cannot stop the others without it
	}
	return over && len(s.dataToLeave(node.ID)) == 0 || len(stops) > 0
}

// AdvanceDrain stops what a draining node may no longer run, or completes the drain.
type AdvanceDrain struct {
	Stamp  Stamp
	NodeID string
}

func (c *AdvanceDrain) apply(t *tx) error {
	old := nodes.getByID(t.txn, c.NodeID)
	if old == nil || !old.Node.Draining() {
		return nil
	}
	stops, over := drainStep(t.txn, old.Node, c.Stamp.Time, t.has(feature.DrainOrder))
	moves := evaluator{tx: t, stamp: c.Stamp}
	for _, alloc := range stops {
		t.stopAlloc(allocs.Get(t.txn, idKey(alloc.ID)), structs.StopMigrated, c.Stamp.Time)
		moves.evaluateJobOf(alloc, structs.EvalTriggerNodeDrain)
	}
	if over {
		record := old.edit()
		t.endDrain(record.Node, structs.DrainComplete, "Node drain complete", c.Stamp.Time)
		t.marks.Drains = t.index
		t.putNode(record)
	}
	return nil
}
