package scheduler

import (
	"cmp"
	"iter"
	"math"
	"math/rand/v2"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/place"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// triedAtLeast is how many new indexes must find no room before the later ones are taken to be like them.
const triedAtLeast = 1000

// lazyTarget compiles a group only if the pass has something to do for it.
type lazyTarget struct {
	b        *builder
	version  *structs.Job
	spec     *structs.TaskGroup
	compiled *place.Target
}

func (b *builder) target(version *structs.Job, group *structs.TaskGroup) *lazyTarget {
	return &lazyTarget{b: b, version: version, spec: group}
}

func (t *lazyTarget) get() *place.Target {
	if t.compiled == nil {
		t.compiled = t.b.view.Target(t.version, t.spec)
		if t.b.preempts {
			t.compiled.MayPreempt()
		}
	}
	return t.compiled
}

func (t *lazyTarget) nodes() reconcile.Nodes { return t.get() }

func summaryOf(request Request) *Summary {
	if request.Summary != nil {
		return request.Summary
	}
	summary := NewSummary(request.Job)
	for _, alloc := range request.Allocs {
		summary.Put(alloc)
	}
	return summary
}

// reconcile adds the changes that need no node, and returns the groups that may have replicas
// to place, with the deployment of the job's version. done is false if the request's effort has run out.
func (b *builder) reconcile(request Request, random *rand.ChaCha8) (groups []pending, deployment *structs.Deployment, done bool) {
	job := request.Job
	context := &reconcile.Context{
		Summary: summaryOf(request), Job: job, Deployment: request.Deployment, Node: b.view.Node, Services: request.Services,
		Level: b.view.FeatureLevel(), Now: request.Now, Effort: cmp.Or(request.Effort, math.MaxInt),
	}
	context.Summary.Prune(job)
	if job != nil && !job.Stop {
		for _, group := range job.TaskGroups {
			groups = append(groups, pending{spec: group, target: b.target(job, group)})
		}
		if context.Deployment == nil || context.Deployment.JobModifyIndex != job.JobModifyIndex {
			context.Deployment = newDeployment(context, groups, request.NewDeploymentID, random)
			b.plan.Deployment = context.Deployment
		}
	}
	var unwanted []string
	for _, name := range b.otherGroups(context.Summary, groups) {
		if version, group := context.RemovedGroup(name); group != nil {
			groups = append(groups, pending{spec: group, target: b.target(version, group)})
		} else {
			unwanted = append(unwanted, name)
		}
	}

	begun := make([]*reconcile.Group, 0, len(groups)+len(unwanted))
	for _, group := range groups {
		begun = append(begun, context.Group(group.target.version, group.spec, group.target.nodes))
	}
	for _, name := range unwanted {
		begun = append(begun, context.Unwanted(name))
	}
	for _, group := range begun {
		if !group.CatchUp() {
			return nil, nil, false
		}
	}

	limit := max(b.budget, triedAtLeast)
	if b.dryRun != nil {
		limit = context.Summary.Len() + listedInDryRun
	}
	for i := range groups {
		groups[i].changes = begun[i].Changes(limit, b.dryRun != nil)
		groups[i].outcome = b.add(groups[i].spec.Name, groups[i].changes)
	}
	for i, name := range unwanted {
		b.add(name, begun[len(groups)+i].Changes(0, false))
	}
	return groups, context.Deployment, true
}

// otherGroups returns the names of the groups that have allocations and are not among the given ones.
func (b *builder) otherGroups(summary *Summary, groups []pending) (names []string) {
	b.changes = make(map[string]*reconcile.Changes, len(groups))
	for _, group := range groups {
		b.changes[group.spec.Name] = nil
	}
	for name := range summary.Groups() {
		if _, known := b.changes[name]; !known {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// replicas sorts the job's allocations by what becomes of them in the plan so far.
func (b *builder) replicas(groups []pending) place.Replicas {
	replicas := place.Replicas{Groups: b.changes, Leaving: map[*structs.Allocation]bool{}, Stops: b.mayRun(b.plan.Stop)}
	for _, group := range groups {
		for _, alloc := range group.changes.Spared {
			replicas.Live = append(replicas.Live, alloc)
			replicas.Leaving[alloc] = true
		}
	}
	return replicas
}

func (b *builder) mayRun(stops []Stop) iter.Seq[*structs.Allocation] {
	return func(yield func(*structs.Allocation) bool) {
		for _, stop := range stops {
			if reconcile.MayRun(stop.Alloc, b.view.Node(stop.Alloc.NodeID)) && !yield(stop.Alloc) {
				return
			}
		}
	}
}
