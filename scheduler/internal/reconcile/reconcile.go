// Package reconcile compares a job with its allocations and decides what must
// change, without deciding where.
package reconcile

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Nodes is the cluster as one group sees it.
type Nodes interface {
	// Node returns a node, or nil.
	Node(id string) *structs.Node
	// Feasible reports whether the job's pool, datacenters and constraints allow a node.
	Feasible(id string) bool
	// Candidates yields the nodes that would take a new replica if they had room.
	Candidates() iter.Seq[*structs.Node]
	// UsesPlugin reports whether any allocation on a node holds a volume of a CSI plugin.
	UsesPlugin(nodeID, plugin string) bool
	// MissesPlugin reports whether a draining node needs the CSI plugin that an allocation ran there.
	MissesPlugin(last *structs.Allocation) bool
	// LeastPreferred returns the count of candidates, which are in order of index, that
	// the group's spreads and affinities would miss least, beside those that stay.
	LeastPreferred(staying, candidates []*structs.Allocation, count int) map[*structs.Allocation]bool
}

// Context is what the groups of a job have in common.
type Context struct {
	Job        *structs.Job        // not stopped
	Deployment *structs.Deployment // that of the job's version, or nil
	Services   Registry
	// OldestRunning is what the function of that name returns for the job.
	OldestRunning uint64
	Now           time.Time
	// Limit is how many of the replicas that need placing are listed at least, if there are so many.
	Limit int
}

// Group returns the changes for a group.
func (c Context) Group(group *structs.TaskGroup, allocs []*structs.Allocation, nodes Nodes) *Changes {
	r := newReconciler(c.Job, group, nodes)
	r.now = c.Now
	r.services = c.Services
	r.rollout = rolloutOf(c.Deployment, group)
	r.oldestRunning = c.OldestRunning
	if c.Job.Type == structs.JobTypeSystem || c.Job.Type == structs.JobTypeSysBatch {
		r.onEachNode(allocs)
	} else {
		r.byCount(r.reconcileCanaries(allocs, c.Limit), c.Limit)
	}
	r.assignRollouts()
	return &r.Changes
}

func newReconciler(job *structs.Job, group *structs.TaskGroup, nodes Nodes) *reconciler {
	return &reconciler{job: job, group: group, nodes: nodes, same: map[*structs.Job]bool{job: true}}
}

type reconciler struct {
	Changes
	job      *structs.Job
	group    *structs.TaskGroup
	nodes    Nodes
	services Registry
	now      time.Time
	same     map[*structs.Job]bool // whether a version's tasks are those of job

	rollout
	oldestRunning uint64
	indexes       indexes
	// updates and migrations would replace running allocations, and wait for pace.
	updates, migrations []Replica
	holders             []*structs.Allocation
	// Of the replicas without a holder, missing ones had one, and fresh ones are to be added now.
	missing, fresh int
}

func (r *reconciler) byCount(allocs []*structs.Allocation, limit int) {
	r.indexes = r.chooseIndexes(allocs)
	below := r.indexes.below
	slots, above := slotsFor(allocs, below), make(map[int]*slot, len(r.indexes.above))
	for index := range r.indexes.above {
		above[index] = &slot{}
	}
	var surplus []*structs.Allocation
	for _, alloc := range allocs {
		switch {
		case alloc.Index < below:
			r.addToSlot(&slots[alloc.Index], alloc)
		case above[alloc.Index] != nil:
			r.addToSlot(above[alloc.Index], alloc)
		default:
			surplus = append(surplus, alloc)
		}
	}
	for index := range slots {
		r.fill(&slots[index], Replica{Index: index})
	}
	for _, index := range slices.Sorted(maps.Keys(above)) {
		r.fill(above[index], Replica{Index: index})
	}
	if r.unpromoted {
		r.hold(r.updateHold(), below-len(slots))
	} else {
		r.fresh += below - len(slots)
	}
	r.hold(HeldUntilProven, len(r.indexes.extra))
	r.stopSurplus(surplus)
	r.pace(limit)
	// The replicas that can inherit, or have run before, get the room first.
	slices.SortStableFunc(r.Place, func(a, b Replica) int { return a.rank() - b.rank() })
	if !r.unpromoted {
		r.addFresh(Replica{Index: len(slots)}, below, limit)
	}
}

// slotsFor returns those of count slots that have a history, and the gaps between them.
func slotsFor(allocs []*structs.Allocation, count int) []slot {
	used := 0
	for _, alloc := range allocs {
		used = max(used, min(alloc.Index+1, count))
	}
	return make([]slot, used)
}

// addFresh asks for replicas like first, from its index up to count, and lists limit of them.
func (r *reconciler) addFresh(first Replica, count, limit int) {
	wanted := count - first.Index
	listed := min(wanted, limit)
	for range listed {
		r.Place = append(r.Place, first)
		first.Index++
	}
	r.Unlisted += wanted - listed
	if wanted > listed {
		r.Rest = first
		r.Rest.Copies = wanted - listed
	}
}

// rank orders the replicas of a group for placement.
func (r *Replica) rank() int {
	switch {
	case r.Predecessor != nil:
		return 0
	case r.Previous != nil:
		return 1
	}
	return 2
}

func (r *reconciler) onEachNode(allocs []*structs.Allocation) {
	slots := map[string]*slot{}
	var order []string
	for _, alloc := range allocs {
		if slots[alloc.NodeID] == nil {
			slots[alloc.NodeID] = &slot{}
			order = append(order, alloc.NodeID)
		}
		r.addToSlot(slots[alloc.NodeID], alloc)
	}
	if *r.group.Count > 0 {
		for node := range r.nodes.Candidates() {
			r.fill(cmp.Or(slots[node.ID], &slot{}), Replica{NodeID: node.ID})
			delete(slots, node.ID)
		}
	}
	// The view's order of nodes differs between leaders.
	slices.SortFunc(r.updates, func(a, b Replica) int { return cmp.Compare(a.NodeID, b.NodeID) })
	r.fallbacks = r.pace(0)
	// The other nodes take nothing new, but what runs there may stay.
	for _, nodeID := range order {
		s := slots[nodeID]
		switch {
		case s == nil:
		case r.lacksPlugin(s):
			r.fill(s, Replica{NodeID: nodeID})
		case s.holder == nil:
		case r.awaitsRepair(s.holder):
			r.replaceAfterNodeFault(s.holder, Replica{NodeID: nodeID, Previous: s.holder})
		case s.holder.Ended():
			if r.job.Type == structs.JobTypeSysBatch && s.holder.JobModifyIndex == r.job.JobModifyIndex {
				r.Ignored++
			}
		case *r.group.Count == 0:
			r.stop(s.holder, structs.StopNotNeeded)
		case !r.nodes.Feasible(nodeID):
			r.stop(s.holder, structs.StopNodeInfeasible)
		default:
			r.Live = append(r.Live, s.holder)
			r.Ignored++
			if r.has(s.holder) { // its health counts, and must not pass for another node's
				r.Occupied++
			}
		}
	}
}

// fill decides what a slot that should be taken needs.
func (r *reconciler) fill(s *slot, replica Replica) {
	r.stopReplacedPlugins(s)
	if s.holder != nil {
		r.Occupied++
		r.holders = append(r.holders, s.holder)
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
func (r *reconciler) fillEmpty(s *slot, replica Replica) {
	mayStillRun := slices.ContainsFunc(s.stranded, r.mayStillRun)
	wasTaken := mayStillRun || s.absent != nil || s.last != nil && !stoppedForGood(s.last)
	switch {
	case replica.Canary(), replica.NodeID != "", r.indexes.extra[replica.Index]:
	case wasTaken:
		r.missing++
	case r.unpromoted: // more of the new version waits for its promotion
		r.hold(r.updateHold(), 1)
		return
	default:
		r.fresh++
	}
	switch {
	case mayStillRun:
		r.Ignored++
		r.hold(HeldBySilentNode, 1)
	case s.absent != nil:
		r.replaceAbsent(s.absent, replica)
	default:
		replica.Previous, replica.Predecessor = s.last, s.leaving
		if s.last != nil && s.last.ClientStatus == structs.AllocClientLost {
			replica.Reschedules = s.last.Reschedules // a lost node does not renew its attempts
		}
		r.Place = append(r.Place, replica)
	}
}

// withdraw stops a successor that has not started. Only after that can its
// predecessor take another, so the replica is placed by the next plan.
func (r *reconciler) withdraw(alloc *structs.Allocation, cause structs.StopCause) {
	// Its stop goes first, or losing its predecessor would start it.
	r.Stop = slices.Insert(r.Stop, 0, Stop{Alloc: alloc, Cause: cause})
	r.Unlisted++
	r.Again = true
}

func (r *reconciler) keepCurrent(alloc *structs.Allocation, replica Replica) {
	current := alloc.JobModifyIndex == r.job.JobModifyIndex
	extra := r.isExtra(alloc)
	stale := !current && !extra && !r.updatesInPlace(alloc)
	node := r.nodes.Node(alloc.NodeID)
	leaves := r.job.Type == structs.JobTypeService && node.Draining()
	replica.Previous, replica.Predecessor = alloc, alloc
	switch {
	case alloc.Blocked() && leaves:
		r.withdraw(alloc, structs.StopMigrated)
		return
	case alloc.Blocked() && stale && !r.held:
		r.withdraw(alloc, structs.StopUpdated)
		return
	case node.Draining() && (leaves || stale) && r.group.MigratesDisk() && feature.AwaitsUpgrade(alloc, node):
		r.Ignored++
		r.hold(HeldForUpgrade, 1)
	case leaves && r.pluginInUse(alloc):
		r.replacePlugin(replica)
		return
	case leaves:
		replica.Because = structs.StopMigrated
		r.migrations = append(r.migrations, replica)
	case stale:
		replica.Because = structs.StopUpdated
		r.updates = append(r.updates, replica)
	case (!current || r.lacks(alloc)) && !r.unpromoted && !extra: // only canaries join a deployment before its promotion
		r.Update = append(r.Update, alloc)
	default:
		r.Ignored++
	}
	r.Live = append(r.Live, alloc)
	if leaves || extra || stale && r.canarying {
		r.Leaving = append(r.Leaving, alloc)
	}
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
		again = changed && !r.held || r.nodes.Node(alloc.NodeID).ModifyIndex > alloc.CreateIndex
	default:
		again = changed
	}
	switch {
	case alloc.NodeFault && (!again || !changed):
		r.replaceAfterNodeFault(alloc, replica)
	case again:
		r.Place = append(r.Place, replica)
	case alloc.ClientStatus == structs.AllocClientFailed && replica.NodeID == "":
		r.reschedule(alloc, replica)
	default:
		r.Ignored++
	}
}

func (r *reconciler) updatesInPlace(alloc *structs.Allocation) bool {
	return r.runsSameTasks(alloc) && r.nodes.Feasible(alloc.NodeID)
}

func (r *reconciler) runsSameTasks(alloc *structs.Allocation) bool {
	same, known := r.same[alloc.Job]
	if !known {
		same = alloc.Job.CreateIndex == r.job.CreateIndex && sameTasks(alloc.Job, alloc.Group(), r.job, r.group)
		r.same[alloc.Job] = same
	}
	return same
}
