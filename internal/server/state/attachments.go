package state

import (
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// attachment finds an unreleased allocation by a volume that it holds or, with
// an empty key, by its being unsettled. A further index of the allocations
// themselves would slow every placement.
type attachment struct {
	volume  VolumeKey
	allocID string
}

// VolumeKey identifies a CSI volume.
type VolumeKey struct{ Namespace, ID string }

var attachments = declare(&Table[attachment]{
	name: "attachments",
	indexes: table.Indexes[attachment]{
		byID: func(a *attachment) []byte { return appendID(JobKey(a.volume).key(), a.allocID) },
	},
})

func attaches(alloc *structs.Allocation) bool {
	return alloc != nil && (alloc.ENI != nil || len(alloc.Volumes) > 0)
}

// unsettled reports whether a provider has yet to attach something for an allocation, or to detach it.
func unsettled(alloc *structs.Allocation) bool {
	return alloc.Attached() && (alloc.Vacated || alloc.Withheld())
}

func attachmentsOf(alloc *structs.Allocation) (rows []attachment) {
	if !attaches(alloc) || alloc.Released {
		return nil
	}
	for _, volume := range alloc.Volumes {
		row := attachment{VolumeKey{alloc.Namespace, volume.ID}, alloc.ID}
		if ledger.Holds(alloc, volume.Stage) && !slices.Contains(rows, row) {
			rows = append(rows, row)
		}
	}
	if unsettled(alloc) {
		rows = append(rows, attachment{allocID: alloc.ID})
	}
	return rows
}

// indexAttachments follows a write of alloc in place of old, which may be nil.
func (t *tx) indexAttachments(old, alloc *structs.Allocation) {
	if len(alloc.Volumes) == 0 && alloc.ENI.Stage == structs.AttachLocal { // the leader has no part in it
		return
	}
	t.marks.Attachments = t.index
	was, is := attachmentsOf(old), attachmentsOf(alloc)
	for _, row := range was {
		if !slices.Contains(is, row) {
			attachments.Remove(t.txn, &row)
			t.changes.Volumes.Add(row.volume)
		}
	}
	for _, row := range is {
		if !slices.Contains(was, row) {
			attachments.Insert(t.txn, &row)
		}
	}
}

func attached(txn *table.Txn, volume VolumeKey) iter.Seq[*structs.Allocation] {
	return func(yield func(*structs.Allocation) bool) {
		for row := range attachments.Scan(txn, byID, JobKey(volume).key()) {
			if !yield(allocs.Get(txn, idKey(row.allocID))) {
				return
			}
		}
	}
}

// Attachments yields the allocations whose ENI or volumes may need the leader: those
// that are unsettled, and then those that are attached on a node that is down.
func (s *Snapshot) Attachments() iter.Seq[*structs.Allocation] {
	return func(yield func(*structs.Allocation) bool) {
		txn := s.txn
		for alloc := range attached(txn, VolumeKey{}) {
			if !yield(alloc) {
				return
			}
		}
		for record := range nodes.Scan(txn, byID, nil) {
			if record.Node.Status != structs.NodeStatusDown {
				continue
			}
			for alloc := range holders(txn, record.Node.ID) {
				if alloc.Attached() && !unsettled(alloc) && !yield(alloc) {
					return
				}
			}
		}
	}
}

// VolumeHolders returns the allocations that have a claim on a volume.
func (s *Snapshot) VolumeHolders(namespace, id string) []*structs.Allocation {
	return slices.Collect(attached(s.txn, VolumeKey{namespace, id}))
}

// claimVolumes tries out a new allocation's claims on volumes.
func (c *planCheck) claimVolumes(target *tentative, alloc *structs.Allocation) error {
	for i := range alloc.Volumes {
		claim := &alloc.Volumes[i]
		held, err := c.holdersOf(VolumeKey{alloc.Namespace, claim.ID})
		if err != nil {
			return err
		}
		for _, rival := range held.Rivals(claim) {
			if rival.ID != alloc.WaitsFor && rival != alloc && ledger.Contends(alloc, rival) {
				return errkind.New(errkind.Conflict, "volume %s is taken", claim.ID)
			}
		}
		if row, promised := held.PromisedSlot(target.node, &target.account, claim, c.isEvicted); promised {
			return errkind.New(errkind.Conflict, "node %s has too little of %s", target.node.ID, row)
		}
		held.Add(alloc, claim.ID)
	}
	return nil
}

// holdersOf returns a volume's holders, with the plan's placements so far.
func (c *planCheck) holdersOf(key VolumeKey) (*ledger.Holders, error) {
	if held := c.volumeHolders[key.ID]; held != nil {
		return held, nil
	}
	if volume := volumes.Get(c.tx.txn, volumeKey(key.Namespace, key.ID)); volume == nil || volume.ModifyIndex > c.batch.SnapshotIndex {
		return nil, errkind.New(errkind.Conflict, "volume %s has changed", key.ID)
	}
	held := &ledger.Holders{}
	for alloc := range attached(c.tx.txn, key) {
		held.Add(alloc, key.ID)
	}
	if c.volumeHolders == nil {
		c.volumeHolders = map[string]*ledger.Holders{}
	}
	c.volumeHolders[key.ID] = held
	return held, nil
}

// forgoAttachments is for an allocation that ends while it is blocked, so that no provider has heard of it.
func forgoAttachments(alloc *structs.Allocation) {
	if alloc.ENI != nil {
		alloc.ENI = new(*alloc.ENI)
		alloc.ENI.Stage = structs.AttachUndone
	}
	alloc.Volumes = slices.Clone(alloc.Volumes)
	for i := range alloc.Volumes {
		alloc.Volumes[i].Stage = structs.AttachUndone
	}
}

func (t *tx) attachedAlloc(id string) (*structs.Allocation, error) {
	alloc := allocs.getByID(t.txn, id)
	switch {
	case !attaches(alloc) || alloc.Released:
		return nil, errkind.New(errkind.NotFound, "allocation %s has nothing attached", id)
	case alloc.Blocked():
		return nil, errkind.New(errkind.Conflict, "allocation %s is still waiting for others to stop", id)
	}
	return alloc, nil
}

func checkStage(from, to structs.AttachStage) error {
	if to < from || to > structs.AttachUndone || from == structs.AttachLocal && to.Outstanding() {
		return errkind.New(errkind.Conflict, "an attachment cannot go from stage %d to %d", from, to)
	}
	return nil
}

// UpdateENI records the leader's progress with an allocation's interface.
type UpdateENI struct {
	Time    int64
	AllocID string
	ENI     structs.AllocatedENI
}

func (c *UpdateENI) apply(t *tx) error {
	alloc, err := t.attachedAlloc(c.AllocID)
	switch {
	case err != nil:
		return err
	case alloc.ENI == nil:
		return errkind.New(errkind.NotFound, "allocation %s has no ENI", c.AllocID)
	case c.ENI.Stage == structs.AttachUndone && !alloc.Vacated:
		return errkind.New(errkind.Conflict, "allocation %s may still be using its ENI", c.AllocID)
	}
	if err := checkStage(alloc.ENI.Stage, c.ENI.Stage); err != nil {
		return err
	}
	eni := c.ENI
	eni.Way = alloc.ENI.Way
	eni.Slot = alloc.ENI.Slot
	eni.InstanceID = alloc.ENI.InstanceID
	t.updateAlloc(alloc, c.Time, func(a *structs.Allocation) { a.ENI = &eni })
	return nil
}

// UpdateVolumeClaim records the leader's progress with one of an allocation's
// volumes, which is found by Name. It may be undone before the allocation is
// vacated only if that is not meant to run any more, or its node is down.
type UpdateVolumeClaim struct {
	Time    int64
	AllocID string
	Volume  structs.AllocatedVolume
}

func (c *UpdateVolumeClaim) apply(t *tx) error {
	alloc, err := t.attachedAlloc(c.AllocID)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(alloc.Volumes, func(v structs.AllocatedVolume) bool { return v.Name == c.Volume.Name })
	if i < 0 {
		return errkind.New(errkind.NotFound, "allocation %s has no volume %q", c.AllocID, c.Volume.Name)
	}
	if err := checkStage(alloc.Volumes[i].Stage, c.Volume.Stage); err != nil {
		return err
	}
	if c.Volume.Stage == structs.AttachUndone && alloc.Live() {
		if !t.isDown(alloc.NodeID) {
			return errkind.New(errkind.Conflict, "allocation %s is using volume %s: stop it first", c.AllocID, c.Volume.ID)
		}
		// It must not resume without its volume.
		t.loseAlloc(alloc, structs.StopVolumeDetached, c.Time)
		losses := evaluator{tx: t, stamp: Stamp{c.Time, uuid.Derive(alloc.ID, int(t.index))}}
		losses.evaluateJobOf(alloc, structs.EvalTriggerNodeUpdate)
		alloc = allocs.Get(t.txn, idKey(alloc.ID))
	}
	t.updateAlloc(alloc, c.Time, func(a *structs.Allocation) {
		a.Volumes = slices.Clone(a.Volumes)
		claim := &a.Volumes[i]
		claim.Stage = c.Volume.Stage
		claim.PublishContext = c.Volume.PublishContext
		claim.Problem = c.Volume.Problem
		claim.Code = c.Volume.Code
	})
	return nil
}

func (t *tx) isDown(nodeID string) bool {
	record := nodes.Get(t.txn, idKey(nodeID))
	return record == nil || record.Node.Status == structs.NodeStatusDown
}

// RefuseAttachment gives up on an allocation that its node has not been told of.
type RefuseAttachment struct {
	Stamp   Stamp
	AllocID string
	Cause   string
	// Full keeps the node from taking more volumes of Plugin or, without one, more ENIs.
	Full   bool
	Plugin string
	// Fail counts it as a failure. Otherwise it is replaced at no cost in reschedule attempts.
	Fail bool
}

func (c *RefuseAttachment) apply(t *tx) error {
	alloc, err := t.attachedAlloc(c.AllocID)
	if err != nil || alloc.Vacated {
		return err
	}
	if alloc.Phase() != structs.PhaseAttaching {
		return errkind.New(errkind.Conflict, "allocation %s has been sent to its node", c.AllocID)
	}
	t.refuseAlloc(alloc, c.Cause, c.Fail, c.Stamp.Time)
	if c.Full {
		t.putCeiling(alloc.NodeID, c.Plugin, c.Stamp.Time)
	}
	(&evaluator{tx: t, stamp: c.Stamp}).evaluateJobOf(alloc, structs.EvalTriggerAllocFailure)
	return nil
}

// VacateNode frees what a node that is down held, on its provider's word that the machine is gone.
type VacateNode struct {
	Stamp  Stamp
	NodeID string
}

func (c *VacateNode) apply(t *tx) error {
	if nodes.getByID(t.txn, c.NodeID) == nil {
		return errNodeNotFound
	}
	if !t.isDown(c.NodeID) {
		return errkind.New(errkind.Conflict, "node %s is not down", c.NodeID)
	}
	t.writeOff(slices.Collect(holders(t.txn, c.NodeID)), structs.StopMachineTerminated, c.Stamp)
	return nil
}
