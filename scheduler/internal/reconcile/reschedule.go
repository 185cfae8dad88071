package reconcile

import (
	"slices"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// keptReschedules is how much history an unlimited policy keeps for its delays.
const keptReschedules = 5

// reschedule applies the group's policy to a failed allocation. The attempt is
// counted only once the replacement is placed, so waiting for room costs none.
func (r *reconciler) reschedule(alloc *structs.Allocation, replica Replica) {
	policy, failedAt := r.group.ReschedulePolicy, time.Unix(0, alloc.EndTime)
	history := alloc.Reschedules[max(0, len(alloc.Reschedules)-keptReschedules):]
	if !*policy.Unlimited {
		history = slices.DeleteFunc(slices.Clone(alloc.Reschedules), func(event structs.RescheduleEvent) bool {
			return failedAt.Sub(time.Unix(0, event.RescheduleTime)) >= *policy.Interval
		})
		if len(history) >= *policy.Attempts {
			r.Ignored++
			r.hold(HeldOutOfAttempts, 1)
			return
		}
	}
	delay := nextDelay(policy, alloc.Reschedules, failedAt)
	if r.postponed(alloc, failedAt.Add(delay)) {
		r.hold(HeldForReschedule, 1)
		return
	}
	replica.Because = rescheduled
	replica.Reschedules = append(slices.Clip(history), structs.RescheduleEvent{
		RescheduleTime: r.now.UnixNano(), PrevAllocID: alloc.ID, PrevNodeID: alloc.NodeID, Delay: int64(delay),
	})
	r.Place = append(r.Place, replica)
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
