// Package reconcile compares a job with its allocations and decides what must
// change, without deciding where.
//
// It decides one slot at a time, and keeps each decision as marks in the job's Summary. The rules about
// a whole group, such as its pace, read only the totals of the marks and the first items of their lists.
package reconcile

import (
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Nodes is the cluster as one group sees it.
type Nodes interface {
	// Feasible reports whether the job's pool, datacenters and constraints allow a node.
	Feasible(id string) bool
	// Candidates yields the nodes that would take a new replica if they had room.
	Candidates() iter.Seq[*structs.Node]
	// IsCandidate reports whether Candidates would yield a node.
	IsCandidate(id string) bool
	// UsesPlugin reports whether any allocation on a node holds a volume of a CSI plugin.
	UsesPlugin(nodeID, plugin string) bool
	// MissesPlugin reports whether a draining node needs the CSI plugin that an allocation ran there.
	MissesPlugin(last *structs.Allocation) bool
	// LeastPreferred sets the count of candidates that the group's spreads and affinities would miss least.
	LeastPreferred(candidates Candidates, count int) []bool
}

// decide returns what a slot needs. The result holds until the next call.
func (r *reconciler) decide(s *slot) *decision {
	r.reset(s)
	switch {
	case r.group == nil:
		r.stopUnwanted(s)
	case r.byNode != nil:
		r.decideNode(s)
	case s.canary:
		r.decideCanary(s)
	case r.keeps(s):
		r.fill(r.historyOf(s.allocs), Replica{Index: int(s.position)})
	default:
		r.stopSurplus(s)
	}
	r.markOccupant(s)
	for _, alloc := range s.allocs {
		if !r.premises.stopped && alloc.Phase() == structs.PhaseStopping && MayRun(alloc, r.node(alloc.NodeID)) {
			r.markAlloc(stopping, alloc)
		}
	}
	if r.asksOfPlugins {
		r.mark(volatile)
	}
	return r.decision
}

// MayRun reports whether an allocation that is told to stop may still be running on its node, which may be nil.
func MayRun(alloc *structs.Allocation, node *structs.Node) bool {
	return !alloc.Ended() && !alloc.Withheld() && !isDown(node)
}

func (r *reconciler) stopUnwanted(s *slot) {
	cause := structs.StopNotNeeded
	if r.premises.stopped {
		cause = structs.StopJobStopped
	}
	for _, alloc := range s.allocs {
		if !r.lose(alloc, r.node(alloc.NodeID)) {
			r.stop(alloc, cause)
		}
	}
}

func (r *reconciler) decideNode(on *slot) {
	s, replica := r.historyOf(on.allocs), Replica{NodeID: on.nodeID}
	if *r.group.Count > 0 && r.nodes().IsCandidate(on.nodeID) {
		r.fill(s, replica)
		return
	}
	// The other nodes take nothing new, but what runs there may stay.
	r.unpaced = true
	switch {
	case r.lacksPlugin(s):
		r.fill(s, replica)
	case s.holder == nil:
	case r.awaitsRepair(s.holder):
		replica.Previous = s.holder
		r.replaceAfterNodeFault(s.holder, replica)
	case s.holder.Ended():
		if r.job.Type == structs.JobTypeSysBatch && s.holder.JobModifyIndex == r.job.JobModifyIndex {
			r.mark(ignored)
		}
	case *r.group.Count == 0:
		r.stop(s.holder, structs.StopNotNeeded)
	case !r.nodes().Feasible(on.nodeID):
		r.stop(s.holder, structs.StopNodeInfeasible)
	default:
		r.runsOn(s.holder, false)
		r.mark(ignored)
		if r.has(s.holder) { // its health counts, and must not pass for another node's
			r.mark(occupied)
		}
	}
}

// fill decides what a slot that should be taken needs.
func (r *reconciler) fill(s *history, replica Replica) {
	r.stopReplacedPlugins(s)
	if s.holder != nil {
		r.mark(occupied)
		r.markPace(s.holder)
		r.markHolder(s.holder)
	}
	switch {
	case s.holder == nil:
		r.fillEmpty(s, replica)
	case s.holder.Ended():
		r.afterEnd(s.holder, replica)
	case slices.ContainsFunc(s.stranded, func(a *structs.Allocation) bool { return r.blocks(a, s.holder) }):
		r.withdraw(s.holder, structs.StopPredecessorLost)
	default:
		r.keepCurrent(s.holder, replica)
	}
}

// fillEmpty is fill for a slot without a holder.
func (r *reconciler) fillEmpty(s *history, replica Replica) {
	mayStillRun := slices.ContainsFunc(s.stranded, r.mayStillRun)
	wasTaken := mayStillRun || s.absent != nil || s.last != nil && !stoppedForGood(s.last)
	switch {
	case replica.Canary(), replica.NodeID != "", r.roleOf(r.slot) == extra:
	case wasTaken:
		r.mark(missing)
	case r.unpromoted: // more of the new version waits for its promotion
		r.hold(r.updateHold())
		return
	default:
		r.mark(fresh)
	}
	switch {
	case mayStillRun:
		r.mark(ignored)
		r.hold(HeldBySilentNode)
	case s.absent != nil:
		r.replaceAbsent(s.absent, replica)
	default:
		replica.Previous, replica.Predecessor = s.last, s.leaving
		if s.last != nil && s.last.ClientStatus == structs.AllocClientLost {
			replica.Reschedules = s.last.Reschedules // a lost node does not renew its attempts
		}
		r.want(replica)
	}
}

// withdraw stops a successor that has not started. Only after that can its
// predecessor take another, so the replica is placed by the next plan.
func (r *reconciler) withdraw(alloc *structs.Allocation, cause structs.StopCause) {
	// Its stop goes first, or losing its predecessor would start it.
	r.markStop(toWithdraw, Stop{Alloc: alloc, Cause: cause})
}

func (r *reconciler) keepCurrent(alloc *structs.Allocation, replica Replica) {
	current := alloc.JobModifyIndex == r.job.JobModifyIndex
	isExtra := r.isExtra(alloc)
	stale := !current && !isExtra && !r.updatesInPlace(alloc)
	node := r.node(alloc.NodeID)
	leaves := r.job.Type == structs.JobTypeService && node.Draining()
	replica.Previous, replica.Predecessor = alloc, alloc
	replica.Leaving = leaves || isExtra || stale && r.canarying
	switch {
	case alloc.Blocked() && leaves:
		r.withdraw(alloc, structs.StopMigrated)
		return
	case alloc.Blocked() && stale && !r.held:
		r.withdraw(alloc, structs.StopUpdated)
		return
	case node.Draining() && (leaves || stale) && r.group.MigratesDisk() && feature.AwaitsUpgrade(alloc, node):
		r.mark(ignored)
		r.hold(HeldForUpgrade)
	case leaves && r.pluginInUse(alloc):
		r.replacePlugin(replica)
		return
	case leaves:
		replica.Because = structs.StopMigrated
		r.wantPaced(migrating, replica)
	case stale:
		replica.Because = structs.StopUpdated
		r.wantPaced(outdated, replica)
	case (!current || r.lacks(alloc)) && !r.unpromoted && !isExtra: // only canaries join a deployment before its promotion
		r.markAlloc(toUpdateInPlace, alloc)
	default:
		r.mark(ignored)
	}
	r.runsOn(alloc, replica.Leaving)
	r.holdWithheld(alloc)
}

func (r *reconciler) afterEnd(alloc *structs.Allocation, replica Replica) {
	replica.Previous, replica.Because = alloc, structs.StopReplaced
	changed := alloc.JobModifyIndex != r.job.JobModifyIndex
	var again bool
	switch r.job.Type {
	case structs.JobTypeService:
		again = alloc.ClientStatus != structs.AllocClientFailed || !r.runsSameTasks(alloc) && !r.retains(alloc)
	case structs.JobTypeSystem:
		// There is no reschedule policy. A change to the node since its placement earns one more try.
		again = changed && !r.held || r.node(alloc.NodeID).ModifyIndex > alloc.CreateIndex
	default:
		again = changed
	}
	switch {
	case alloc.NodeFault && (!again || !changed):
		r.replaceAfterNodeFault(alloc, replica)
	case again:
		r.want(replica)
	case alloc.ClientStatus == structs.AllocClientFailed && replica.NodeID == "":
		r.reschedule(alloc, replica)
	default:
		r.mark(ignored)
	}
}

func (r *reconciler) updatesInPlace(alloc *structs.Allocation) bool {
	return r.runsSameTasks(alloc) && r.nodes().Feasible(alloc.NodeID)
}

func (r *reconciler) runsSameTasks(alloc *structs.Allocation) bool {
	version := alloc.Job
	if version == r.job {
		return true
	}
	same, known := r.same[version]
	if !known {
		same = runsAs(version, r.job, r.group)
		if r.same == nil {
			r.same = map[*structs.Job]bool{}
		}
		r.same[version] = same
	}
	return same
}

// runsAs reports whether a version of a job runs a group's tasks as the job does.
func runsAs(version, job *structs.Job, group *structs.TaskGroup) bool {
	return version.CreateIndex == job.CreateIndex && sameTasks(version, version.LookupTaskGroup(group.Name), job, group)
}
