package state

import (
	"bytes"
	"reflect"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/refusal"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const keptNodeEvents = 10

var errNodeNotFound = refusal.New(refusal.NotFound, "node not found")

// RegisterNode stores a node's fingerprints and marks it ready.
type RegisterNode struct {
	Time       int64
	Node       *structs.Node
	SecretHash []byte
}

func (*RegisterNode) kind() commandKind { return kindRegisterNode }

func (c *RegisterNode) apply(t *tx) error {
	old := nodes.get(t.txn, idKey(c.Node.ID))
	node := withStatusOf(c.Node, &structs.Node{SchedulingEligibility: structs.NodeEligible, CreateIndex: t.index})
	switch {
	case old == nil:
		t.setStatus(node, structs.NodeStatusReady, "Node registered", c.Time)
	case !bytes.Equal(old.SecretHash, c.SecretHash):
		return refusal.New(refusal.Forbidden,
			"node ID %s belongs to node %q, which has another secret: give each node its own data directory", node.ID, old.Node.Name)
	case old.Describes(c.Node):
		return nil
	default:
		if node = withStatusOf(c.Node, old.Node); node.Status != structs.NodeStatusReady {
			t.setStatus(node, structs.NodeStatusReady, "Node reregistered", c.Time)
		}
	}
	if nodePools.get(t.txn, nameKey(node.NodePool)) == nil {
		t.putNodePool(&structs.NodePool{Name: node.NodePool})
	}
	t.putNode(&NodeRecord{node, c.SecretHash})
	return nil
}

// Describes reports whether registering node would change nothing.
func (r *NodeRecord) Describes(node *structs.Node) bool {
	return r.Node.Status == structs.NodeStatusReady && reflect.DeepEqual(r.Node, withStatusOf(node, r.Node))
}

// withStatusOf returns a shallow copy of node with the fields that servers set taken from other.
func withStatusOf(node, other *structs.Node) *structs.Node {
	merged := *node
	merged.Status, merged.StatusDescription, merged.StatusUpdatedAt = other.Status, other.StatusDescription, other.StatusUpdatedAt
	merged.SchedulingEligibility, merged.Events = other.SchedulingEligibility, other.Events
	merged.CreateIndex, merged.ModifyIndex = other.CreateIndex, other.ModifyIndex
	return &merged
}

func (t *tx) setStatus(node *structs.Node, status, event string, now int64) {
	node.Status, node.StatusUpdatedAt = status, now/int64(time.Second)
	t.addEvent(node, event, now)
}

func (t *tx) addEvent(node *structs.Node, message string, now int64) {
	kept := node.Events[max(0, len(node.Events)-keptNodeEvents+1):]
	node.Events = append(slices.Clip(kept), structs.NodeEvent{Message: message, Subsystem: "Cluster", Time: now, CreateIndex: t.index})
}

func (t *tx) putNode(record *NodeRecord) {
	record.Node.ModifyIndex, t.marks.Nodes = t.index, t.index
	nodes.put(t.txn, record)
	t.topics.Add(NodeTopic(record.Node.ID))
	t.changes.Nodes.Add(record.Node.ID)
}

// MarkNodesDown records missed heartbeats and asks for the nodes' work to be
// replaced. What the nodes hold stays held.
type MarkNodesDown struct {
	Stamp   Stamp
	NodeIDs []string
}

func (*MarkNodesDown) kind() commandKind { return kindMarkNodesDown }

func (c *MarkNodesDown) apply(t *tx) error {
	losses := evaluator{tx: t, stamp: c.Stamp, trigger: structs.EvalTriggerNodeUpdate}
	for _, id := range c.NodeIDs {
		old := nodes.getByID(t.txn, id)
		if old == nil || old.Node.Status == structs.NodeStatusDown {
			continue
		}
		node := new(*old.Node)
		t.setStatus(node, structs.NodeStatusDown, "Node heartbeat missed", c.Stamp.Time)
		t.putNode(&NodeRecord{node, old.SecretHash})
		for alloc := range allocs.scan(t.txn, byNode, nodeAllocsKey(id, false)) {
			if !alloc.Ended() {
				losses.evaluateJobOf(alloc)
			}
		}
	}
	return nil
}

// SetEligibility opens or closes a node to new allocations.
type SetEligibility struct {
	Time        int64
	NodeID      string
	Eligibility string
}

func (*SetEligibility) kind() commandKind { return kindSetEligibility }

func (c *SetEligibility) apply(t *tx) error {
	old := nodes.getByID(t.txn, c.NodeID)
	if old == nil {
		return errNodeNotFound
	}
	if old.Node.SchedulingEligibility != c.Eligibility {
		node := new(*old.Node)
		node.SchedulingEligibility = c.Eligibility
		t.addEvent(node, "Node marked as "+c.Eligibility+" for scheduling", c.Time)
		t.putNode(&NodeRecord{node, old.SecretHash})
	}
	return nil
}
