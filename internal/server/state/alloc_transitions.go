package state

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// This file has every change to the fields that make up an allocation's Phase, apart from the stages
// of attachments. updateAlloc adds what follows from them: the release, and the start of a successor.

const heartbeatsMissed = "The node stopped sending heartbeats"

// Stop ends an allocation. Make one with NewStop.
type Stop struct {
	AllocID string
	// Cause and Text become the allocation's StopCause and StopText.
	Cause structs.StopCause `msg:",omitempty" level:"2"`
	Text  string            `msg:"Description"`
	// Lost gives the allocation up without its node's word.
	Lost bool `msg:",omitempty"`
}

// NewStop returns a stop in the form that a cluster's feature level stores.
func NewStop(level int, cause structs.StopCause, detail string) Stop {
	if level >= feature.StopCauses {
		return Stop{Cause: cause, Text: detail}
	}
	return Stop{Text: cause.Level1Sentence() + detail}
}

func (t *tx) newStop(cause structs.StopCause, detail string) Stop {
	return NewStop(t.marks.Cluster.FeatureLevel, cause, detail)
}

func (s Stop) mark(a *structs.Allocation) {
	a.DesiredStatus = structs.AllocDesiredStop
	a.StopCause, a.StopText = s.Cause, s.Text
}

// stopAlloc tells an allocation to stop, unless it has been told.
func (t *tx) stopAlloc(alloc *structs.Allocation, cause structs.StopCause, now int64) {
	t.applyStop(alloc, t.newStop(cause, ""), now)
}

// loseAlloc ends an allocation without its node's word. It keeps what it holds until it is vacated.
func (t *tx) loseAlloc(alloc *structs.Allocation, cause structs.StopCause, now int64) {
	stop := t.newStop(cause, "")
	stop.Lost = true
	t.applyStop(alloc, stop, now)
}

func (t *tx) applyStop(alloc *structs.Allocation, stop Stop, now int64) {
	loses := stop.Lost && !alloc.Ended()
	if alloc.ToldToStop() && !loses {
		return
	}
	t.updateAlloc(alloc, now, func(a *structs.Allocation) {
		stop.mark(a)
		if !a.Vacated && a.Withheld() { // its node was never told of it, so there is nothing to confirm
			if a.Blocked() {
				forgoAttachments(a)
			}
			a.WaitsFor, a.Evicts = "", nil
			a.Vacated = true
			a.ClientStatus, a.ClientDescription = structs.AllocClientComplete, "Stopped before it started"
		}
		if loses {
			a.ClientStatus, a.ClientDescription = structs.AllocClientLost, heartbeatsMissed
		}
	})
}

// applyReport takes a node's word on an allocation that it has been told of and has not vacated.
func (t *tx) applyReport(alloc *structs.Allocation, report *structs.AllocReport, now int64) *structs.Allocation {
	return t.updateAlloc(alloc, now, func(a *structs.Allocation) {
		if !a.Ended() { // an end is final: the allocation may have been replaced
			a.ClientStatus, a.ClientDescription = report.ClientStatus, report.ClientDescription
			a.NodeFault = report.NodeFault && report.ClientStatus == structs.AllocClientFailed
		}
		a.TaskStates = report.TaskStates
		a.Networks = report.Networks
		a.NetworkError = report.NetworkError
		a.Disk = report.Disk
		a.ForeignAddresses = report.ForeignAddresses
		a.Vacated = report.Vacated && a.Ended()
	})
}

// markUnknown is for an assigned allocation whose node has fallen silent, if it may outlast that.
func (t *tx) markUnknown(alloc *structs.Allocation, now int64) {
	t.updateAlloc(alloc, now, func(a *structs.Allocation) {
		a.ClientStatus, a.ClientDescription = structs.AllocClientUnknown, heartbeatsMissed
	})
}

// vacate is for an allocation that has ended, when an operator or a cloud vouches for its node.
func (t *tx) vacate(alloc *structs.Allocation, now int64) {
	t.updateAlloc(alloc, now, func(a *structs.Allocation) { a.Vacated = true })
}

// refuseAlloc ends an allocation that is attaching, as failed or else as stopped.
func (t *tx) refuseAlloc(alloc *structs.Allocation, problem string, fail bool, now int64) {
	t.updateAlloc(alloc, now, func(a *structs.Allocation) {
		a.Vacated = true
		a.ClientDescription = problem
		if fail {
			a.ClientStatus = structs.AllocClientFailed
			return
		}
		t.newStop(structs.StopAttachmentRefused, "").mark(a)
		a.ClientStatus = structs.AllocClientComplete
	})
}

// preempt stops a victim, and promises its room to a preemptor.
func (t *tx) preempt(victim, preemptor *structs.Allocation, now int64) {
	victim = t.updateAlloc(victim, now, func(a *structs.Allocation) { a.PreemptedBy = preemptor.ID })
	t.applyStop(victim, t.newStop(structs.StopPreempted, preemptor.ID), now)
}

// makeWay tells the preemptors that waited for a victim that it is released.
func (t *tx) makeWay(victim *structs.Allocation, now int64) {
	for _, alloc := range slices.Collect(holders(t.txn, victim.NodeID)) {
		if i := slices.Index(alloc.Evicts, victim.ID); i >= 0 {
			t.updateAlloc(alloc, now, func(a *structs.Allocation) { a.Evicts = slices.Delete(slices.Clone(a.Evicts), i, i+1) })
		}
	}
}

// setSuccessor names the allocation that waits for a predecessor, or none.
func (t *tx) setSuccessor(predecessor *structs.Allocation, id string, now int64) {
	t.updateAlloc(predecessor, now, func(a *structs.Allocation) { a.Successor = id })
}

// unblock ends a successor's wait for its predecessor.
func (t *tx) unblock(successor *structs.Allocation, now int64) {
	t.updateAlloc(successor, now, func(a *structs.Allocation) { a.WaitsFor = "" })
}
