package state

import (
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// DrainSelf drains a node whose agent is about to stop. A drain that is under way goes on, with the earlier deadline.
type DrainSelf struct {
	Stamp            Stamp
	NodeID           string
	Deadline         int64
	IgnoreSystemJobs bool
}

func (c *DrainSelf) apply(t *tx) error {
	record := nodes.getByID(t.txn, c.NodeID)
	if record == nil {
		return errNodeNotFound
	}
	node := record.Node
	drain := &structs.Drain{
		Deadline: c.Deadline, IgnoreSystemJobs: c.IgnoreSystemJobs, Meta: map[string]string{"message": "shutdown"},
		Reopen: node.SchedulingEligibility == structs.NodeEligible || node.ClosedItself(),
	}
	if node.Draining() {
		drain = new(*node.Drain)
		if drain.Deadline == 0 || c.Deadline < drain.Deadline {
			drain.Deadline = c.Deadline
		}
	}
	return (&DrainNode{Stamp: c.Stamp, NodeID: c.NodeID, Drain: drain}).apply(t)
}

// ReopenNode makes a node eligible again whose agent is back, if only its own drain had closed it.
type ReopenNode struct {
	Stamp  Stamp
	NodeID string
}

func (c *ReopenNode) apply(t *tx) error {
	record := nodes.getByID(t.txn, c.NodeID)
	if record == nil || !record.Node.ClosedItself() {
		return nil
	}
	if record.Node.Draining() {
		if err := (&DrainNode{Stamp: c.Stamp, NodeID: c.NodeID}).apply(t); err != nil {
			return err
		}
	}
	return (&SetEligibility{Time: c.Stamp.Time, NodeID: c.NodeID, Eligibility: structs.NodeEligible}).apply(t)
}

// keepEligibility has a node's return change nothing. It needs no level, since only DrainSelf gives it anything to do.
func keepEligibility(node *structs.Node) {
	if node.ClosedItself() {
		node.Drain = new(*node.Drain)
		node.Drain.Reopen = false
	}
}
