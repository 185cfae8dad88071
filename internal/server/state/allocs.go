package state

import (
	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// ReportAllocs records what a node says of its allocations. Reports of
// allocations that are not the node's, or are vacated, are passed over.
type ReportAllocs struct {
	Stamp   Stamp
	NodeID  string
	Reports []structs.AllocReport
}

func (c *ReportAllocs) apply(t *tx) error {
	if record := nodes.getByID(t.txn, c.NodeID); record == nil || record.Node.Status == structs.NodeStatusDown {
		return errkind.New(errkind.NotFound, "node %s must register again", c.NodeID)
	}
	followups := evaluator{tx: t, stamp: c.Stamp}
	for _, report := range c.Reports {
		old := allocs.getByID(t.txn, report.ID)
		if old == nil || old.NodeID != c.NodeID || old.Vacated || old.Withheld() {
			continue
		}
		alloc := t.applyReport(old, &report, c.Stamp.Time)
		t.countCopyAsProgress(old, alloc)
		t.noteUnreserved(old, alloc)
		if !alloc.Ended() && (old.ClientStatus != alloc.ClientStatus || old.HasPendingTask() != alloc.HasPendingTask()) {
			t.noteHealth(alloc)
		}
		switch {
		case old.ClientStatus == structs.AllocClientUnknown,
			old.ClientStatus == structs.AllocClientLost && alloc.Vacated: // a disconnect block may have held its replacement back
			followups.evaluateJobOf(alloc, structs.EvalTriggerReconnect)
		case !old.Ended() && needsReplacing(alloc):
			followups.evaluateJobOf(alloc, structs.EvalTriggerAllocFailure)
		}
	}
	return nil
}

func needsReplacing(alloc *structs.Allocation) bool {
	if alloc.ToldToStop() {
		return false
	}
	switch alloc.Job.Type {
	case structs.JobTypeService, structs.JobTypeSystem:
		return alloc.Ended()
	case structs.JobTypeBatch:
		return alloc.ClientStatus == structs.AllocClientFailed
	}
	return alloc.NodeFault
}

// StopAlloc stops one allocation, so that the scheduler replaces it.
type StopAlloc struct {
	Stamp             Stamp
	ID                string
	SkipShutdownDelay bool
}

func (c *StopAlloc) apply(t *tx) error {
	alloc := allocs.getByID(t.txn, c.ID)
	switch {
	case alloc == nil:
		return errkind.New(errkind.NotFound, "alloc not found")
	case t.job(AllocJob(alloc)) == nil:
		return errkind.New(errkind.Conflict, "the allocation's job is purged, so it is being stopped already")
	}
	if err := t.admitRerun(t.job(AllocJob(alloc))); err != nil {
		return err
	}
	if c.SkipShutdownDelay {
		alloc = t.updateAlloc(alloc, c.Stamp.Time, func(a *structs.Allocation) { a.SkipShutdownDelay = true })
	}
	t.stopAlloc(alloc, structs.StopRequested, c.Stamp.Time)
	t.evaluateJob(AllocJob(alloc), structs.EvalTriggerAllocStop, 0, c.Stamp)
	return nil
}

// updateAlloc stores an edited copy of old, and keeps the ledger, the summary,
// its deployment and whatever waits for it in step with it.
func (t *tx) updateAlloc(old *structs.Allocation, now int64, edit func(*structs.Allocation)) *structs.Allocation {
	alloc := new(*old)
	edit(alloc)
	alloc.ModifyTime = now
	alloc.Released = alloc.Vacated && !alloc.Attached()
	if alloc.Ended() && !old.Ended() {
		alloc.EndTime = now
		t.changes.Vacated.Add(AllocJob(alloc))
		markFailedUnhealthy(alloc, now)
	}
	if serves(old) && !serves(alloc) {
		t.withdrawServices(alloc)
	}

	var predecessor, successor *structs.Allocation
	if old.WaitsFor != "" && alloc.WaitsFor == "" {
		predecessor = allocs.Get(t.txn, idKey(old.WaitsFor))
	}
	if alloc.Successor != "" && alloc.Ended() {
		if next := allocs.Get(t.txn, idKey(alloc.Successor)); mayStartAfter(next, alloc) || t.fitsBeside(next, old, alloc) {
			successor = next
			alloc.Successor = ""
		}
	}
	released := alloc.Released && !old.Released
	if released {
		t.changes.Vacated.Add(AllocJob(alloc))
		t.releaseAddresses(alloc, successor, now)
	}
	t.putAlloc(old, alloc)
	t.recharge(old, alloc, predecessor)
	if becomesEvictable(old, alloc) {
		t.changes.Freed.Add(alloc.NodeID)
	}

	if predecessor != nil && predecessor.Successor == alloc.ID {
		t.setSuccessor(predecessor, "", now)
	}
	if successor != nil {
		t.unblock(successor, now)
	}
	if released && alloc.PreemptedBy != "" {
		t.makeWay(alloc, now)
	}
	return alloc
}

// serves reports whether an allocation may be sent traffic.
func serves(alloc *structs.Allocation) bool { return alloc.Phase() <= structs.PhaseAssigned }

// putAlloc stores alloc in place of old, which may be nil.
func (t *tx) putAlloc(old, alloc *structs.Allocation) {
	alloc.ModifyIndex = t.index
	row := t.touchAccount(alloc.NodeID)
	if old == nil || old.DesiredStatus != alloc.DesiredStatus || old.Job != alloc.Job ||
		old.Withheld() != alloc.Withheld() || old.SkipShutdownDelay != alloc.SkipShutdownDelay || changesPart(old.Rollout, alloc.Rollout) ||
		!structs.SameHostIPs(old.Ports, alloc.Ports) {
		alloc.AllocModifyIndex = t.index
		if row.assignIndex != t.index {
			row.assignIndex = t.index
			t.topics.Add(AssignmentsTopic(alloc.NodeID))
		}
	}
	allocs.put(t, alloc)
	t.noteAlloc(alloc, AllocStored)
	t.followWorkload(old, alloc)
	t.awaited.count(old, alloc)
	if attaches(alloc) {
		t.indexAttachments(old, alloc)
	}
	if alloc.Rollout != nil {
		t.countRollout(old, alloc)
	}
	t.followWithholding(old, alloc)

	record := t.editJob(AllocJob(alloc))
	if record == nil || record.Summary.CreateIndex != alloc.Job.CreateIndex || old != nil && old.ClientStatus == alloc.ClientStatus {
		return
	}
	counts := record.Summary.Summary[alloc.TaskGroup]
	if old != nil {
		*counterOf(&counts, old.ClientStatus)--
	}
	*counterOf(&counts, alloc.ClientStatus)++
	record.Summary.Summary[alloc.TaskGroup] = counts
	t.summaryChanged(record)
}

func counterOf(counts *structs.TaskGroupSummary, clientStatus string) *int {
	switch clientStatus {
	case structs.AllocClientPending:
		return &counts.Starting
	case structs.AllocClientRunning:
		return &counts.Running
	case structs.AllocClientComplete:
		return &counts.Complete
	case structs.AllocClientFailed:
		return &counts.Failed
	case structs.AllocClientLost:
		return &counts.Lost
	}
	return &counts.Unknown
}
