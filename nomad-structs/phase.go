package structs

// Phase is where an allocation is in its life. It follows from the stored fields, which only the
// transitions in internal/server/state/alloc_transitions.go change. These invariants hold:
//
//   - The phase only advances, though it may skip, and PhaseUnknown may return to PhaseAssigned.
//   - Before PhaseAssigned the ClientStatus is pending. A stop then goes straight to PhaseVacated or beyond.
//   - Vacated implies Ended. Released is the same as Vacated with nothing attached.
//   - An allocation with a Successor or a PreemptedBy has been told to stop, and none has both.
type Phase uint8

// The phases, in order.
const (
	// PhaseBlocked waits for a predecessor or for evicted allocations to give up what it needs.
	PhaseBlocked Phase = iota
	// PhaseAttaching waits for a provider to attach its ENI or volumes.
	PhaseAttaching
	// PhaseAssigned has been handed to its node, and is starting or running.
	PhaseAssigned
	// PhaseUnknown may still run on a node that has fallen silent.
	PhaseUnknown
	// PhaseStopping has been told to stop, and its tasks have yet to end.
	PhaseStopping
	// PhaseEnded is complete, failed or lost. Its node has yet to confirm that nothing of it is left.
	PhaseEnded
	// PhaseVacated is gone from its node, and waits for a provider to detach its ENI or volumes.
	PhaseVacated
	// PhaseReleased holds nothing.
	PhaseReleased
)

// Phase returns where the allocation is in its life.
func (a *Allocation) Phase() Phase {
	switch {
	case a.Released:
		return PhaseReleased
	case a.Vacated:
		return PhaseVacated
	case a.Ended():
		return PhaseEnded
	case a.ToldToStop():
		return PhaseStopping
	case a.ClientStatus == AllocClientUnknown:
		return PhaseUnknown
	case a.Blocked():
		return PhaseBlocked
	case a.Withheld():
		return PhaseAttaching
	}
	return PhaseAssigned
}

// Live reports whether the allocation runs, is about to, or may: its phase is before PhaseStopping.
func (a *Allocation) Live() bool { return !a.ToldToStop() && !a.Ended() }

// Ended reports whether the allocation's tasks are finished or lost: its phase is PhaseEnded or later.
func (a *Allocation) Ended() bool {
	return a.ClientStatus == AllocClientComplete || a.ClientStatus == AllocClientFailed || a.ClientStatus == AllocClientLost
}

// ToldToStop tells an allocation that the servers stopped from one that is live or has ended by itself.
func (a *Allocation) ToldToStop() bool { return a.DesiredStatus != AllocDesiredRun }

// Blocked reports whether the allocation is in PhaseBlocked. Nothing is attached for it until that ends.
func (a *Allocation) Blocked() bool { return a.WaitsFor != "" || len(a.Evicts) > 0 }

// Withheld reports whether the allocation's node has not been told of it: its phase
// is before PhaseAssigned, or it was given up while it was attaching.
func (a *Allocation) Withheld() bool {
	return a.Blocked() || a.anyStage(func(s AttachStage) bool { return s == AttachWanted })
}

// MayHaveSuccessor reports whether a new allocation may wait for this one once it is told to stop.
// Its room must be its own, so that successors form no chain, and not be promised to another.
func (a *Allocation) MayHaveSuccessor() bool {
	return !a.Blocked() && a.Successor == "" && a.PreemptedBy == ""
}

// MayBeEvicted reports whether a preemptor may count on the allocation's room. Several may share a victim.
func (a *Allocation) MayBeEvicted() bool {
	return !a.Blocked() && a.Successor == "" && (!a.ToldToStop() || a.PreemptedBy != "")
}
