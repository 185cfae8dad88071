// Package scheduler decides what a job needs and where it goes. It does no I/O
// and reads no clock: the same view, request and seed give the same plan.
package scheduler

import (
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/place"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// Summary is what is kept of a job between passes, so that each looks only at what has changed.
// It must be told of every change to the job's allocations, their services, and the nodes.
type Summary = reconcile.Summary

// NewSummary returns the summary of a job, which may be nil, without allocations.
func NewSummary(job *structs.Job) *Summary { return reconcile.NewSummary(job) }

// Request asks for a plan for one job.
type Request struct {
	// Job is canonical and valid, or nil if it is purged. Its JobModifyIndex
	// tells it from other versions.
	Job *structs.Job
	// Summary has the job's allocations, and must suit the job. If it is nil, one is made of Allocs.
	Summary *Summary
	// Allocs are all of the job's allocations, each with its Job set.
	Allocs []*structs.Allocation
	// Effort is about how many changed allocations the pass may look at; 0 means any number.
	Effort int
	// NewDeploymentID is for a deployment that the plan begins. If it is "", Seed decides.
	// Since decisions rest on it, it should stay the same while plans are Unfinished.
	NewDeploymentID string
	// Kept, if set, yields the claims on a group's fixed and sticky addresses, by replica index from the given one.
	Kept func(group string, from int) iter.Seq[*structs.AddressClaim]
	// Deployment is the job's latest, if it has one.
	Deployment *structs.Deployment
	// Volume returns a CSI volume of the job's namespace, or nil, with all that have
	// a claim on it. If Volume is nil, there are no volumes.
	Volume func(id string) (*structs.CSIVolume, []*structs.Allocation)
	// Holders, if set, lets the job preempt. It returns a node's unreleased allocations.
	Holders func(nodeID string) []*structs.Allocation
	// Services, if set, yields what an allocation of any job has registered, with the status of its checks.
	Services func(allocID string) iter.Seq[*structs.ServiceRegistration]
	// Followups, if set, asks for the plan's Postpone. It reports whether a delayed evaluation serves for a time.
	Followups func(evalID string, until time.Time) bool
	Now       time.Time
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

func newBuilder(cluster *Cluster, request Request) *builder {
	b := &builder{
		plan:   &Plan{Groups: map[string]*Outcome{}, predecessors: map[*structs.Allocation]*structs.Allocation{}},
		budget: request.Limit, view: cluster.Cluster, preempts: request.Holders != nil, evicted: map[string]bool{},
		followups: request.Followups, dryRun: request.DryRun, limited: request.Limit > 0,
	}
	if !b.limited {
		b.budget = math.MaxInt32
	}
	return b
}

// Schedule returns the plan for a job, leaving the view as it was.
func Schedule(cluster *Cluster, request Request) *Plan {
	b, random := newBuilder(cluster, request), rand.NewChaCha8(request.Seed)
	// Every group is reconciled before any is placed, since a constraint on
	// the job counts the allocations of all.
	job := b.contextOf(request, random)
	if !b.catchUp(job) {
		return &Plan{Unfinished: true}
	}
	groups := b.addChanges(job)

	session := cluster.Begin(request.Job, b.replicas(groups), random)
	defer session.Close()
	session.Lookup = place.Lookup{Volume: request.Volume, Holders: request.Holders, Services: request.Services, Kept: request.Kept}
	for _, group := range groups {
		b.placeGroup(session, group)
		b.explainAbsence(session, request.Job, group)
		if request.Job.Type == structs.JobTypeSystem {
			b.expect(job.Deployment, group)
		}
	}
	// A new count updates every replica in place, for which those that it adds need not wait.
	for _, group := range groups {
		b.addUpdates(group.changes)
	}
	if b.plan.Size() > 0 && slices.ContainsFunc(groups, func(g pending) bool { return g.changes.Tentative }) {
		b.plan.More = true
	}
	if request.Survey != nil {
		b.survey(session, request, groups)
	}
	if b.plan.Size() > 0 {
		b.plan.explanations = nil // they do not allow for it
	}
	return b.plan
}

// pending is a group that is reconciled but not placed.
type pending struct {
	spec     *structs.TaskGroup
	target   *lazyTarget
	changes  *reconcile.Changes
	outcome  *Outcome
	replicas []reconcile.Replica // those of changes that run target's version
	screen   *place.Screen       // set if it has taken replicas out of changes
}

type builder struct {
	plan     *Plan
	budget   int
	view     *place.Cluster
	preempts bool
	evicted  map[string]bool
	changes  map[string]*reconcile.Changes // by group, wanted or not

	followups reconcile.Followups
	limited   bool
	// effortEnd is the view's Effort at which a limited plan is closed. Its first placement sets it.
	effortEnd int
	dryRun    func() bool
	tried     int
	// firstUnplaced has, by group, the first of a replica's copies that found no node.
	firstUnplaced map[string]*reconcile.Replica
}

// planEffort bounds the work of a plan's placements at a few milliseconds. It is met by those that are dear, such as preemptors.
const planEffort = 12_000

// mayChange reports whether the plan may change one more allocation. If not, another plan must follow it.
func (b *builder) mayChange() bool {
	full := b.budget == 0 || b.effortEnd > 0 && b.view.Effort() > b.effortEnd
	b.plan.More = b.plan.More || full
	return !full
}

// spend is mayChange for an allocation that is about to be changed.
func (b *builder) spend() bool {
	if !b.mayChange() {
		return false
	}
	b.budget--
	return true
}

// add takes over a group's stops and postponements.
func (b *builder) add(group string, changes *reconcile.Changes) *Outcome {
	outcome := &Outcome{
		Ignore: changes.Ignored, Stop: changes.Stopped, InPlaceUpdate: changes.Updated,
		Migrate: changes.Migrated, DestructiveUpdate: changes.Replaced, Canary: changes.Canaries,
		Queued: changes.Wanted + changes.Unlisted, Holds: holdsOf(changes),
	}
	outcome.Place = outcome.Queued - outcome.Migrate - outcome.DestructiveUpdate - outcome.Canary
	for stop := range changes.Stops() {
		if !b.spend() {
			break
		}
		b.plan.Stop = append(b.plan.Stop, stop)
	}
	b.changes[group] = changes
	if b.followups != nil {
		postponed, more := changes.Postponements(b.followups, max(b.budget, 1))
		b.plan.Postpone = append(b.plan.Postpone, postponed...)
		b.plan.More = b.plan.More || more
	}
	b.plan.Groups[group] = outcome
	b.plan.More = b.plan.More || changes.Again
	b.plan.Paced = b.plan.Paced || changes.Paced
	if changes.HasExtras {
		b.plan.Deferred = append(b.plan.Deferred, group)
	}
	b.plan.WatchesUnproven = b.plan.WatchesUnproven || changes.WatchesUnproven
	return outcome
}

func (b *builder) addUpdates(changes *reconcile.Changes) {
	for alloc := range changes.Updates() {
		if !b.spend() {
			return
		}
		b.plan.Update = append(b.plan.Update, alloc)
	}
}

// placeGroup places a group's replicas and, if none finds room, does what may help.
func (b *builder) placeGroup(session *place.Session, group pending) {
	queued := group.outcome.Queued
	stuck := b.placeWanted(session, group)
	switch changes := group.changes; {
	case group.outcome.Failure == nil:
	case group.outcome.Queued < queued || changes.Updated > 0:
		// They count against the pace from now on, which may hold back the one that failed.
		b.plan.More = b.plan.More || changes.Paced
	case stuck != nil && b.yield(stuck, group):
	case changes.HeldUpdates > 0:
		group.outcome.Ignore -= changes.HeldUpdates
		group.outcome.DestructiveUpdate += changes.HeldUpdates
		group.outcome.Queued += changes.HeldUpdates
		changes.Holds[reconcile.HeldForPace] -= changes.HeldUpdates
		group.outcome.Holds = holdsOf(changes)
		queued = group.outcome.Queued
		b.placeAll(session, group, changes.HeldUpdates, changes.Held())
		b.plan.More = b.plan.More || group.outcome.Queued < queued
	}
}

// placeWanted is placeAll for a group's own list. The nodes that have no room for a system job's replica are spared a try.
func (b *builder) placeWanted(session *place.Session, group pending) *place.Group {
	changes := group.changes
	if b.dryRun == nil && changes.MayScreen() && group.target.get().MayScreen() && b.mayChange() {
		group.screen = session.Screen(group.target.get(), &reconcile.Replica{})
		changes.Screen(group.screen.Refuses, b.budget)
	}
	refused := group.screen.Refused()
	if refused > 0 && refused == changes.Wanted {
		placer := session.Group(group.target.get(), nil, 0)
		placer.AddRefused(group.screen)
		b.fail(placer, group)
		return placer
	}
	return b.placeAll(session, group, changes.Wanted-refused, changes.Replicas())
}

// placeAll takes as many of the count replicas as the plan has room for, and more only if some find no node.
// It returns the placer of the job's own version if one of its replicas found none.
func (b *builder) placeAll(session *place.Session, group pending, count int, replicas iter.Seq[reconcile.Replica]) *place.Group {
	if count == 0 || !b.mayChange() {
		return nil
	}
	failure, unmet, explained := group.outcome.Failure, len(b.plan.unmet), len(b.plan.explanations)
	for taken := 0; ; {
		// Those that found no node come again, so that one explanation covers all. The slices grow with them.
		more := min(count-taken, b.budget+len(group.replicas))
		if b.dryRun != nil {
			group.replicas = slices.Collect(replicas)
		} else {
			group.replicas = appendPart(group.replicas, replicas, taken, more)
		}
		taken += more
		last := group.replicas[len(group.replicas)-1]
		var unplaced []reconcile.Replica
		var stuck *place.Group
		var lastFailed bool
		for _, part := range b.byVersion(group) { // the last part has the job's own version
			stuck, lastFailed = b.place(session, part, &unplaced)
		}
		if lastFailed && (taken == count || len(unplaced) > 0 && group.changes.StandsForRest(&unplaced[len(unplaced)-1], stuck.LacksRoom)) {
			return stuck // the unlisted replicas are like the last one listed
		}
		if taken == count || len(unplaced) == 0 || !b.mayChange() {
			b.plan.More = b.plan.More || taken < count || group.changes.Unlisted > 0 && !last.Retained
			return stuck
		}
		group.replicas, group.outcome.Failure = unplaced, failure
		b.plan.unmet, b.plan.explanations = b.plan.unmet[:unmet], b.plan.explanations[:explained]
	}
}

// appendPart appends count of the replicas, from a position on.
func appendPart(list []reconcile.Replica, replicas iter.Seq[reconcile.Replica], from, count int) []reconcile.Replica {
	list = slices.Grow(list, count)
	position := 0
	for replica := range replicas {
		position++
		if position > from {
			list = append(list, replica)
		}
		if position == from+count {
			break
		}
	}
	return list
}

// yield stops replicas beyond the count that are in the way of those within it, and reports whether there are any.
func (b *builder) yield(stuck *place.Group, group pending) bool {
	stopped := 0
	stops, atOnce := group.changes.Yield()
	for _, stop := range stops {
		if stopped < atOnce && stuck.MayBeInTheWay(stop.Alloc) && b.spend() {
			b.plan.Stop = append(b.plan.Stop, stop)
			stopped++
		}
	}
	group.outcome.Stop += stopped
	group.outcome.Ignore -= stopped
	return stopped > 0
}

// place adds the replicas that find no room to unplaced. It returns the placer if there are any.
func (b *builder) place(
	session *place.Session, group pending, unplaced *[]reconcile.Replica,
) (stuck *place.Group, lastFailed bool) {
	replicas := group.replicas
	if len(replicas) == 0 {
		return nil, false
	}
	placer := session.Group(group.target.get(), replicas, b.budget)
	failed := false
	for next := range b.each(replicas) {
		if !b.spend() {
			break
		}
		replica, alloc := placeOrFallBack(placer, group, next)
		lastFailed = alloc == nil
		if lastFailed {
			b.budget++
			failed = true
			if b.dryRun == nil { // which takes all at once
				*unplaced = append(*unplaced, *next)
			}
			b.noteUnplaced(group.spec.Name, next)
			if group.changes.StandsForRest(next, placer.LacksRoom) {
				break
			}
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
	if group.screen.Refused() > 0 {
		placer.AddRefused(group.screen)
		failed = true
	}
	if failed {
		b.fail(placer, group)
		stuck = placer
	}
	return stuck, lastFailed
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
		b.fail(session.Group(group.target.get(), nil, 0), group)
	}
}

func (b *builder) fail(placer *place.Group, group pending) {
	group.outcome.Failure = placer.Explain(group.outcome.Queued)
	b.plan.unmet = append(b.plan.unmet, group.target.get().Ask)
	if b.plan.Size() == 0 && b.dryRun == nil {
		b.plan.explanations = append(b.plan.explanations, placer.Explanation())
	}
}
