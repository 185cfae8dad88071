package reconcile

import (
	"math"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// rollout is what the deployment of the job's version means for one group.
type rollout struct {
	// deploymentID is set while the deployment is active.
	deploymentID string
	canaries     int
	onTrial      bool // its canaries are yet to be promoted
	paused       bool
	// held is set while the new version may not take the place of the old one.
	held bool
}

func rolloutOf(deployment *structs.Deployment, group *structs.TaskGroup) (r rollout) {
	if deployment == nil {
		return r
	}
	part, paced := deployment.TaskGroups[group.Name]
	if paced && deployment.Active() {
		r.deploymentID, r.canaries, r.onTrial = deployment.ID, part.DesiredCanaries, part.NeedsPromotion()
		r.paused = deployment.Status == structs.DeploymentPaused
	}
	r.held = r.onTrial || r.paused || paced && deployment.Status == structs.DeploymentFailed
	return r
}

// Paced reports whether a group is rolled out by a deployment.
func Paced(job *structs.Job, group *structs.TaskGroup) bool {
	return (job.Type == structs.JobTypeService || job.Type == structs.JobTypeSystem) &&
		group.Update != nil && *group.Update.MaxParallel > 0 && *group.Count > 0
}

// Canaries returns how many a new deployment of a paced group starts with: none
// unless a running allocation has to be replaced.
func Canaries(job *structs.Job, group *structs.TaskGroup, allocs []*structs.Allocation, nodes Nodes) int {
	if *group.Update.Canary == 0 || job.Type != structs.JobTypeService {
		return 0
	}
	r := newReconciler(job, group, nodes)
	for _, alloc := range allocs {
		if alloc.DesiredStatus == structs.AllocDesiredRun && !alloc.Ended() && !isCanary(alloc) && alloc.Index < *group.Count && !r.updatesInPlace(alloc) {
			return *group.Update.Canary
		}
	}
	return 0
}

func isCanary(alloc *structs.Allocation) bool { return alloc.Rollout != nil && alloc.Rollout.Canary }

func (r *rollout) has(alloc *structs.Allocation) bool {
	return r.deploymentID != "" && alloc.Rollout != nil && alloc.Rollout.DeploymentID == r.deploymentID
}

// lacks reports whether an allocation has yet to join the active deployment.
func (r *rollout) lacks(alloc *structs.Allocation) bool { return r.deploymentID != "" && !r.has(alloc) }

// retains reports whether the replacement of an allocation keeps to its version.
func (r *reconciler) retains(alloc *structs.Allocation) bool {
	return r.held && !isCanary(alloc) && !retired(alloc) && alloc.Job.CreateIndex == r.job.CreateIndex && !r.runsSameTasks(alloc)
}

// retired reports whether an allocation was stopped with no thought of a replacement.
func retired(alloc *structs.Allocation) bool {
	return alloc.DesiredDescription == notNeeded || alloc.DesiredDescription == jobStopped
}

// tendCanaries gives canaries seats of their own, and returns the other allocations.
// Once promoted, a canary takes the ordinary seat of its index.
func (r *reconciler) tendCanaries(allocs []*structs.Allocation, limit int) []*structs.Allocation {
	if !r.onTrial && !slices.ContainsFunc(allocs, isCanary) {
		return allocs
	}
	var others, canaries []*structs.Allocation
	for _, alloc := range allocs {
		switch {
		case !isCanary(alloc):
			others = append(others, alloc)
		case r.onTrial && r.has(alloc) && alloc.Index < r.canaries:
			canaries = append(canaries, alloc)
		case !r.lose(alloc, r.nodes.Node(alloc.NodeID)):
			r.stop(alloc, canaryDropped)
		}
	}
	seats, trial := seatsFor(canaries, r.canaries), &structs.Rollout{DeploymentID: r.deploymentID, Canary: true}
	for _, alloc := range canaries {
		r.admit(&seats[alloc.Index], alloc)
	}
	for index := range seats {
		if s := &seats[index]; !r.paused || s.holder != nil {
			r.fill(s, Replica{Index: index, Rollout: trial})
		}
	}
	if r.onTrial && !r.paused {
		r.addFresh(Replica{Index: len(seats), Rollout: trial}, r.canaries, limit)
	}
	return others
}

// pace lets as many updates and migrations go ahead as the group can spare replicas.
// It lists at most limit migrations as understudies, and returns the updates that must wait.
func (r *reconciler) pace(limit int) (waiting []Replica) {
	if len(r.updates)+len(r.migrations) == 0 {
		return nil
	}
	r.Paced = true
	mayUpdate, mayMigrate := math.MaxInt, math.MaxInt
	updating, moving := r.unsettled()
	if atOnce := *r.group.Migration().MaxParallel; atOnce > 0 {
		mayMigrate = atOnce - moving
	}
	if r.held {
		mayUpdate = 0
	} else if r.deploymentID != "" {
		mayUpdate = *r.group.Update.MaxParallel - updating
	}
	migrations := r.let(r.migrations, mayMigrate)
	r.understudies = r.migrations[migrations:min(migrations+limit, len(r.migrations))]
	for _, replica := range r.migrations[:migrations] {
		if r.deploymentID == "" || !r.holdsUpUpdates(replica.Previous) { // or else it is counted already
			mayUpdate--
		}
	}
	return r.updates[r.let(r.updates, mayUpdate):]
}

func (r *reconciler) let(replicas []Replica, limit int) int {
	// What serves nobody goes first.
	slices.SortStableFunc(replicas, func(a, b Replica) int { return worth(a.Previous) - worth(b.Previous) })
	count := max(0, min(limit, len(replicas)))
	r.Place, r.Ignored = append(r.Place, replicas[:count]...), r.Ignored+len(replicas)-count
	return count
}

func worth(alloc *structs.Allocation) int {
	if alloc.ClientStatus != structs.AllocClientRunning || alloc.Rollout != nil && !isHealthy(alloc) {
		return 0
	}
	return 1
}

func isHealthy(alloc *structs.Allocation) bool {
	return alloc.Rollout != nil && alloc.Rollout.Healthy != nil && *alloc.Rollout.Healthy
}

// unsettled counts the replicas that the deployment has touched and that are not
// healthy, and those that a drain must not take for granted.
func (r *reconciler) unsettled() (updating, moving int) {
	for _, alloc := range r.holders {
		if r.deploymentID != "" && r.holdsUpUpdates(alloc) {
			updating++
		}
		if r.holdsUpMigrations(alloc) {
			moving++
		}
	}
	for _, replica := range r.Place {
		if replica.Previous == nil || replica.Because != "" { // its holder is counted above
			continue
		}
		if moving++; r.has(replica.Previous) || replica.Previous.DesiredDescription == updated {
			updating++
		}
	}
	return updating, moving
}

// holdsUpUpdates counts what earlier versions left down, too, or each new version,
// if only of the count, would take down max_parallel more.
func (r *reconciler) holdsUpUpdates(alloc *structs.Allocation) bool {
	switch {
	case alloc.Ended(), alloc.Blocked():
		return true
	case alloc.JobModifyIndex == r.job.JobModifyIndex:
		return !isHealthy(alloc)
	}
	return worth(alloc) == 0 && r.updatesInPlace(alloc) // one that is to be replaced is first in line instead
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
	_, awaited := alloc.AwaitsVerdict()
	return awaited || r.has(alloc) && alloc.Rollout.Healthy == nil // an operator's verdict counts as a node's
}

// enrol gives each new replica its version, and has its health judged if anything waits for that.
func (r *reconciler) enrol() {
	var inDeployment, inDrain *structs.Rollout
	if len(r.migrations) > 0 {
		inDrain = &structs.Rollout{}
	}
	if inDeployment = inDrain; r.deploymentID != "" && !r.onTrial {
		inDeployment = &structs.Rollout{DeploymentID: r.deploymentID}
	}
	for _, replicas := range [][]Replica{r.Place, r.understudies} {
		for i := range replicas {
			switch replica := &replicas[i]; {
			case replica.Canary():
			case replica.Previous != nil && r.retains(replica.Previous):
				replica.Retained, replica.Rollout = true, inDrain
			default:
				replica.Rollout = inDeployment
			}
		}
	}
}
