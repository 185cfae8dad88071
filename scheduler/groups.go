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

// reconciling is a job whose groups have begun.
type reconciling struct {
	*reconcile.Context
	groups   []pending
	unwanted []string
	begun    []*reconcile.Group // for the groups, and then for the unwanted ones
}

// contextOf gives the job's version a deployment if it needs one.
func (b *builder) contextOf(request Request, random *rand.ChaCha8) *reconciling {
	job := request.Job
	context := &reconcile.Context{
		Summary: summaryOf(request), Job: job, Deployment: request.Deployment, Node: b.view.Node, Services: request.Services,
		Level: b.view.FeatureLevel(), Now: request.Now, Effort: cmp.Or(request.Effort, math.MaxInt),
	}
	r := &reconciling{Context: context}
	if job != nil && !job.Stop {
		for _, group := range job.TaskGroups {
			r.groups = append(r.groups, pending{spec: group, target: b.target(job, group)})
		}
		if context.Deployment == nil || context.Deployment.JobModifyIndex != job.JobModifyIndex {
			context.Deployment = newDeployment(context, r.groups, request.NewDeploymentID, random)
			b.plan.Deployment = context.Deployment
		}
	}
	return r
}

// catchUp brings the job's summary up to date, and reports whether the request's effort was enough.
func (b *builder) catchUp(r *reconciling) bool {
	r.Summary.Prune(r.Job)
	for _, name := range b.otherGroups(r.Summary, r.groups) {
		if version, group := r.RemovedGroup(name); group != nil {
			r.groups = append(r.groups, pending{spec: group, target: b.target(version, group)})
		} else {
			r.unwanted = append(r.unwanted, name)
		}
	}
	r.begun = make([]*reconcile.Group, 0, len(r.groups)+len(r.unwanted))
	for _, group := range r.groups {
		r.begun = append(r.begun, r.Group(group.target.version, group.spec, group.target.nodes))
	}
	for _, name := range r.unwanted {
		r.begun = append(r.begun, r.Unwanted(name))
	}
	return !slices.ContainsFunc(r.begun, func(group *reconcile.Group) bool { return !group.CatchUp() })
}

// addChanges adds the stops, and returns the groups that may have replicas to update or to place.
func (b *builder) addChanges(r *reconciling) []pending {
	limit := max(b.budget, triedAtLeast)
	if b.dryRun != nil {
		limit = r.Summary.Len() + listedInDryRun
	}
	for i := range r.groups {
		group := &r.groups[i]
		group.changes = r.begun[i].Changes(limit, b.dryRun != nil)
		group.outcome = b.add(group.spec.Name, group.changes)
	}
	for i, name := range r.unwanted {
		b.add(name, r.begun[len(r.groups)+i].Changes(0, false))
	}
	return r.groups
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
