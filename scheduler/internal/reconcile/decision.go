package reconcile

import structs "github.com/berth-scheduler/berth/nomad-structs"

// decision is what one slot needs.
type decision struct {
	slot     *slot
	history  history
	marks    []listed
	live     []liveAlloc
	postpone []Postponement
	replica  Replica // if a mark asks for one
	// unpaced is set for a node that takes nothing new, and so has no part in the group's pace.
	unpaced bool
	// asksOfPlugins is set if it matters what other jobs do with a CSI plugin.
	asksOfPlugins bool
	lastHealth    struct {
		of *structs.Allocation
		is Health
	}
}

type liveAlloc struct {
	alloc   *structs.Allocation
	leaving bool
}

func (d *decision) reset(s *slot) {
	d.slot, d.history = s, history{}
	d.marks, d.live, d.postpone = d.marks[:0], d.live[:0], d.postpone[:0]
	d.unpaced, d.asksOfPlugins = false, false
}

func (d *decision) mark(m mark) { d.marks = append(d.marks, listed{mark: m}) }

func (d *decision) markAlloc(m mark, alloc *structs.Allocation) {
	d.marks = append(d.marks, listed{mark: m, alloc: alloc})
}

func (d *decision) markStop(m mark, stop Stop) {
	d.marks = append(d.marks, listed{mark: m, alloc: stop.Alloc, cause: stop.Cause, lost: stop.Lost})
}

// runsOn notes an allocation that is live and not to be stopped now.
func (d *decision) runsOn(alloc *structs.Allocation, leaving bool) {
	d.live = append(d.live, liveAlloc{alloc, leaving})
	if alloc.WaitsFor != "" {
		d.markAlloc(waiting, alloc)
	}
}

// want asks for a replica.
func (r *reconciler) want(replica Replica) {
	r.replica = replica
	r.markVacancy(&replica)
	if replica.Canary() {
		r.mark(canaryWanted)
	}
	switch {
	case replica.Predecessor != nil:
		r.mark(toInherit)
	case replica.Previous != nil:
		r.mark(toReplace)
	case replica.Canary():
		r.mark(toAddCanary)
	default:
		r.mark(toAdd)
	}
}

// wantPaced asks for a replica in place of one that runs, once the group's pace allows.
func (r *reconciler) wantPaced(list mark, replica Replica) {
	replica.health = r.health(replica.Previous)
	r.replica = replica
	r.markAlloc(list.at(replica.health), replica.Previous)
}

// lose gives up an allocation if its node is down or gone, and reports whether it did.
func (d *decision) lose(alloc *structs.Allocation, node *structs.Node) bool {
	if alloc.Ended() || !isDown(node) {
		return false
	}
	cause := structs.StopNodeDown
	if stoppedForGood(alloc) { // it must still not be replaced
		cause = alloc.WhyStopped()
	}
	d.markStop(toStop, Stop{alloc, cause, true})
	return true
}

func isDown(node *structs.Node) bool { return node == nil || node.Status == structs.NodeStatusDown }

// stop leaves alone an allocation that is complete. A failed allocation is told to stop
// too, so that it is not rescheduled later.
func (d *decision) stop(alloc *structs.Allocation, cause structs.StopCause) {
	if !alloc.ToldToStop() && alloc.ClientStatus != structs.AllocClientComplete {
		d.markStop(toStop, Stop{Alloc: alloc, Cause: cause})
	}
}
