package reconcile

import (
	"slices"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// keptReschedules is how much history an unlimited policy keeps for its delays.
const keptReschedules = 5

// A replica is replaced at once after its first promptNodeFaults within nodeFaultMemory. Then a delay doubles.
const (
	promptNodeFaults  = 3
	nodeFaultMemory   = 15 * time.Minute
	maxNodeFaultDelay = time.Minute
	keptNodeFaults    = 9 // enough to reach the longest delay
)

// reschedule applies the group's policy to a failed allocation. The attempt is
// counted only once the replacement is placed, so waiting for room costs none.
func (r *reconciler) reschedule(alloc *structs.Allocation, replica Replica) {
	policy, failedAt := r.group.ReschedulePolicy, time.Unix(0, alloc.EndTime)
	attempts := alloc.RescheduleAttempts()
	history := attempts[max(0, len(attempts)-keptReschedules):]
	if !*policy.Unlimited {
		history = slices.DeleteFunc(slices.Clone(attempts), func(event structs.RescheduleEvent) bool {
			return failedAt.Sub(time.Unix(0, event.RescheduleTime)) >= *policy.Interval
		})
		if len(history) >= *policy.Attempts {
			r.mark(ignored)
			r.hold(HeldOutOfAttempts)
			return
		}
	}
	delay := nextDelay(policy, attempts, failedAt)
	if r.postponed(alloc, failedAt.Add(delay)) {
		r.hold(HeldForReschedule)
		return
	}
	replica.Because = structs.StopRescheduled
	replica.Reschedules = append(slices.Clip(history), structs.RescheduleEvent{
		RescheduleTime: r.now.UnixNano(), PrevAllocID: alloc.ID, PrevNodeID: alloc.NodeID, Delay: int64(delay),
	})
	r.want(replica)
}

// replaceAfterNodeFault ignores the group's policy, since the job is not to blame. A replica
// that meets one fault after another backs off, or a node that stays open would spin on it.
func (r *reconciler) replaceAfterNodeFault(alloc *structs.Allocation, replica Replica) {
	failedAt := time.Unix(0, alloc.EndTime)
	faults := slices.DeleteFunc(slices.Clone(alloc.Reschedules), func(event structs.RescheduleEvent) bool {
		return !event.NodeFault || failedAt.Sub(time.Unix(0, event.RescheduleTime)) >= nodeFaultMemory
	})
	faults = faults[max(0, len(faults)-keptNodeFaults):]
	var delay time.Duration
	if len(faults) >= promptNodeFaults {
		delay = min(time.Second<<(len(faults)-promptNodeFaults), maxNodeFaultDelay)
	}
	if len(alloc.ForeignAddresses) > 0 { // The next try has another address, so a run of them is progress.
		delay = min(delay, time.Second)
	}
	if delay > 0 && r.postponed(alloc, failedAt.Add(delay)) {
		r.hold(HeldAfterNodeFaults)
		return
	}
	faults = append(faults, structs.RescheduleEvent{
		RescheduleTime: r.now.UnixNano(), PrevAllocID: alloc.ID, PrevNodeID: alloc.NodeID,
		Delay: int64(delay), NodeFault: true,
	})
	replica.Because = structs.StopNodeFault
	replica.Reschedules = append(alloc.RescheduleAttempts(), faults...)
	r.want(replica)
}

// awaitsRepair reports whether a sysbatch job has yet to run on a node that failed it and is not repaired.
// The job must wait for that, since it would otherwise count as finished.
func (r *reconciler) awaitsRepair(alloc *structs.Allocation) bool {
	if !alloc.NodeFault || r.job.Type != structs.JobTypeSysBatch || *r.group.Count == 0 {
		return false
	}
	return r.nodes().Feasible(alloc.NodeID) && r.node(alloc.NodeID).Schedulable()
}

func nextDelay(policy *structs.ReschedulePolicy, history []structs.RescheduleEvent, failedAt time.Time) time.Duration {
	base := *policy.Delay
	if len(history) == 0 || policy.DelayFunction == structs.DelayFunctionConstant {
		return base
	}
	last := history[len(history)-1]
	delay := time.Duration(last.Delay)
	switch {
	case policy.DelayFunction == structs.DelayFunctionExponential:
		delay *= 2
	case len(history) > 1 && history[len(history)-2].Delay <= last.Delay: // not just after a fresh start
		delay += time.Duration(history[len(history)-2].Delay)
	}
	if ceiling := *policy.MaxDelay; ceiling > 0 && delay > ceiling {
		// Having run for longer than the longest delay, it starts afresh.
		if failedAt.Sub(time.Unix(0, last.RescheduleTime)) > ceiling {
			return base
		}
		return ceiling
	}
	return max(delay, base)
}
