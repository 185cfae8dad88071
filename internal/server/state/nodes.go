package state

import (
	"bytes"
	"reflect"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const keptNodeEvents = 10

var errNodeNotFound = errkind.New(errkind.NotFound, "node not found")

// RegisterNode stores a node's fingerprints and marks it ready, unless it holds
// allocations that the ledger does not count.
type RegisterNode struct {
	Stamp      Stamp
	Node       *structs.Node
	SecretHash []byte
	Holding    []string // its allocations that are not released
}

func (c *RegisterNode) apply(t *tx) error {
	old := nodes.Get(t.txn, idKey(c.Node.ID))
	event := "Node reregistered"
	switch {
	case old == nil:
		old = &NodeRecord{Node: &structs.Node{SchedulingEligibility: structs.NodeEligible, CreateIndex: t.index}}
		event = "Node registered"
	case !bytes.Equal(old.SecretHash, c.SecretHash):
		return errkind.New(errkind.Forbidden,
			"node ID %s belongs to node %q, which has another secret: give each node its own data directory", c.Node.ID, old.Node.Name)
	case c.changesNothing(t.txn, old):
		return nil
	}
	node := withStatusOf(c.Node, old.Node)
	liftOutdatedCeilings(node, old.Node)
	if old.Node.ID == "" && !isEmpty(holders(t.txn, node.ID)) { // it was purged, and something is still attached
		t.recount(node.ID)
	}
	if status := c.status(t.txn, old); status != node.Status {
		if status == structs.NodeStatusInitializing {
			event += ", and is stopping allocations that the servers do not know"
		}
		t.setStatus(node, status, event, c.Stamp.Time)
	}
	if NodePools.Get(t.txn, nameKey(node.NodePool)) == nil {
		NodePools.replace(t, nil, &structs.NodePool{Name: node.NodePool})
	}
	record := &NodeRecord{Node: node, SecretHash: c.SecretHash, RouteIndex: old.RouteIndex, Tunnel: old.Tunnel}
	if len(node.CIDRs) > 0 && Endpoint(node) != Endpoint(old.Node) {
		record.RouteIndex = t.index
		t.marks.Routes = t.index
	}
	node.Unheard = false
	t.giveBlocks(record, c.Stamp.Time)
	t.putNode(record)
	t.relistNode(old.Node, node)
	if t.has(feature.PortsFollowHost) && node.FeatureLevel >= feature.PortsFollowHost {
		t.followHostAddresses(node, Stamp{Time: c.Stamp.Time, Seed: uuid.Derive(c.Stamp.Seed, -1)})
	}
	if old.Node.Unheard {
		t.writeOff(c.unsafeToResume(t, node), structs.StopClusterRestored, c.Stamp)
	}
	return nil
}

// unsafeToResume returns the allocations of a restored state that the node no
// longer holds, and whose address, volumes or ports a later one may have. Of the others
// the node says how they ended or, if it has forgotten, runs them again.
func (c *RegisterNode) unsafeToResume(t *tx, node *structs.Node) []*structs.Allocation {
	return slices.Collect(where(holders(t.txn, node.ID), func(alloc *structs.Allocation) bool {
		contested := len(alloc.Addresses) > 0 || attaches(alloc) || len(alloc.Ports) > 0 && node.Status == structs.NodeStatusInitializing
		return contested && !slices.Contains(c.Holding, alloc.ID)
	}))
}

// status does not question a ready node, whose list may cross its own report of a release.
func (c *RegisterNode) status(txn *table.Txn, old *NodeRecord) string {
	stray := func(id string) bool {
		alloc := allocs.getByID(txn, id)
		return alloc == nil || alloc.Vacated || alloc.NodeID != c.Node.ID
	}
	if old.Node.Status != structs.NodeStatusReady && slices.ContainsFunc(c.Holding, stray) {
		return structs.NodeStatusInitializing
	}
	return structs.NodeStatusReady
}

func (c *RegisterNode) changesNothing(txn *table.Txn, old *NodeRecord) bool {
	return old != nil && !old.Node.Unheard && bytes.Equal(old.SecretHash, c.SecretHash) &&
		old.Node.Status == c.status(txn, old) && reflect.DeepEqual(old.Node, withStatusOf(c.Node, old.Node))
}

// Reflects reports whether a registration would change nothing.
func (s *Snapshot) Reflects(c *RegisterNode) bool {
	return c.changesNothing(s.txn, s.NodeRecord(c.Node.ID))
}

// withStatusOf returns a shallow copy of node with the fields that servers set taken from other.
func withStatusOf(node, other *structs.Node) *structs.Node {
	merged := *node
	merged.Status = other.Status
	merged.StatusDescription = other.StatusDescription
	merged.StatusUpdatedAt = other.StatusUpdatedAt
	merged.SchedulingEligibility = other.SchedulingEligibility
	merged.Events = other.Events
	merged.CIDRs = other.CIDRs
	merged.CIDRNotAvailable = other.CIDRNotAvailable
	merged.Unheard, merged.Drain = other.Unheard, other.Drain
	merged.CloudCapacity = other.CloudCapacity
	merged.Ceilings = other.Ceilings
	merged.Managed = other.Managed
	merged.ManagedByOperator = other.ManagedByOperator
	if !merged.ManagedByOperator {
		merged.Managed = node.ENI != nil && node.ENI.Managed
	}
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
	record.Node.ModifyIndex = t.index
	nodes.put(t, record)
}

// MarkNodesDown records missed heartbeats and asks for the nodes' work to be
// replaced. What the nodes hold stays held.
type MarkNodesDown struct {
	Stamp   Stamp
	NodeIDs []string
}

func (c *MarkNodesDown) apply(t *tx) error {
	losses := evaluator{tx: t, stamp: c.Stamp}
	for _, id := range c.NodeIDs {
		old := nodes.getByID(t.txn, id)
		if old == nil || old.Node.Status == structs.NodeStatusDown {
			continue
		}
		record := old.edit()
		t.setStatus(record.Node, structs.NodeStatusDown, "Node heartbeat missed", c.Stamp.Time)
		t.putNode(record)
		for _, alloc := range slices.Collect(holders(t.txn, id)) {
			if alloc.Ended() && alloc.Successor == "" {
				continue
			}
			losses.evaluateJobOf(alloc, structs.EvalTriggerNodeUpdate)
			if outlastsSilence(alloc) {
				t.markUnknown(alloc, c.Stamp.Time)
			}
		}
	}
	return nil
}

func outlastsSilence(alloc *structs.Allocation) bool {
	policy := alloc.Group().Disconnect
	return !alloc.ToldToStop() && !alloc.Withheld() &&
		policy != nil && (policy.LostAfter > 0 || !*policy.Replace)
}

// PurgeNode forgets a node, on the operator's word that what it held is free.
type PurgeNode struct {
	Stamp  Stamp
	NodeID string
}

func (c *PurgeNode) apply(t *tx) error {
	record := nodes.getByID(t.txn, c.NodeID)
	if record == nil {
		return errNodeNotFound
	}
	t.writeOff(slices.Collect(holders(t.txn, c.NodeID)), structs.StopNodePurged, c.Stamp)
	t.deleteNode(record)
	t.serveWaitingNodes(c.Stamp.Time)
	return nil
}

// writeOff ends and vacates allocations that are known not to run, and has them replaced.
func (t *tx) writeOff(held []*structs.Allocation, cause structs.StopCause, stamp Stamp) {
	losses := evaluator{tx: t, stamp: stamp}
	// Successors go first, or the release of their predecessors would start them.
	for _, waiting := range []bool{true, false} {
		for _, alloc := range held {
			if alloc.Blocked() != waiting || alloc.Vacated {
				continue
			}
			t.loseAlloc(allocs.Get(t.txn, idKey(alloc.ID)), cause, stamp.Time)
			t.vacate(allocs.Get(t.txn, idKey(alloc.ID)), stamp.Time)
			losses.evaluateJobOf(alloc, structs.EvalTriggerNodeUpdate)
		}
	}
}

// deleteNode must be followed by serveWaitingNodes.
func (t *tx) deleteNode(record *NodeRecord) {
	id := record.Node.ID
	nodes.delete(t, record)
	t.returnBlocks(record.Node.CIDRs)
	delete(t.accounts, id)
	if row := accounts.Get(t.txn, idKey(id)); row != nil {
		accounts.Remove(t.txn, row)
	}
	t.topics.Add(AssignmentsTopic(id))
}

// SetEligibility opens or closes a node to new allocations.
type SetEligibility struct {
	Time        int64
	NodeID      string
	Eligibility string
}

func (c *SetEligibility) apply(t *tx) error {
	old := nodes.getByID(t.txn, c.NodeID)
	if old == nil {
		return errNodeNotFound
	}
	if old.Node.Draining() && c.Eligibility == structs.NodeEligible {
		return errkind.New(errkind.Conflict, "the node is draining: end that first with `berth node drain -disable`")
	}
	if old.Node.SchedulingEligibility != c.Eligibility || old.Node.ClosedItself() {
		record := old.edit()
		keepEligibility(record.Node)
		record.Node.SchedulingEligibility = c.Eligibility
		t.addEvent(record.Node, "Node marked as "+c.Eligibility+" for scheduling", c.Time)
		t.putNode(record)
	}
	return nil
}
