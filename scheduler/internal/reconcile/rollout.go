package reconcile

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// rollout is what the deployment of the job's version means for one group.
type rollout struct {
	// deploymentID is set while the deployment is active.
	deploymentID string
	canaryCount  int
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
		r.canaryCount = part.DesiredCanaries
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
func (c *Context) Canaries(group *structs.TaskGroup, nodes func() Nodes) int {
	if *group.Update.Canary == 0 || c.Job.Type != structs.JobTypeService {
		return 0
	}
	own := c.Summary.group(group.Name)
	replaces := slices.ContainsFunc(own.versions, func(v version) bool { return v.running > 0 && !runsAs(v.job, c.Job, group) })
	for nodeID := range own.runningOn {
		replaces = replaces || !nodes().Feasible(nodeID)
	}
	if replaces || len(own.runningOn) == 0 && c.removesRunningGroup() {
		return *group.Update.Canary
	}
	return 0
}

func (c *Context) removesRunningGroup() bool {
	runs := func(v version) bool { return v.running > 0 && v.job.CreateIndex == c.Job.CreateIndex }
	for name, g := range c.Summary.groups {
		if slices.ContainsFunc(g.versions, runs) && c.Job.LookupTaskGroup(name) == nil {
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

// decideCanary decides the slot of a canary. Once promoted, a canary takes the ordinary slot of its index.
func (r *reconciler) decideCanary(s *slot) {
	wanted := r.canarying && int(s.position) < r.canaryCount
	for _, alloc := range s.allocs {
		switch {
		case wanted && r.has(alloc):
			r.addToHistory(&r.history, alloc)
		case !r.lose(alloc, r.node(alloc.NodeID)):
			r.stop(alloc, structs.StopCanaryDropped)
		}
	}
	if wanted && (!r.paused || r.history.holder != nil) {
		r.fill(&r.history, r.canaryAt(int(s.position)))
	}
}

func (r *rollout) canaryAt(index int) Replica {
	return Replica{Index: index, Rollout: &structs.Rollout{DeploymentID: r.deploymentID, Canary: true}}
}

// chooseRollouts has the nodes of new replicas report their health if anything waits for that.
func (c *Changes) chooseRollouts() {
	r := c.r
	if c.migrations.waiting > 0 || c.updates.waiting > 0 && r.pacesUpdates() && !r.unfinished {
		c.inDrain = &structs.Rollout{}
	}
	c.inDeployment = c.inDrain
	if r.deploymentID != "" && !r.canarying {
		c.inDeployment = &structs.Rollout{DeploymentID: r.deploymentID}
	}
}

// withVersion gives a new replica its version and its rollout.
func (c *Changes) withVersion(replica Replica) Replica {
	switch {
	case replica.Canary():
	case replica.Previous != nil && c.r.retains(replica.Previous):
		replica.Retained, replica.Rollout = true, c.inDrain
	default:
		replica.Rollout = c.inDeployment
	}
	return replica
}
