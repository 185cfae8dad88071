package state

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// mayStartAfter reports whether a successor need not wait any longer. With its
// predecessor's node, address or volume it needs the release; otherwise, only not to overlap.
func mayStartAfter(successor, predecessor *structs.Allocation) bool {
	return predecessor.Released || predecessor.Ended() && predecessor.NodeID != successor.NodeID && !ipam.DependsOn(successor, predecessor)
}

// recharge brings a node's account in line with a stored change to an allocation.
// predecessor is set if the allocation has just ceased to wait for it.
func (t *tx) recharge(old, alloc, predecessor *structs.Allocation) {
	if alloc.Vacated != old.Vacated || alloc.Released != old.Released || detaches(old, alloc) {
		t.changes.Freed.Add(alloc.NodeID)
	} else if predecessor == nil {
		return
	}
	// A successor's charge depends on its predecessor's claim, and attachments go one by one.
	if attaches(alloc) || predecessor != nil || old.Successor != "" {
		t.recount(alloc.NodeID)
	} else {
		t.editAccount(alloc.NodeID).Remove(ledger.ChargeOf(old))
	}
}

func detaches(old, alloc *structs.Allocation) bool {
	return attaches(alloc) && (alloc.ENI != nil && alloc.ENI.Stage == structs.AttachUndone && old.ENI.Stage != structs.AttachUndone ||
		len(attachmentsOf(alloc)) < len(attachmentsOf(old)))
}

func (t *tx) recount(nodeID string) {
	t.setAccount(nodeID, ledger.Count(slices.Collect(holders(t.txn, nodeID))))
}

// fitsBeside reports whether a successor need not wait for its vacated
// predecessor's attachments to be undone, since the node has room for both.
func (t *tx) fitsBeside(successor, old, predecessor *structs.Allocation) bool {
	record := nodes.Get(t.txn, idKey(predecessor.NodeID))
	if !predecessor.Vacated || record == nil || ipam.DependsOn(successor, predecessor) {
		return false
	}
	account := t.accountRow(predecessor.NodeID).account.Clone()
	account.Remove(ledger.ChargeAfter(successor, old))
	account.Remove(ledger.ChargeOf(old))
	account.Add(ledger.ChargeOf(predecessor))
	_, short := account.Short(ledger.NodeLimits{Node: record.Node}, ledger.Charge{}.WithAttachments(successor))
	return !short
}
