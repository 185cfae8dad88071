// Package scheduler decides what a job needs and where it goes. It does no I/O
// and reads no clock: the same view, request and seed give the same plan.
package scheduler

import (
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/place"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// Request asks for a plan for one job.
type Request struct {
	// Job is canonical and valid, or nil if it is purged. Its JobModifyIndex
	// tells it from other versions.
	Job *structs.Job
	// Allocs are all of the job's allocations, each with its Job set.
	Allocs []*structs.Allocation
	// Kept are the claims on the job's fixed and sticky addresses.
	Kept []*structs.AddressClaim
	// Deployment is the job's latest, if it has one.
	Deployment *structs.Deployment
	// Volume returns a CSI volume of the job's namespace, or nil, with all that have
	// a claim on it. If Volume is nil, there are no volumes.
	Volume func(id string) (*structs.CSIVolume, []*structs.Allocation)
	// Holders, if set, lets the job preempt. It returns a node's unreleased allocations.
	Holders func(nodeID string) []*structs.Allocation
	// Services, if set, yields what an allocation of any job has registered, with the status of its checks.
	Services func(allocID string) iter.Seq[*structs.ServiceRegistration]
	Now      time.Time
	// Seed decides IDs and dynamic ports. It must differ between plans.
	Seed [32]byte
	// Limit is about how many allocations the plan may change; 0 means any number.
	Limit int
	// Survey, if set, asks for the Findings of each group.
	Survey *Survey
	// DryRun, if set, asks only for the plan's Groups. Memory then follows the cluster, and not the job's count.
	// It is called now and then, and returns false to give up, which leaves the answer incomplete.
	DryRun func() bool
}

// Schedule returns the plan for a job, leaving the view as it was.
func Schedule(cluster *Cluster, request Request) *Plan {
	b := builder{
		plan:   &Plan{Groups: map[string]*Outcome{}, predecessors: map[*structs.Allocation]*structs.Allocation{}},
		budget: request.Limit, view: cluster.Cluster, preempts: request.Holders != nil, evicted: map[string]bool{},
	}
	b.dryRun, b.limited = request.DryRun, request.Limit > 0
	if !b.limited {
		b.budget = math.MaxInt32
	}
	random := rand.NewChaCha8(request.Seed)
	// Every group is reconciled before any is placed, since a constraint on
	// the job counts the allocations of all.
	groups, deployment := b.reconcile(request, random)

	session := cluster.Begin(request.Job, b.replicas(request, groups), request.Kept, random)
	defer session.Close()
	session.Lookup = place.Lookup{Volume: request.Volume, Holders: request.Holders, Services: request.Services}
	for _, group := range groups {
		b.placeGroup(session, group)
		b.explainAbsence(session, request.Job, group)
		if request.Job.Type == structs.JobTypeSystem {
			b.expect(deployment, group)
		}
	}
	if b.plan.Size() > 0 && slices.ContainsFunc(groups, func(g pending) bool { return g.changes.Tentative }) {
		b.plan.More = true
	}
	b.plan.FreesAddresses = slices.ContainsFunc(request.Kept, func(claim *structs.AddressClaim) bool {
		return ipam.BeyondCount(request.Job, claim) && !slices.Contains(b.plan.Deferred, claim.TaskGroup)
	})
	if request.Survey != nil {
		b.survey(session, request, groups)
	}
	if b.plan.Size() > 0 {
		b.plan.explanations = nil // they do not allow for it
	}
	return b.plan
}

// reconcile adds the changes that need no node, and returns the groups that
// may have replicas to place, with the deployment of the job's version.
func (b *builder) reconcile(request Request, random *rand.ChaCha8) ([]pending, *structs.Deployment) {
	byGroup := map[string][]*structs.Allocation{}
	for _, alloc := range request.Allocs {
		byGroup[alloc.TaskGroup] = append(byGroup[alloc.TaskGroup], alloc)
	}
	var groups []pending
	job := request.Job
	context := reconcile.Context{
		Job: job, Deployment: request.Deployment, Services: request.Services, Now: request.Now, Limit: b.budget,
	}
	if b.dryRun != nil {
		context.Limit = len(request.Allocs) + listedInDryRun
	}
	if job != nil && !job.Stop {
		context.OldestRunning = reconcile.OldestRunning(request.Allocs)
		for _, group := range job.TaskGroups {
			groups = append(groups, pending{spec: group, target: b.target(job, group)})
		}
		if context.Deployment == nil || context.Deployment.JobModifyIndex != job.JobModifyIndex {
			context.Deployment = newDeployment(job, groups, byGroup, random)
			b.plan.Deployment = context.Deployment
		}
		groups = append(groups, b.removedGroups(context, byGroup)...)
	}
	for i := range groups {
		group := &groups[i]
		group.changes = context.Group(group.spec, byGroup[group.spec.Name], group.target)
		if b.dryRun != nil {
			listRest(group.changes)
		}
		group.outcome = b.add(group.spec.Name, group.changes)
		delete(byGroup, group.spec.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(byGroup)) {
		b.add(name, reconcile.StopAll(job, byGroup[name], b.view.Node))
	}
	return groups, context.Deployment
}

// replicas sorts the job's allocations by what becomes of them in the plan so far.
func (b *builder) replicas(request Request, groups []pending) place.Replicas {
	replicas := place.Replicas{Leaving: map[*structs.Allocation]bool{}}
	if !slices.ContainsFunc(groups, func(g pending) bool { return len(g.changes.Place) > 0 }) && request.Survey == nil {
		return replicas // nothing will count them
	}
	for _, group := range groups {
		replicas.Live = append(replicas.Live, group.changes.Live...)
		for _, alloc := range group.changes.Leaving {
			replicas.Leaving[alloc] = true
		}
	}
	addStopping := func(alloc *structs.Allocation) {
		node := b.view.Node(alloc.NodeID)
		if !alloc.Ended() && !alloc.Withheld() && node != nil && node.Status != structs.NodeStatusDown {
			replicas.Stopping = append(replicas.Stopping, alloc)
		}
	}
	for _, alloc := range request.Allocs {
		if alloc.Phase() == structs.PhaseStopping {
			addStopping(alloc)
		}
	}
	for _, stop := range b.plan.Stop {
		addStopping(stop.Alloc)
	}
	return replicas
}

func (b *builder) target(job *structs.Job, group *structs.TaskGroup) *place.Target {
	target := b.view.Target(job, group)
	if b.preempts {
		target.MayPreempt()
	}
	return target
}

// pending is a group that is reconciled but not placed.
type pending struct {
	spec     *structs.TaskGroup
	target   *place.Target
	changes  *reconcile.Changes
	outcome  *Outcome
	replicas []reconcile.Replica // those of changes that run target's version
}

type builder struct {
	plan     *Plan
	budget   int
	view     *place.Cluster
	preempts bool
	evicted  map[string]bool

	limited bool
	// effortEnd is the view's Effort at which a limited plan is closed. Its first placement sets it.
	effortEnd int
	dryRun    func() bool
	tried     int
	// firstUnplaced has, by group, the first of a replica's copies that found no node.
	firstUnplaced map[string]*reconcile.Replica
}

// planEffort bounds the work of a plan's placements at a few milliseconds. It is met by those that are dear, such as preemptors.
const planEffort = 12_000

// spend reports whether the plan may change one more allocation.
func (b *builder) spend() bool {
	if b.budget == 0 || b.effortEnd > 0 && b.view.Effort() > b.effortEnd {
		b.plan.More = true
		return false
	}
	b.budget--
	return true
}

// add takes over the changes that need no node.
func (b *builder) add(group string, changes *reconcile.Changes) *Outcome {
	outcome := &Outcome{
		Ignore: changes.Ignored + len(changes.Postpone), Stop: len(changes.Stop), InPlaceUpdate: len(changes.Update),
		Place: changes.Unlisted, Queued: changes.Unlisted, Holds: holdsOf(changes),
	}
	for i := range changes.Place {
		replica := &changes.Place[i]
		outcome.Queued += replica.Count()
		switch {
		case replica.Migrates():
			outcome.Migrate++
		case replica.Outdated():
			outcome.DestructiveUpdate++
		case replica.Canary():
			outcome.Canary += replica.Count()
		default:
			outcome.Place += replica.Count()
		}
	}
	for _, stop := range changes.Stop {
		if b.spend() {
			b.plan.Stop = append(b.plan.Stop, stop)
		}
	}
	for _, alloc := range changes.Update {
		if b.spend() {
			b.plan.Update = append(b.plan.Update, alloc)
		}
	}
	b.plan.Postpone = append(b.plan.Postpone, changes.Postpone...)
	b.plan.Groups[group] = outcome
	b.plan.More = b.plan.More || changes.Again
	b.plan.Paced = b.plan.Paced || changes.Paced
	if changes.HasExtras {
		b.plan.Deferred = append(b.plan.Deferred, group)
	}
	b.plan.WatchesUnproven = b.plan.WatchesUnproven || changes.WatchesUnproven
	return outcome
}

// placeGroup places a group's replicas and, if none finds room, does what may help.
func (b *builder) placeGroup(session *place.Session, group pending) {
	queued := group.outcome.Queued
	var stuck *place.Group
	for _, part := range b.byVersion(group) {
		stuck = b.place(session, part) // the last part has the job's own version
	}
	switch changes := group.changes; {
	case group.outcome.Failure == nil:
	case group.outcome.Queued < queued || len(changes.Update) > 0:
		// They count against the pace from now on, which may hold back the one that failed.
		b.plan.More = b.plan.More || changes.Paced
	case stuck != nil && b.yield(stuck, group):
	case len(changes.HeldUpdates) > 0:
		group.replicas = changes.HeldUpdates
		group.outcome.Ignore -= len(changes.HeldUpdates)
		group.outcome.DestructiveUpdate += len(changes.HeldUpdates)
		group.outcome.Queued += len(changes.HeldUpdates)
		changes.Holds[reconcile.HeldForPace] -= len(changes.HeldUpdates)
		group.outcome.Holds = holdsOf(changes)
		queued = group.outcome.Queued
		b.place(session, group)
		b.plan.More = b.plan.More || group.outcome.Queued < queued
	}
}

// yield stops replicas beyond the count that are in the way of those within it, and reports whether there are any.
func (b *builder) yield(stuck *place.Group, group pending) bool {
	stopped := 0
	for _, stop := range group.changes.Yield {
		if stopped < group.changes.YieldAtOnce && stuck.MayBeInTheWay(stop.Alloc) && b.spend() {
			b.plan.Stop = append(b.plan.Stop, stop)
			stopped++
		}
	}
	group.outcome.Stop += stopped
	group.outcome.Ignore -= stopped
	return stopped > 0
}

// place returns the placer if a replica found no room.
func (b *builder) place(session *place.Session, group pending) (stuck *place.Group) {
	replicas := group.replicas
	if len(replicas) == 0 {
		return nil
	}
	placer := session.Group(group.target, replicas, b.budget)
	var failed, lastFailed bool
	for next := range b.each(replicas) {
		if !b.spend() {
			break
		}
		replica, alloc := placeOrFallBack(placer, group, next)
		lastFailed = alloc == nil
		if lastFailed {
			b.budget++
			failed = true
			b.noteUnplaced(group.spec.Name, next)
			continue
		}
		if b.limited && b.effortEnd == 0 {
			b.effortEnd = b.view.Effort() + planEffort
		}
		if replica.Copies == 0 {
			b.plan.Place = append(b.plan.Place, alloc)
		}
		group.outcome.Queued--
		if replica.Because == 0 {
			group.changes.Occupied++
		}
		for _, victim := range alloc.Evicts {
			if !b.evicted[victim] {
				b.evicted[victim] = true
				group.outcome.Preemptions++
			}
		}
		// A CSI plugin that has returned to a draining node may have to be replaced elsewhere, too.
		if last := replica.Previous; last != nil && last.NodeID == alloc.NodeID && b.view.Node(alloc.NodeID).Draining() {
			b.plan.More = true
		}
		if replica.Predecessor != nil {
			b.plan.predecessors[alloc] = replica.Predecessor
		}
		// Only now, so that a version for which there is no room leaves the old one running.
		if replica.Because != 0 {
			b.plan.Stop = append(b.plan.Stop, Stop{Alloc: replica.Previous, Cause: replica.Because})
		}
	}
	b.plan.Placements = append(b.plan.Placements, placer.Placed...)
	if failed {
		b.fail(placer, group)
		stuck = placer
	}
	// The unlisted replicas are like the last one listed.
	b.plan.More = b.plan.More || group.changes.Unlisted > 0 && !lastFailed && !replicas[0].Retained
	return stuck
}

// placeOrFallBack keeps a replica that cannot leave a draining node, or be updated on its own, from holding up the others.
func placeOrFallBack(placer *place.Group, group pending, replica *reconcile.Replica) (*reconcile.Replica, *structs.Allocation) {
	for ; replica != nil; replica = group.changes.NextFallback(replica) {
		if alloc := placer.Place(replica); alloc != nil {
			return replica, alloc
		}
	}
	return nil, nil
}

// explainAbsence makes a system job that no node can run wait with a reason,
// though it is no failure for such a job to pass over some nodes.
func (b *builder) explainAbsence(session *place.Session, job *structs.Job, group pending) {
	wanted := *group.spec.Count > 0 && (job.Type == structs.JobTypeSystem || job.Type == structs.JobTypeSysBatch)
	if outcome := group.outcome; wanted && outcome.Ignore+outcome.Place+outcome.InPlaceUpdate+outcome.DestructiveUpdate == 0 {
		outcome.Queued = 1
		b.fail(session.Group(group.target, nil, 0), group)
	}
}

func (b *builder) fail(placer *place.Group, group pending) {
	group.outcome.Failure = placer.Explain(group.outcome.Queued)
	b.plan.unmet = append(b.plan.unmet, group.target.Ask)
	if b.plan.Size() == 0 && b.dryRun == nil {
		b.plan.explanations = append(b.plan.explanations, placer.Explanation())
	}
}
