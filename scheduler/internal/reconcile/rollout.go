package reconcile

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// rollout is what the deployment of the job's version means for one group.
type rollout struct {
	// deploymentID is set while the deployment is active.
	deploymentID string
	canaries     int
	canarying    bool // its canaries are yet to be promoted
	paused       bool
	// held is set while the new version may not take the place of the old one.
	held bool
	// The last three outlast a failure. unfinished is set until the deployment succeeds, unpromoted
	// until the group's canaries are promoted, and jobUnpromoted until those of all groups are.
	unfinished, unpromoted, jobUnpromoted bool
}

func rolloutOf(deployment *structs.Deployment, group *structs.TaskGroup) (r rollout) {
	if deployment == nil {
		return r
	}
	part, paced := deployment.TaskGroups[group.Name]
	if paced && deployment.Active() {
		r.deploymentID = deployment.ID
		r.canaries = part.DesiredCanaries
		r.canarying = part.NeedsPromotion()
		r.paused = deployment.Status == structs.DeploymentPaused
	}
	r.held = r.canarying || r.paused || paced && deployment.Status == structs.DeploymentFailed
	r.unfinished = paced && isUnfinished(deployment)
	r.unpromoted = r.unfinished && part.NeedsPromotion()
	r.jobUnpromoted = awaitsPromotion(deployment)
	return r
}

func isUnfinished(deployment *structs.Deployment) bool {
	return deployment.Active() || deployment.Status == structs.DeploymentFailed
}

// awaitsPromotion reports whether a deployment, which may be nil, has canaries that await promotion or have failed.
func awaitsPromotion(deployment *structs.Deployment) bool {
	return deployment != nil && isUnfinished(deployment) && deployment.NeedsPromotion()
}

// Paced reports whether a group is rolled out by a deployment.
func Paced(job *structs.Job, group *structs.TaskGroup) bool {
	return (job.Type == structs.JobTypeService || job.Type == structs.JobTypeSystem) &&
		group.Update != nil && *group.Update.MaxParallel > 0 && *group.Count > 0
}

// Canaries returns how many a new deployment of a paced group starts with: none unless a running
// allocation has to be replaced. A group that has none replaces those of the groups that the job
// has removed, since it may be one of them by another name.
func Canaries(job *structs.Job, group *structs.TaskGroup, byGroup map[string][]*structs.Allocation, nodes Nodes) int {
	if *group.Update.Canary == 0 || job.Type != structs.JobTypeService {
		return 0
	}
	r, own := newReconciler(job, group, nodes), byGroup[group.Name]
	replaces := slices.ContainsFunc(own, func(alloc *structs.Allocation) bool {
		return isRunningReplica(alloc) && !r.updatesInPlace(alloc)
	})
	if replaces || !slices.ContainsFunc(own, isRunningReplica) && removesRunningGroup(job, byGroup) {
		return *group.Update.Canary
	}
	return 0
}

func removesRunningGroup(job *structs.Job, byGroup map[string][]*structs.Allocation) bool {
	runs := func(alloc *structs.Allocation) bool {
		return isRunningReplica(alloc) && alloc.Job.CreateIndex == job.CreateIndex
	}
	for name, allocs := range byGroup {
		if job.LookupTaskGroup(name) == nil && slices.ContainsFunc(allocs, runs) {
			return true
		}
	}
	return false
}

// isRunningReplica reports whether an allocation other than a canary runs, or is about to, and is not told to stop.
func isRunningReplica(alloc *structs.Allocation) bool {
	return alloc.Live() && !isCanary(alloc)
}

func isCanary(alloc *structs.Allocation) bool { return alloc.Rollout != nil && alloc.Rollout.Canary }

func (r *rollout) has(alloc *structs.Allocation) bool {
	return r.deploymentID != "" && alloc.Rollout != nil && alloc.Rollout.DeploymentID == r.deploymentID
}

// lacks reports whether an allocation has yet to join the active deployment.
func (r *rollout) lacks(alloc *structs.Allocation) bool { return r.deploymentID != "" && !r.has(alloc) }

// retains reports whether the replacement of an allocation keeps to its version.
func (r *reconciler) retains(alloc *structs.Allocation) bool {
	if r.isExtra(alloc) {
		return true
	}
	return r.held && !isCanary(alloc) && !stoppedForGood(alloc) && alloc.Job.CreateIndex == r.job.CreateIndex && !r.runsSameTasks(alloc)
}

// stoppedForGood reports whether an allocation was stopped with no thought of a replacement.
func stoppedForGood(alloc *structs.Allocation) bool {
	cause := alloc.WhyStopped()
	return cause == structs.StopNotNeeded || cause == structs.StopJobStopped
}

// reconcileCanaries gives canaries slots of their own, and returns the other allocations.
// Once promoted, a canary takes the ordinary slot of its index.
func (r *reconciler) reconcileCanaries(allocs []*structs.Allocation, limit int) []*structs.Allocation {
	if !r.canarying && !slices.ContainsFunc(allocs, isCanary) {
		return allocs
	}
	var others, canaries []*structs.Allocation
	for _, alloc := range allocs {
		switch {
		case !isCanary(alloc):
			others = append(others, alloc)
		case r.canarying && r.has(alloc) && alloc.Index < r.canaries:
			canaries = append(canaries, alloc)
		case !r.lose(alloc, r.nodes.Node(alloc.NodeID)):
			r.stop(alloc, structs.StopCanaryDropped)
		}
	}
	slots := slotsFor(canaries, r.canaries)
	canary := &structs.Rollout{DeploymentID: r.deploymentID, Canary: true}
	for _, alloc := range canaries {
		r.addToSlot(&slots[alloc.Index], alloc)
	}
	for index := range slots {
		if s := &slots[index]; !r.paused || s.holder != nil {
			r.fill(s, Replica{Index: index, Rollout: canary})
		}
	}
	if r.canarying && !r.paused {
		r.addFresh(Replica{Index: len(slots), Rollout: canary}, r.canaries, limit)
	}
	return others
}

// assignRollouts gives each new replica its version, and has its node report its health if anything waits for that.
func (r *reconciler) assignRollouts() {
	var inDeployment, inDrain *structs.Rollout
	if len(r.migrations) > 0 || len(r.updates) > 0 && r.pacesUpdates() && !r.unfinished {
		inDrain = &structs.Rollout{}
	}
	inDeployment = inDrain
	if r.deploymentID != "" && !r.canarying {
		inDeployment = &structs.Rollout{DeploymentID: r.deploymentID}
	}
	for _, replicas := range [][]Replica{r.Place, r.fallbacks, r.HeldUpdates} {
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
