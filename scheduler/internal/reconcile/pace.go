package reconcile

import (
	"iter"
	"math"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// allowance is how many more replicas may be replaced now.
type allowance struct {
	// any is left by the replacements that are under way.
	any int
	// serving is left by all that do not serve, for whatever cause. It limits only the replacement of those that do.
	serving int
}

var unlimited = allowance{math.MaxInt32, math.MaxInt32}

// queue is a group's updates or its migrations, which go in order of health.
type queue struct {
	first   mark
	waiting int
	idle    int // those that do not serve
	allowed int
}

func (r *reconciler) queueOf(first mark) queue {
	return queue{first: first, waiting: r.totalOf(first, first.at(Serving)), idle: r.totalOf(first, first.at(Failing))}
}

func (r *reconciler) inLine(q queue, from, to int) iter.Seq[listed] {
	return part(r.list(q.first, q.first.at(Serving)), from, to)
}

// covers returns how many of a queue may go.
func (a allowance) covers(q queue) int {
	return max(0, min(q.waiting, a.any, q.idle+max(0, a.serving)))
}

// pace lets as many updates and migrations go ahead as the group can spare replicas.
func (c *Changes) pace(fresh int) {
	r := c.r
	c.migrations, c.updates = r.queueOf(migrating), r.queueOf(outdated)
	if c.updates.waiting+c.migrations.waiting == 0 {
		return
	}
	c.Paced = true
	c.WatchesUnproven = c.WatchesUnproven || c.migrations.waiting > 0
	c.allow(&c.migrations, r.migrationAllowance(), HeldForDrainPace)
	if c.updates.waiting == 0 {
		return
	}
	mayUpdate := r.updateAllowance()
	for item := range r.inLine(c.migrations, 0, c.migrations.allowed) {
		if !r.pacesUpdates() || mayUpdate.any <= 0 {
			break
		}
		if r.holdsUpUpdates(item.alloc) { // it is counted already
			continue
		}
		mayUpdate.any--
		if item.mark > migrating.at(Failing) {
			mayUpdate.serving--
		}
	}
	withoutFresh := mayUpdate.covers(c.updates)
	mayUpdate.serving -= fresh
	c.allow(&c.updates, mayUpdate, r.updateHold())
	c.HeldUpdates = withoutFresh - c.updates.allowed
}

// allow has the first of a queue placed. The others wait for a cause.
func (c *Changes) allow(q *queue, left allowance, cause HoldCause) {
	q.allowed = left.covers(*q)
	c.Ignored += q.waiting - q.allowed
	c.hold(cause, q.waiting-q.allowed)
}

// pacesUpdates holds for a service even once its deployment has succeeded: an
// outdated replica may have been kept since it served where a newer one did not.
func (r *reconciler) pacesUpdates() bool {
	return r.deploymentID != "" || r.job.Type == structs.JobTypeService && Paced(r.job, r.group)
}

func (r *reconciler) updateAllowance() allowance {
	if r.held {
		return allowance{}
	}
	if !r.pacesUpdates() {
		return unlimited
	}
	return r.allowanceOf(*r.group.Update.MaxParallel, updateUnderWay, unavailableForUpdate)
}

func (r *reconciler) migrationAllowance() allowance {
	maxParallel := *r.group.Migration().MaxParallel
	if maxParallel == 0 {
		return unlimited
	}
	return r.allowanceOf(maxParallel, migrationUnderWay, unavailableForMigration)
}

func (r *reconciler) allowanceOf(maxParallel int, underWay, unavailable mark) allowance {
	return allowance{maxParallel - r.total(underWay), maxParallel - r.total(missing) - r.total(unavailable)}
}

// markPace notes what a slot's holder takes of the allowances.
func (r *reconciler) markPace(holder *structs.Allocation) {
	switch {
	case r.unpaced, r.held, !r.pacesUpdates(), r.isExtra(holder):
	case r.holdsUpUpdates(holder):
		r.mark(updateUnderWay)
		r.mark(unavailableForUpdate)
	case r.isUnavailable(holder, r.group.Update.HealthCheck):
		r.mark(unavailableForUpdate)
	}
	switch {
	case r.job.Type != structs.JobTypeService:
	case r.holdsUpMigrations(holder):
		r.mark(migrationUnderWay)
		r.mark(unavailableForMigration)
	case !isCanary(holder) && r.isUnavailable(holder, r.group.Migration().HealthCheck):
		r.mark(unavailableForMigration)
	}
}

// markVacancy notes what a replica that is wanted takes of the allowances, unless its slot's holder counts for it.
func (r *reconciler) markVacancy(replica *Replica) {
	if r.unpaced || replica.Previous == nil || replica.Because != 0 {
		return
	}
	r.mark(migrationUnderWay)
	if r.has(replica.Previous) || replica.Previous.WhyStopped() == structs.StopUpdated {
		r.mark(updateUnderWay)
	}
}

// holdsUpUpdates counts what earlier versions left down, too, or each new version,
// if only of the count, would take down max_parallel more.
func (r *reconciler) holdsUpUpdates(alloc *structs.Allocation) bool {
	switch {
	case alloc.Ended(), alloc.Blocked():
		return true
	case r.deploymentID == "":
		_, awaited := alloc.AwaitsHealth()
		return awaited && r.updatesInPlace(alloc)
	case alloc.JobModifyIndex == r.job.JobModifyIndex:
		return !isHealthy(alloc)
	}
	return !proven(alloc) && r.updatesInPlace(alloc) // one that is to be replaced is first in line instead
}

func (r *reconciler) holdsUpMigrations(alloc *structs.Allocation) bool {
	switch {
	case alloc.Ended():
		return true
	case r.node(alloc.NodeID).Draining(): // it is first in line, unless it is withdrawn
		return alloc.Blocked()
	case isCanary(alloc) && alloc.PreviousAllocation == "": // it stands in for nobody
		return false
	}
	_, awaited := alloc.AwaitsHealth()
	return awaited || r.has(alloc) && alloc.Rollout.Healthy == nil // an operator may set its health in place of the node
}
