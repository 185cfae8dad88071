package reconcile

import (
	"time"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// awaits reports whether an allocation on a silent node still has time to come back.
func (r *reconciler) awaits(alloc *structs.Allocation) bool {
	node := r.node(alloc.NodeID)
	if alloc.Phase() != structs.PhaseUnknown || node == nil {
		return false
	}
	policy := r.group.Disconnect
	switch {
	case node.Status != structs.NodeStatusDown: // its report is on the way
		return true
	case policy == nil:
		return false
	case !*policy.Replace:
		return true
	}
	return r.postponed(alloc, time.Unix(node.StatusUpdatedAt, 0).Add(policy.LostAfter))
}

// postponed puts off the decision on an allocation, unless its time has come.
func (r *reconciler) postponed(alloc *structs.Allocation, until time.Time) bool {
	if until.After(r.now) {
		r.postpone = append(r.postpone, Postponement{alloc, until})
		r.mark(notDue)
	}
	return until.After(r.now)
}

// replaceAbsent replaces an absent allocation without stopping it, if the job allows that.
func (r *reconciler) replaceAbsent(absent *structs.Allocation, replica Replica) {
	if replica.NodeID != "" || r.node(absent.NodeID).Status != structs.NodeStatusDown || !r.replacesAbsent() {
		r.runsOn(absent, false)
		r.mark(ignored)
		r.hold(HeldBySilentNode)
		return
	}
	replica.Previous, replica.Reschedules = absent, absent.Reschedules
	r.want(replica)
}

// replacesAbsent reports whether an allocation that may yet return gets a
// replacement. That is a rescheduling, which the group may have turned off.
func (r *reconciler) replacesAbsent() bool {
	policy := r.group.ReschedulePolicy
	return *r.group.Disconnect.Replace && (*policy.Unlimited || *policy.Attempts > 0)
}

// mayStillRun reports whether the disconnect block holds back the replacement of
// a stranded allocation: for good, or until its node, if it lives, has stopped it.
func (r *reconciler) mayStillRun(alloc *structs.Allocation) bool {
	node := r.node(alloc.NodeID)
	if node == nil || alloc.Ended() && alloc.ClientStatus != structs.AllocClientLost {
		return false
	}
	if policy := r.group.Disconnect; policy != nil && !*policy.Replace {
		return true
	}
	policy := alloc.Group().Disconnect // the version that the node goes by
	if policy == nil || policy.StopOnClientAfter == nil || *policy.StopOnClientAfter == 0 {
		return false
	}
	// StatusUpdatedAt is rounded down to a second.
	return r.postponed(alloc, time.Unix(node.StatusUpdatedAt+1, 0).Add(*policy.StopOnClientAfter+timeToStop(alloc.Group())))
}

// blocks reports whether a successor must not start although its predecessor is given up.
func (r *reconciler) blocks(stranded, successor *structs.Allocation) bool {
	return successor.WaitsFor == stranded.ID && (ipam.DependsOn(successor, stranded) || r.mayStillRun(stranded))
}

// timeToStop is the longest that a group's tasks may take to obey a stop.
func timeToStop(group *structs.TaskGroup) time.Duration {
	var slowest time.Duration
	for _, task := range group.Tasks {
		slowest = max(slowest, task.ShutdownDelay+*task.KillTimeout)
	}
	return group.ShutdownDelay + slowest
}

// checksGrace is how long a node that has returned has to register its services again.
const checksGrace = 15 * time.Second

// awaitsChecks leaves both allocations of a replica running if the one that has just
// come back would be kept, though it has yet to say whether its checks pass.
func (r *reconciler) awaitsChecks(a, b *structs.Allocation) bool {
	original, replacement := inOrder(a, b)
	if original.NextAllocation == "" || r.keepsByName() || r.health(replacement) <= Failing ||
		!r.services.unlisted(original) || r.survivor(a, b) != original {
		return false
	}
	returned := time.Unix(r.node(original.NodeID).StatusUpdatedAt, 0)
	if !r.postponed(original, returned.Add(checksGrace)) {
		return false
	}
	r.runsOn(original, true)
	r.mark(paced)
	r.mark(watchesUnproven)
	return true
}

func inOrder(a, b *structs.Allocation) (older, younger *structs.Allocation) {
	if newer(a, b) == a {
		return b, a
	}
	return a, b
}

func (r *reconciler) reconcileStrategy() string {
	if r.group.Disconnect == nil {
		return ""
	}
	return r.group.Disconnect.Reconcile
}

// keepsByName reports whether the job says which of two allocations stays, however they do.
func (r *reconciler) keepsByName() bool {
	return r.reconcileStrategy() == "keep_original" || r.reconcileStrategy() == "keep_replacement"
}

// survivor chooses between two allocations of one replica, as when a node comes
// back with one that has been replaced.
func (r *reconciler) survivor(a, b *structs.Allocation) *structs.Allocation {
	original, replacement := inOrder(a, b)
	// Health that is still to be set is no reason to choose.
	originalHealth := min(r.health(original), Unproven)
	replacementHealth := min(r.health(replacement), Unproven)
	oneServesMore := originalHealth != replacementHealth && max(originalHealth, replacementHealth) > Failing
	alike := r.updatesInPlace(original) == r.updatesInPlace(replacement)
	keepOriginal := originalHealth >= replacementHealth
	switch {
	case r.job.Type != structs.JobTypeBatch && oneServesMore && (!alike || !r.keepsByName()):
		// The one that serves more stays. If it is outdated, it is then updated like the others.
	case !r.runsSameTasks(original) && (r.runsSameTasks(replacement) || original.Ended()):
		keepOriginal = false
	case original.Ended(): // batch work that is done need not be done again
		keepOriginal = original.ClientStatus == structs.AllocClientComplete && r.job.Type == structs.JobTypeBatch &&
			original.JobModifyIndex == r.job.JobModifyIndex
	case replacement.Ended():
		keepOriginal = replacement.ClientStatus == structs.AllocClientFailed || r.job.Type != structs.JobTypeBatch
	case !alike: // as when one is a promoted canary
		keepOriginal = r.updatesInPlace(original)
	case r.keepsByName():
		keepOriginal = r.reconcileStrategy() == "keep_original"
	case r.reconcileStrategy() == "longest_running" && replacement.ClientStatus == original.ClientStatus:
		keepOriginal = !runningSince(replacement).Before(runningSince(original))
	}
	if keepOriginal {
		return original
	}
	return replacement
}

// runningSince returns when the last of an allocation's tasks last started.
func runningSince(alloc *structs.Allocation) (since time.Time) {
	for _, task := range alloc.TaskStates {
		for _, moment := range []time.Time{task.StartedAt, task.LastRestart} {
			if moment.After(since) {
				since = moment
			}
		}
	}
	return since
}
