package reconcile

import (
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Replica is an allocation that should exist.
type Replica struct {
	Index  int
	NodeID string // set if no other node will do
	// Previous is the allocation that it replaces, if any. If that is not told
	// to stop yet, it is stopped with Because once the replica is placed.
	Previous *structs.Allocation
	Because  structs.StopCause
	// Predecessor is an allocation that must end first, and whose resources it may inherit.
	Predecessor *structs.Allocation
	Reschedules []structs.RescheduleEvent
	Rollout     *structs.Rollout
	// Retained is set if it runs Previous's version, since the job's own awaits promotion or has failed.
	Retained bool
	// Copies, if set, makes it stand for that many replicas, from Index on. Their placements are counted and not kept.
	Copies int

	health Health // of Previous, if the replica is Outdated
}

// Count returns how many replicas it stands for.
func (r *Replica) Count() int { return max(r.Copies, 1) }

// Outdated reports whether the replica replaces one that runs, which is then
// both Previous and Predecessor.
func (r *Replica) Outdated() bool { return r.Because == structs.StopUpdated || r.Migrates() }

// Migrates reports whether the replica takes over from a draining node.
func (r *Replica) Migrates() bool { return r.Because == structs.StopMigrated }

// WaitsFor returns the ID of the replica's predecessor, or "".
func (r *Replica) WaitsFor() string {
	if r.Predecessor == nil {
		return ""
	}
	return r.Predecessor.ID
}

// Canary reports whether the replica runs beside the old version until it is promoted.
func (r *Replica) Canary() bool { return r.Rollout != nil && r.Rollout.Canary }

// Stop is an allocation that should not run.
type Stop struct {
	Alloc *structs.Allocation
	Cause structs.StopCause
	Lost  bool
}

// Postponement is an allocation on which a decision is not due yet.
type Postponement struct {
	Alloc *structs.Allocation
	Until time.Time
}

// Changes is what one group needs.
type Changes struct {
	Stop     []Stop
	Update   []*structs.Allocation // in place
	Postpone []Postponement
	// Place has the replicas to place, replacements first. Unlisted more are
	// wanted, but are not listed until the others are dealt with.
	Place    []Replica
	Unlisted int
	// Rest has as its Copies those of the Unlisted that are new, and need only their turn.
	Rest Replica
	// If none of Place finds room, up to YieldAtOnce of Yield are stopped, if they are in its way.
	Yield       []Stop
	YieldAtOnce int
	// HeldUpdates are updates that wait for the new replicas in Place, unless none of those finds room.
	HeldUpdates []Replica
	// fallbacks are migrations, or a system job's updates, to try in place of a replica that finds no room.
	fallbacks []Replica
	// Again is set if some of the Unlisted replicas can be listed as soon as Stop is applied.
	Again bool
	// HasExtras is set while a lower count is deferred.
	HasExtras bool
	// Tentative is set if which indexes the group keeps may change with any change to the job's allocations.
	Tentative bool
	// Paced is set if running allocations are to be replaced as the health of others allows.
	Paced bool
	// WatchesUnproven is set if it also matters whether allocations serve whose health is not set yet.
	WatchesUnproven bool
	// Live has the allocations that run on, outdated ones included.
	Live []*structs.Allocation
	// Leaving has those of Live that are to be dropped, to leave their node, or to give way to canaries.
	// An allocation that awaits a rolling update is not among them: its successor may well stay where it is.
	Leaving []*structs.Allocation
	// Outdated has the replicas that are to be updated, in this plan or a later one.
	Outdated []Replica
	Ignored  int
	// Holds counts the replicas that wait for something other than a node.
	Holds map[HoldCause]int
	// Occupied counts the replicas that have an allocation, whether or not it runs.
	Occupied int
}

// NextFallback returns the replica to try in place of one that found no room, or nil.
// A stuck replica that does not serve has no fallback: it is down already, and the fallback would be too.
func (c *Changes) NextFallback(stuck *Replica) *Replica {
	boundToNode := stuck.Outdated() && stuck.NodeID != ""
	if !stuck.Migrates() && !boundToNode || stuck.health < Serving || len(c.fallbacks) == 0 {
		return nil
	}
	next := &c.fallbacks[0]
	if next.Retained != stuck.Retained || next.Retained && next.Previous.Job != stuck.Previous.Job {
		return nil // it runs another version
	}
	c.fallbacks = c.fallbacks[1:]
	return next
}

// StopAll is for the allocations of a group that is no longer wanted.
func StopAll(job *structs.Job, allocs []*structs.Allocation, node func(id string) *structs.Node) *Changes {
	changes, cause := &Changes{}, structs.StopNotNeeded
	if job == nil || job.Stop {
		cause = structs.StopJobStopped
	}
	for _, alloc := range allocs {
		if !changes.lose(alloc, node(alloc.NodeID)) {
			changes.stop(alloc, cause)
		}
	}
	return changes
}

// lose gives up an allocation if its node is down or gone, and reports whether it did.
func (c *Changes) lose(alloc *structs.Allocation, node *structs.Node) bool {
	if alloc.Ended() || !isDown(node) {
		return false
	}
	cause := structs.StopNodeDown
	if stoppedForGood(alloc) { // it must still not be replaced
		cause = alloc.WhyStopped()
	}
	c.Stop = append(c.Stop, Stop{alloc, cause, true})
	return true
}

func isDown(node *structs.Node) bool { return node == nil || node.Status == structs.NodeStatusDown }

// stop leaves alone an allocation that is complete. A failed allocation is told to stop
// too, so that it is not rescheduled later.
func (c *Changes) stop(alloc *structs.Allocation, cause structs.StopCause) {
	if !alloc.ToldToStop() && alloc.ClientStatus != structs.AllocClientComplete {
		c.Stop = append(c.Stop, Stop{Alloc: alloc, Cause: cause})
	}
}
