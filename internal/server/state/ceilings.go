package state

import (
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// ceilingLife is how long a refusal is believed if the node's own limit does not change.
const ceilingLife = 10 * time.Minute

// putCeiling limits a node to what the provider has attached so far.
func (t *tx) putCeiling(nodeID, plugin string, now int64) {
	old := nodes.Get(t.txn, idKey(nodeID))
	if old == nil {
		return
	}
	var done ledger.Account
	for alloc := range holders(t.txn, nodeID) {
		part := structs.Allocation{Namespace: alloc.Namespace}
		if alloc.ENI != nil && alloc.ENI.Stage == structs.AttachDone {
			part.ENI = alloc.ENI
		}
		notAttached := func(v structs.AllocatedVolume) bool { return v.Stage != structs.AttachDone }
		part.Volumes = slices.DeleteFunc(slices.Clone(alloc.Volumes), notAttached)
		done.Add(ledger.Charge{}.WithAttachments(&part))
	}
	record := old.edit()
	record.Node.Ceilings = append(withoutCeilings(old.Node, func(c structs.AttachCeiling) bool { return c.Plugin == plugin }),
		structs.AttachCeiling{Plugin: plugin, Limit: done.Used(ledger.CeilingRow(plugin)), Until: now + int64(ceilingLife)})
	t.marks.Drains = t.index
	t.putNode(record)
}

func withoutCeilings(node *structs.Node, lifted func(structs.AttachCeiling) bool) []structs.AttachCeiling {
	if kept := slices.DeleteFunc(slices.Clone(node.Ceilings), lifted); len(kept) > 0 {
		return kept
	}
	return nil
}

// liftOutdatedCeilings drops those for which a node now reports another limit. A
// lower one may still be above what fits, so only the ceiling's equal or a rise counts.
func liftOutdatedCeilings(node, old *structs.Node) {
	node.Ceilings = withoutCeilings(node, func(c structs.AttachCeiling) bool {
		is, was := node.CSINode(c.Plugin), old.CSINode(c.Plugin)
		return is != nil && was != nil && is.MaxVolumes != was.MaxVolumes && (is.MaxVolumes > was.MaxVolumes || is.MaxVolumes <= c.Limit)
	})
}

// LiftCeilings drops a node's ceilings whose time is over.
type LiftCeilings struct {
	Time   int64
	NodeID string
}

func (c *LiftCeilings) apply(t *tx) error {
	if old := nodes.getByID(t.txn, c.NodeID); old != nil {
		record := old.edit()
		record.Node.Ceilings = withoutCeilings(old.Node, func(ceiling structs.AttachCeiling) bool { return ceiling.Until <= c.Time })
		t.marks.Drains = t.index
		t.putNode(record)
	}
	return nil
}
