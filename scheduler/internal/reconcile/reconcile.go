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
}

// Replica is an allocation that should exist.
type Replica struct {
	Index  int
	NodeID string // set if no other node will do
	// Previous is the allocation that it replaces, if any. If that is not told
	// to stop yet, it is stopped with Because once the replica is placed.
	Previous *structs.Allocation
	Because  string
	// Predecessor is an allocation that must end first, and whose resources it may inherit.
	Predecessor *structs.Allocation
	Reschedules []structs.RescheduleEvent
	Rollout     *structs.Rollout
	// Retained is set if it runs Previous's version, since the job's own is on trial or has failed.
	Retained bool
}

// Outdated reports whether the replica replaces one that runs, which is then
// both Previous and Predecessor.
func (r *Replica) Outdated() bool { return r.Because == updated || r.Migrates() }

// Migrates reports whether the replica takes over from a draining node.
func (r *Replica) Migrates() bool { return r.Because == migrated }

// Canary reports whether the replica runs beside the old version, on trial.
func (r *Replica) Canary() bool { return r.Rollout != nil && r.Rollout.Canary }

// Stop is an allocation that should not run.
type Stop struct {
	Alloc       *structs.Allocation
	Description string
	Lost        bool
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
	// understudies are migrations that may take the turn of one that finds no room.
	understudies []Replica
	// Again is set if some of those can be listed as soon as Stop is applied.
	Again bool
	// Paced is set if running allocations are to be replaced as the health of others allows.
	Paced bool
	// Live has the allocations that run on, outdated ones included.
	Live    []*structs.Allocation
	Ignored int
	// Seated counts the replicas that have an allocation, whether or not it runs.
	Seated int
}

// Understudy returns the next replica to try in place of one that found no room, or nil.
// One that serves nobody has none: it is down already, and another would be too.
func (c *Changes) Understudy(stuck *Replica) *Replica {
	if !stuck.Migrates() || worth(stuck.Previous) == 0 || len(c.understudies) == 0 {
		return nil
	}
	next := &c.understudies[0]
	if next.Retained != stuck.Retained || next.Retained && next.Previous.Job != stuck.Previous.Job {
		return nil // it runs another version
	}
	c.understudies = c.understudies[1:]
	return next
}

// StopAll is for the allocations of a group that is no longer wanted.
func StopAll(job *structs.Job, allocs []*structs.Allocation, node func(id string) *structs.Node) *Changes {
	changes, description := &Changes{}, notNeeded
	if job == nil || job.Stop {
		description = jobStopped
	}
	for _, alloc := range allocs {
		if !changes.lose(alloc, node(alloc.NodeID)) {
			changes.stop(alloc, description)
		}
	}
	return changes
}

// lose gives up an allocation if its node is down or gone.
func (c *Changes) lose(alloc *structs.Allocation, node *structs.Node) bool {
	if alloc.Ended() || !isDown(node) {
		return false
	}
	c.Stop = append(c.Stop, Stop{alloc, nodeLost, true})
	return true
}

func isDown(node *structs.Node) bool { return node == nil || node.Status == structs.NodeStatusDown }

// stop leaves alone what has finished well. A failed allocation is told to stop
// too, so that it is not rescheduled later.
func (c *Changes) stop(alloc *structs.Allocation, description string) {
	if alloc.DesiredStatus == structs.AllocDesiredRun && alloc.ClientStatus != structs.AllocClientComplete {
		c.Stop = append(c.Stop, Stop{Alloc: alloc, Description: description})
	}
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

// seat is the history of one replica index or, in a system job, of one node.
type seat struct {
	holder  *structs.Allocation // meant to run, though it may have ended
	last    *structs.Allocation // the newest that is stopped and not replaced
	leaving *structs.Allocation // stopped, not released, and without a successor
	absent  *structs.Allocation // the newest that may be running on a silent node
	// stranded are the others that a node that is down has not released.
	stranded []*structs.Allocation
}

// admit files an allocation under its seat, and stops it if it has no claim to it.
func (r *reconciler) admit(s *seat, alloc *structs.Allocation) {
	node := r.nodes.Node(alloc.NodeID)
	if r.awaits(alloc) {
		s.absent = newer(s.absent, alloc)
		return
	}
	if isDown(node) && !alloc.Vacated && !alloc.Withheld() {
		s.stranded = append(s.stranded, alloc)
	}
	switch {
	case r.lose(alloc, node):
		s.remember(alloc)
	case alloc.DesiredStatus == structs.AllocDesiredStop:
		s.remember(alloc)
		if !alloc.Released && alloc.Successor == "" && alloc.PreemptedBy == "" && alloc.ClientStatus != structs.AllocClientLost && !isDown(node) {
			s.leaving = newer(s.leaving, alloc)
		}
	case s.holder == nil:
		s.holder = alloc
	default:
		surplus := alloc
		if r.survivor(s.holder, alloc) == alloc {
			surplus, s.holder = s.holder, alloc
		}
		if r.runsSameTasks(surplus) {
			r.stop(surplus, duplicate)
		} else { // as when a canary is promoted
			r.stop(surplus, updated)
		}
	}
}

func (s *seat) remember(alloc *structs.Allocation) {
	if alloc.NextAllocation == "" {
		s.last = newer(s.last, alloc)
	}
}

func newer(a, b *structs.Allocation) *structs.Allocation {
	if a == nil || cmp.Or(cmp.Compare(b.CreateIndex, a.CreateIndex), cmp.Compare(b.ID, a.ID)) > 0 {
		return b
	}
	return a
}

func (r *reconciler) byCount(allocs []*structs.Allocation, limit int) {
	count := *r.group.Count
	seats := seatsFor(allocs, count)
	for _, alloc := range allocs {
		if alloc.Index < count {
			r.admit(&seats[alloc.Index], alloc)
		} else if !r.lose(alloc, r.nodes.Node(alloc.NodeID)) {
			r.stop(alloc, notNeeded)
		}
	}
	for index := range seats {
		r.fill(&seats[index], Replica{Index: index})
	}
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
	r.pace(0)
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
