// Package reconcile compares a job with its allocations and decides what must
// change, without deciding where.
package reconcile

import (
	"cmp"
	"iter"
	"slices"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Why allocations are stopped.
const (
	notNeeded       = "alloc not needed due to job update"
	jobStopped      = "alloc not needed as the job is stopped"
	updated         = "alloc is being updated due to job update"
	rescheduled     = "alloc was rescheduled because it failed"
	replaced        = "alloc was replaced because it ended"
	nodeLost        = "alloc is lost since its node is down"
	duplicate       = "alloc not needed as another one runs in its place"
	predecessorLost = "alloc cannot start since the one that it replaces is on a lost node"
	migrated        = structs.AllocMigrating
	canaryDropped   = "alloc not needed as its deployment was not promoted"
	unsuited        = "alloc not needed as its node no longer suits the job"
)

// Nodes is the cluster as one group sees it.
type Nodes interface {
	// Node returns a node, or nil.
	Node(id string) *structs.Node
	// Suits reports whether the job's pool, datacenters and constraints allow a node.
	Suits(id string) bool
	// Candidates yields the nodes that would take a new replica if they had room.
	Candidates() iter.Seq[*structs.Node]
	// UsesPlugin reports whether any allocation on a node holds a volume of a CSI plugin.
	UsesPlugin(nodeID, plugin string) bool
}

// Group returns the changes for a group of a job that is not stopped. It lists
// at least limit of the replicas that need placing, if there are so many.
// deployment is that of the job's version, or nil.
func Group(job *structs.Job, group *structs.TaskGroup, deployment *structs.Deployment, allocs []*structs.Allocation, nodes Nodes, now time.Time, limit int) *Changes {
	r := newReconciler(job, group, nodes)
	r.now, r.rollout = now, rolloutOf(deployment, group)
	if job.Type == structs.JobTypeSystem || job.Type == structs.JobTypeSysBatch {
		r.onEachNode(allocs)
	} else {
		r.byCount(r.tendCanaries(allocs, limit), limit)
	}
	r.enrol()
	return &r.Changes
}

func newReconciler(job *structs.Job, group *structs.TaskGroup, nodes Nodes) *reconciler {
	return &reconciler{job: job, group: group, nodes: nodes, same: map[*structs.Job]bool{job: true}}
}

type reconciler struct {
	Changes
	job   *structs.Job
	group *structs.TaskGroup
	nodes Nodes
	now   time.Time
	same  map[*structs.Job]bool // whether a version's tasks are those of job

	rollout
	// updates and migrations would replace running allocations, and wait for pace.
	updates, migrations []Replica
	holders             []*structs.Allocation
}

func (r *reconciler) byCount(allocs []*structs.Allocation, limit int) {
	count := *r.group.Count
	seats := seatsFor(allocs, count)
	var surplus []*structs.Allocation
	for _, alloc := range allocs {
		if alloc.Index < count {
			r.admit(&seats[alloc.Index], alloc)
		} else {
			surplus = append(surplus, alloc)
		}
	}
	unfilled := 0
	for index := range seats {
		s, asked := &seats[index], len(r.Place)
		if r.fill(s, Replica{Index: index}); len(r.Place) > asked || s.holder != nil && worth(s.holder) == 0 {
			unfilled++
		}
	}
	r.shed(surplus, unfilled)
	r.pace(limit)
	// Those that can inherit, or have run before, get the room first.
	slices.SortStableFunc(r.Place, func(a, b Replica) int { return a.turn() - b.turn() })
	if !r.onTrial {
		r.addFresh(Replica{Index: len(seats)}, count, limit)
	}
}

// seatsFor returns those of count seats that have a history, and the gaps between them.
func seatsFor(allocs []*structs.Allocation, count int) []seat {
	used := 0
	for _, alloc := range allocs {
		used = max(used, min(alloc.Index+1, count))
	}
	return make([]seat, used)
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
}

func (r *Replica) turn() int {
	switch {
	case r.Predecessor != nil:
		return 0
	case r.Previous != nil:
		return 1
	}
	return 2
}

func (r *reconciler) onEachNode(allocs []*structs.Allocation) {
	seats := map[string]*seat{}
	var order []string
	for _, alloc := range allocs {
		if seats[alloc.NodeID] == nil {
			seats[alloc.NodeID], order = &seat{}, append(order, alloc.NodeID)
		}
		r.admit(seats[alloc.NodeID], alloc)
	}
	if *r.group.Count > 0 {
		for node := range r.nodes.Candidates() {
			r.fill(cmp.Or(seats[node.ID], &seat{}), Replica{NodeID: node.ID})
			delete(seats, node.ID)
		}
	}
	// The view's order of nodes differs between leaders.
	slices.SortFunc(r.updates, func(a, b Replica) int { return cmp.Compare(a.NodeID, b.NodeID) })
	r.understudies = r.pace(0)
	// The other nodes take nothing new, but what runs there may stay.
	for _, nodeID := range order {
		s := seats[nodeID]
		switch {
		case s == nil || s.holder == nil:
		case s.holder.Ended():
			if r.job.Type == structs.JobTypeSysBatch && s.holder.JobModifyIndex == r.job.JobModifyIndex {
				r.Ignored++
			}
		case *r.group.Count == 0:
			r.stop(s.holder, notNeeded)
		case !r.nodes.Suits(nodeID):
			r.stop(s.holder, unsuited)
		default:
			r.Live, r.Ignored = append(r.Live, s.holder), r.Ignored+1
			if r.has(s.holder) { // its health counts, and must not pass for another node's
				r.Seated++
			}
		}
	}
}

// fill decides what a seat that should be taken needs.
func (r *reconciler) fill(s *seat, replica Replica) {
	if s.holder != nil {
		r.Seated, r.holders = r.Seated+1, append(r.holders, s.holder)
	}
	switch {
	case s.holder == nil && slices.ContainsFunc(s.stranded, r.mayStillRun):
		r.Ignored++
	case s.holder == nil && s.absent != nil:
		r.standIn(s.absent, replica)
	case s.holder == nil:
		replica.Previous, replica.Predecessor = s.last, s.leaving
		if s.last != nil && s.last.ClientStatus == structs.AllocClientLost {
			replica.Reschedules = s.last.Reschedules // a lost node does not renew its attempts
		}
		if s.last != nil && !retired(s.last) || !r.onTrial || replica.Canary() { // more of the new version waits for its promotion
			r.Place = append(r.Place, replica)
		}
	case s.holder.Ended():
		r.afterEnd(s.holder, replica)
	case slices.ContainsFunc(s.stranded, func(a *structs.Allocation) bool { return r.bars(a, s.holder) }):
		r.withdraw(s.holder, predecessorLost)
	default:
		r.keepCurrent(s.holder, replica)
	}
}

// withdraw stops a successor that has not started. Only after that can its
// predecessor take another, so the replica is placed by the next plan.
func (r *reconciler) withdraw(alloc *structs.Allocation, description string) {
	// It goes first, or losing its predecessor would start it.
	r.Stop = slices.Insert(r.Stop, 0, Stop{Alloc: alloc, Description: description})
	r.Unlisted, r.Again = r.Unlisted+1, true
}

func (r *reconciler) keepCurrent(alloc *structs.Allocation, replica Replica) {
	current := alloc.JobModifyIndex == r.job.JobModifyIndex
	stale, leaves := !current && !r.updatesInPlace(alloc), r.job.Type == structs.JobTypeService && r.nodes.Node(alloc.NodeID).Draining()
	replica.Previous, replica.Predecessor = alloc, alloc
	switch {
	case alloc.Blocked() && leaves:
		r.withdraw(alloc, migrated)
		return
	case alloc.Blocked() && stale && !r.held:
		r.withdraw(alloc, updated)
		return
	case leaves && r.pluginInUse(alloc):
		r.replacePlugin(replica)
		return
	case leaves:
		replica.Because = migrated
		r.migrations = append(r.migrations, replica)
	case stale:
		replica.Because = updated
		r.updates = append(r.updates, replica)
	case (!current || r.lacks(alloc)) && !r.onTrial: // only canaries join a deployment before its promotion
		r.Update = append(r.Update, alloc)
	default:
		r.Ignored++
	}
	r.Live = append(r.Live, alloc)
}

func (r *reconciler) afterEnd(alloc *structs.Allocation, replica Replica) {
	replica.Previous, replica.Because = alloc, replaced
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
	case again:
		r.Place = append(r.Place, replica)
	case alloc.ClientStatus == structs.AllocClientFailed && replica.NodeID == "":
		r.reschedule(alloc, replica)
	default:
		r.Ignored++
	}
}

func (r *reconciler) updatesInPlace(alloc *structs.Allocation) bool {
	return r.runsSameTasks(alloc) && r.nodes.Suits(alloc.NodeID)
}

func (r *reconciler) runsSameTasks(alloc *structs.Allocation) bool {
	same, known := r.same[alloc.Job]
	if !known {
		same = alloc.Job.CreateIndex == r.job.CreateIndex && sameTasks(alloc.Job, alloc.Group(), r.job, r.group)
		r.same[alloc.Job] = same
	}
	return same
}
