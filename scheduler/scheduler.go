// Package scheduler decides what a job needs and where it goes. It does no I/O
// and reads no clock: the same view, request and seed give the same plan.
package scheduler

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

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
	Now     time.Time
	// Seed decides IDs and dynamic ports. It must differ between plans.
	Seed [32]byte
	// Limit is about how many allocations the plan may change; 0 means any number.
	Limit int
	// Survey, if set, asks for the Findings of each group.
	Survey *Survey
}

// Schedule returns the plan for a job, leaving the view as it was.
func Schedule(cluster *Cluster, request Request) *Plan {
	b := builder{
		plan:   &Plan{Groups: map[string]*Outcome{}, predecessors: map[*structs.Allocation]*structs.Allocation{}},
		budget: request.Limit, view: cluster.view, preempts: request.Holders != nil, evicted: map[string]bool{},
	}
	if b.budget <= 0 {
		b.budget = math.MaxInt32
	}
	limit := b.budget
	byGroup := map[string][]*structs.Allocation{}
	for _, alloc := range request.Allocs {
		byGroup[alloc.TaskGroup] = append(byGroup[alloc.TaskGroup], alloc)
	}

	// Every group is reconciled before any is placed, since a constraint on
	// the job counts the allocations of all.
	var groups []pending
	var live []*structs.Allocation
	random, deployment := rand.NewChaCha8(request.Seed), request.Deployment
	if job := request.Job; job != nil && !job.Stop {
		for _, group := range job.TaskGroups {
			groups = append(groups, pending{spec: group, target: b.target(job, group)})
		}
		if deployment == nil || deployment.JobModifyIndex != job.JobModifyIndex {
			deployment = newDeployment(job, groups, byGroup, random)
			b.plan.Deployment = deployment
		}
		for i := range groups {
			group := &groups[i]
			group.changes = reconcile.Group(job, group.spec, deployment, byGroup[group.spec.Name], group.target, request.Now, limit)
			group.outcome, live = b.add(group.spec.Name, group.changes), append(live, group.changes.Live...)
			delete(byGroup, group.spec.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byGroup)) {
		b.add(name, reconcile.StopAll(request.Job, byGroup[name], cluster.view.Node))
	}

	session := cluster.view.Begin(request.Job, live, request.Kept, random)
	defer session.Close()
	session.Lookup = place.Lookup{Volume: request.Volume, Holders: request.Holders}
	for _, group := range groups {
		queued := group.outcome.Queued
		for _, part := range b.byVersion(group) {
			b.place(session, part)
		}
		if group.outcome.Failure != nil {
			b.afterFailure(group, group.outcome.Queued < queued)
		}
		b.explainAbsence(session, request.Job, group)
		if request.Job.Type == structs.JobTypeSystem {
			b.expect(deployment, group)
		}
	}
	if request.Survey != nil {
		b.survey(session, request, groups)
	}
	return b.plan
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
}

// spend reports whether the plan may change one more allocation.
func (b *builder) spend() bool {
	if b.budget == 0 {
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
		Place: changes.Unlisted, Queued: len(changes.Place) + changes.Unlisted,
	}
	for i := range changes.Place {
		switch replica := &changes.Place[i]; {
		case replica.Migrates():
			outcome.Migrate++
		case replica.Outdated():
			outcome.DestructiveUpdate++
		case replica.Canary():
			outcome.Canary++
		default:
			outcome.Place++
		}
	}
	for _, stop := range changes.Stop {
		if b.spend() {
			b.plan.Stop = append(b.plan.Stop, Stop(stop))
		}
	}
	for _, alloc := range changes.Update {
		if b.spend() {
			b.plan.Update = append(b.plan.Update, alloc)
		}
	}
	for _, postponed := range changes.Postpone {
		b.plan.Postpone = append(b.plan.Postpone, Postponement(postponed))
	}
	b.plan.Groups[group], b.plan.More = outcome, b.plan.More || changes.Again
	b.plan.Paced = b.plan.Paced || changes.Paced
	return outcome
}

func (b *builder) place(session *place.Session, group pending) {
	replicas := group.replicas
	if len(replicas) == 0 {
		return
	}
	placer, failed, lastFailed := session.Group(group.target, replicas, b.budget), false, false
	for i := range replicas {
		if !b.spend() {
			break
		}
		replica, alloc := placeOrUnderstudy(placer, group.changes, &replicas[i])
		if lastFailed = alloc == nil; lastFailed {
			b.budget, failed = b.budget+1, true
			continue
		}
		b.plan.Place = append(b.plan.Place, alloc)
		group.outcome.Queued--
		if replica.Because == "" {
			group.changes.Seated++
		}
		for _, victim := range alloc.Evicts {
			if !b.evicted[victim] {
				b.evicted[victim] = true
				group.outcome.Preemptions++
			}
		}
		if replica.Predecessor != nil {
			b.plan.predecessors[alloc] = replica.Predecessor
		}
		// Only now, so that a version for which there is no room leaves the old one running.
		if replica.Because != "" {
			b.plan.Stop = append(b.plan.Stop, Stop{Alloc: replica.Previous, Description: replica.Because})
		}
	}
	if failed {
		b.fail(placer, group)
	}
	// The unlisted replicas are like the last one listed.
	b.plan.More = b.plan.More || group.changes.Unlisted > 0 && !lastFailed && !replicas[0].Retained
}

// afterFailure is for a group of which some replicas found no room.
func (b *builder) afterFailure(group pending, placedOthers bool) {
	if placedOthers || len(group.changes.Update) > 0 {
		// They count against the pace from now on, which may hold back the one that failed.
		b.plan.More = b.plan.More || group.changes.Paced
		return
	}
	for _, stop := range group.changes.Yield {
		if b.spend() {
			b.plan.Stop = append(b.plan.Stop, Stop(stop))
			group.outcome.Stop, group.outcome.Ignore = group.outcome.Stop+1, group.outcome.Ignore-1
		}
	}
}

// placeOrUnderstudy keeps a replica that cannot leave a draining node, or be updated on its own, from holding up the others.
func placeOrUnderstudy(placer *place.Group, changes *reconcile.Changes, replica *reconcile.Replica) (*reconcile.Replica, *structs.Allocation) {
	for ; replica != nil; replica = changes.Understudy(replica) {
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
}
