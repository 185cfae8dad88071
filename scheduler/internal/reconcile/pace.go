package reconcile

import (
	"cmp"
	"math"
	"slices"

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

// covers returns how many of the replicas, which are in order of health, may go.
func (a allowance) covers(replicas []Replica) int {
	idle := slices.IndexFunc(replicas, func(r Replica) bool { return r.health > Failing })
	if idle < 0 {
		idle = len(replicas)
	}
	return max(0, min(len(replicas), a.any, idle+max(0, a.serving)))
}

// pace lets as many updates and migrations go ahead as the group can spare replicas.
// It lists at most limit migrations as fallbacks, and returns the updates that must wait.
func (r *reconciler) pace(limit int) (waiting []Replica) {
	if len(r.updates)+len(r.migrations) == 0 {
		return nil
	}
	r.Paced = true
	r.Outdated = r.updates
	r.WatchesUnproven = r.WatchesUnproven || len(r.migrations) > 0
	r.sortByHealth(r.migrations)
	r.sortByHealth(r.updates)
	mayUpdate := r.updateAllowance()
	migrations := r.migrationAllowance().covers(r.migrations)
	r.allow(r.migrations, migrations, HeldForDrainPace)
	r.fallbacks = r.migrations[migrations:min(migrations+limit, len(r.migrations))]
	for _, replica := range r.migrations[:migrations] {
		if r.pacesUpdates() && r.holdsUpUpdates(replica.Previous) { // it is counted already
			continue
		}
		mayUpdate.any--
		if replica.health > Failing {
			mayUpdate.serving--
		}
	}
	withoutFresh := mayUpdate.covers(r.updates)
	mayUpdate.serving -= r.fresh
	updates := mayUpdate.covers(r.updates)
	r.allow(r.updates, updates, r.updateHold())
	r.HeldUpdates = r.updates[updates:withoutFresh]
	return r.updates[updates:]
}

func (r *reconciler) sortByHealth(replicas []Replica) {
	for i := range replicas {
		replicas[i].health = r.health(replicas[i].Previous)
	}
	slices.SortStableFunc(replicas, func(a, b Replica) int { return cmp.Compare(a.health, b.health) })
}

// allow has the first count of the replicas placed. The others wait for a cause.
func (r *reconciler) allow(replicas []Replica, count int, cause HoldCause) {
	r.Place = append(r.Place, replicas[:count]...)
	r.Ignored += len(replicas) - count
	r.hold(cause, len(replicas)-count)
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
	policy := r.group.Update
	left := allowance{*policy.MaxParallel, *policy.MaxParallel - r.missing}
	for _, alloc := range r.holders {
		switch {
		case r.isExtra(alloc):
		case r.holdsUpUpdates(alloc):
			left.any--
			left.serving--
		case r.isUnavailable(alloc, policy.HealthCheck):
			left.serving--
		}
	}
	for _, replica := range r.Place {
		vacant := replica.Previous != nil && replica.Because == 0 // or else its holder is counted above
		if vacant && (r.has(replica.Previous) || replica.Previous.WhyStopped() == structs.StopUpdated) {
			left.any--
		}
	}
	return left
}

func (r *reconciler) migrationAllowance() allowance {
	policy := r.group.Migration()
	if *policy.MaxParallel == 0 || len(r.migrations) == 0 {
		return unlimited
	}
	left := allowance{*policy.MaxParallel, *policy.MaxParallel - r.missing}
	for _, alloc := range r.holders {
		switch {
		case r.holdsUpMigrations(alloc):
			left.any--
			left.serving--
		case !isCanary(alloc) && r.isUnavailable(alloc, policy.HealthCheck):
			left.serving--
		}
	}
	for _, replica := range r.Place {
		if replica.Previous != nil && replica.Because == 0 {
			left.any--
		}
	}
	return left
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
	case r.nodes.Node(alloc.NodeID).Draining(): // it is first in line, unless it is withdrawn
		return alloc.Blocked()
	case isCanary(alloc) && alloc.PreviousAllocation == "": // it stands in for nobody
		return false
	}
	_, awaited := alloc.AwaitsHealth()
	return awaited || r.has(alloc) && alloc.Rollout.Healthy == nil // an operator may set its health in place of the node
}
