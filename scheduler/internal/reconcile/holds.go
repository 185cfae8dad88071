package reconcile

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// HoldCause is why replicas are not as their job says, though none of them lacks a node. The names are stable.
type HoldCause string

// The causes of holds.
const (
	HeldForPace         HoldCause = "MaxParallel"
	HeldForDrainPace    HoldCause = "MigrateMaxParallel"
	HeldForPromotion    HoldCause = "AwaitingPromotion"
	HeldByPause         HoldCause = "DeploymentPaused"
	HeldByFailure       HoldCause = "DeploymentFailed"
	HeldUntilProven     HoldCause = "CountDeferred"
	HeldAsCover         HoldCause = "CoveringForOthers"
	HeldForPredecessor  HoldCause = "AwaitingRelease"
	HeldForAttachment   HoldCause = "AwaitingAttachment"
	HeldForReschedule   HoldCause = "RescheduleDelay"
	HeldAfterNodeFaults HoldCause = "NodeFaultDelay"
	HeldOutOfAttempts   HoldCause = "NoAttemptsLeft"
	HeldBySilentNode    HoldCause = "NodeSilent"
	HeldForUpgrade      HoldCause = "UpgradeNeeded"
)

// holdCauses are those that a single slot can have. Each has a mark.
var holdCauses = [...]HoldCause{
	HeldForPromotion, HeldByPause, HeldByFailure, HeldForPredecessor, HeldForAttachment,
	HeldForReschedule, HeldAfterNodeFaults, HeldOutOfAttempts, HeldBySilentNode, HeldForUpgrade,
}

var holdMessages = map[HoldCause]string{
	HeldForPace:         "to be updated once enough of the others serve, by the update block's max_parallel",
	HeldForDrainPace:    "to leave a draining node once enough of the others serve, by the migrate block's max_parallel",
	HeldForPromotion:    "to be updated or added once the canaries are promoted",
	HeldByPause:         "not updated while the deployment is paused: resume it",
	HeldByFailure:       "not updated or added, since the deployment has failed: run the job again, or revert it",
	HeldUntilProven:     "beyond the count, to be stopped once the new version is promoted or, without canaries, has a healthy replica",
	HeldAsCover:         "beyond the count, to be stopped once the lower indexes serve",
	HeldForPredecessor:  "placed, to start once what is stopping has released its room, address or volume",
	HeldForAttachment:   "placed, to start once an interface or a volume is attached",
	HeldForReschedule:   "failed, to be replaced after the reschedule block's delay",
	HeldAfterNodeFaults: "failed several times through the fault of nodes, to be replaced within a minute",
	HeldOutOfAttempts:   "failed, with no attempt left in the reschedule block: `berth alloc stop ALLOC` has one replaced",
	HeldBySilentNode:    "on a silent node, and not replaced for now, as the disconnect or reschedule block asks",
	HeldForUpgrade:      "to leave a draining node once that can send their data: upgrade its agent, and all servers",
}

// Message describes the replicas that are held.
func (c HoldCause) Message() string { return holdMessages[c] }

func (c *Changes) hold(cause HoldCause, replicas int) {
	if replicas <= 0 {
		return
	}
	if c.Holds == nil {
		c.Holds = map[HoldCause]int{}
	}
	c.Holds[cause] += replicas
}

func (d *decision) hold(cause HoldCause) {
	d.mark(firstHold + mark(slices.Index(holdCauses[:], cause)))
}

// holdWithheld notes an allocation that its node has yet to be told of.
func (d *decision) holdWithheld(alloc *structs.Allocation) {
	switch alloc.Phase() {
	case structs.PhaseBlocked:
		d.hold(HeldForPredecessor)
	case structs.PhaseAttaching:
		d.hold(HeldForAttachment)
	}
}

func (r *rollout) updateHold() HoldCause {
	switch {
	case r.paused:
		return HeldByPause
	case r.canarying:
		return HeldForPromotion
	case r.held:
		return HeldByFailure
	}
	return HeldForPace
}
