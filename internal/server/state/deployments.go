package state

import (
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const byDeadline = "deadline"

var deployments = declare(&Table[structs.Deployment]{
	name: "deployments", frame: 14, topic: DeploymentsTopic, keyedBy: uuidOnly, events: deploymentEvents,
	identify: func(d *structs.Deployment) (string, string) { return d.Namespace, d.ID },
	indexes: table.Indexes[structs.Deployment]{
		byJob:      func(d *structs.Deployment) []byte { return appendID(DeploymentJob(d).key(), d.ID) },
		byCreation: func(d *structs.Deployment) []byte { return creationKey(nameKey(d.Namespace), d.CreateIndex, d.ID) },
		byDeadline: func(d *structs.Deployment) []byte {
			if due := deadlineOf(d); due != 0 {
				return appendID(binary.BigEndian.AppendUint64(nil, uint64(due)), d.ID)
			}
			return nil
		},
	},
})

// DeploymentJob returns the key of a deployment's job.
func DeploymentJob(d *structs.Deployment) JobKey { return JobKey{d.Namespace, d.JobID} }

func deadlineOf(d *structs.Deployment) (first int64) {
	if d.Status != structs.DeploymentRunning {
		return 0
	}
	for _, part := range d.TaskGroups {
		if due := part.RequireProgressBy; due != 0 && (first == 0 || due < first) {
			first = due
		}
	}
	return first
}

// Deployment returns a deployment.
func (s *Snapshot) Deployment(id string) *structs.Deployment {
	return deployments.getByID(s.txn, id)
}

// Deployments yields the deployments whose ID starts with prefix, by ID.
func (s *Snapshot) Deployments(prefix string) iter.Seq[*structs.Deployment] {
	return deployments.List(s, "", prefix)
}

// JobDeployments yields a job's deployments, by ID.
func (s *Snapshot) JobDeployments(key JobKey) iter.Seq[*structs.Deployment] {
	return deployments.Scan(s.txn, byJob, key.key())
}

// OverdueDeployments returns the IDs of those that are past a progress deadline.
func (s *Snapshot) OverdueDeployments(now time.Time) (ids []string) {
	for d := range deployments.Scan(s.txn, byDeadline, nil) {
		if deadlineOf(d) > now.UnixNano() {
			break
		}
		ids = append(ids, d.ID)
	}
	return ids
}

func (t *tx) deployment(id string) *structs.Deployment {
	for _, d := range t.deployments {
		if d.ID == id {
			return d
		}
	}
	return deployments.getByID(t.txn, id)
}

// activeDeployment returns a job's, or nil.
func (t *tx) activeDeployment(key JobKey) *structs.Deployment {
	if record := t.job(key); record != nil {
		if d := t.deployment(record.Deployment); d != nil && d.Active() {
			return d
		}
	}
	return nil
}

// editDeployment returns a copy to change, which advanceDeployments stores.
func (t *tx) editDeployment(d *structs.Deployment, now int64) *structs.Deployment {
	if !slices.Contains(t.deployments, d) {
		d = new(*d)
		d.TaskGroups = maps.Clone(d.TaskGroups)
		t.deployments = append(t.deployments, d)
	}
	d.ModifyTime = now
	return d
}

func (t *tx) deleteDeployments(list []*structs.Deployment) {
	for _, d := range list {
		t.deployments = slices.DeleteFunc(t.deployments, func(edited *structs.Deployment) bool { return edited.ID == d.ID })
		deployments.delete(t, d)
	}
}

func (t *tx) planDeployment(planned *structs.Deployment, now int64) {
	d := t.deployment(planned.ID)
	if d == nil {
		d = t.editDeployment(planned, now)
		d.CreateIndex, d.CreateTime = t.index, now
		t.editJob(DeploymentJob(d)).Deployment = d.ID
		return
	}
	d = t.editDeployment(d, now)
	for name, part := range d.TaskGroups {
		part.DesiredTotal = planned.TaskGroups[name].DesiredTotal
		d.TaskGroups[name] = part
	}
}

// setDeploymentStatus changes the status of a deployment, which voids the plans made before it.
func (t *tx) setDeploymentStatus(d *structs.Deployment, status, description string) {
	d.Status, d.StatusDescription = status, description
	t.editJob(DeploymentJob(d)).RolloutIndex = t.index
	t.wake(DeploymentJob(d))
}

// supersedeDeployment follows a new version of a job.
func (t *tx) supersedeDeployment(record *JobRecord, now int64) {
	description := "Cancelled due to newer version of job"
	if record.Job().Stop {
		description = "Cancelled because job is stopped"
	}
	if d := t.activeDeployment(record.Key()); d != nil {
		t.setDeploymentStatus(t.editDeployment(d, now), structs.DeploymentCancelled, description)
	}
}

// retryDeployment lets a version that has failed be rolled out again, when it is submitted again.
func (t *tx) retryDeployment(key JobKey, now int64) {
	if d := t.deployment(t.job(key).Deployment); d != nil && d.Status == structs.DeploymentFailed {
		record := t.editJob(key)
		record.Deployment, record.RolloutIndex = "", t.index
		t.retryFailed(key, now) // or those without attempts left would hold it up for good
	}
}

// joinDeployment makes an allocation that is updated in place prove its health again.
func joinDeployment(alloc *structs.Allocation, d *structs.Deployment) {
	if d == nil || alloc.Rollout != nil && alloc.Rollout.DeploymentID == d.ID {
		return
	}
	if _, paced := d.TaskGroups[alloc.TaskGroup]; paced {
		alloc.Rollout = &structs.Rollout{DeploymentID: d.ID}
	}
}

// changesPart reports whether a node must learn of a change to an allocation's Rollout.
func changesPart(old, rollout *structs.Rollout) bool {
	return old != rollout && (old == nil || old.DeploymentID != rollout.DeploymentID || old.Canary != rollout.Canary)
}

// markFailedUnhealthy is for an allocation that has just ended, in case it failed before its health was set.
func markFailedUnhealthy(alloc *structs.Allocation, now int64) {
	if alloc.NodeFault { // it says nothing of the job's version
		return
	}
	if alloc.ClientStatus == structs.AllocClientFailed && alloc.Rollout != nil && alloc.Rollout.Healthy == nil {
		setHealth(alloc, false, "the allocation failed", now)
	}
}

func setHealth(alloc *structs.Allocation, healthy bool, cause string, now int64) {
	alloc.Rollout = new(*alloc.Rollout)
	alloc.Rollout.Healthy = &healthy
	alloc.Rollout.Cause = cause
	alloc.Rollout.Time = now
}

// rolloutCounts is what one allocation adds to its deployment's counts.
type rolloutCounts struct{ placed, healthy, healthyCanaries, unhealthy int }

func rolloutCountsOf(alloc *structs.Allocation, deploymentID string) (s rolloutCounts) {
	if alloc == nil || alloc.Rollout == nil || alloc.Rollout.DeploymentID != deploymentID {
		return s
	}
	s.placed = 1
	switch healthy := alloc.Rollout.Healthy; {
	case healthy == nil:
	case !*healthy:
		s.unhealthy = 1
	case !serves(alloc):
	case alloc.Rollout.Canary:
		s.healthy, s.healthyCanaries = 1, 1
	default:
		s.healthy = 1
	}
	return s
}

// countRollout follows a write of alloc in place of old, which may be nil.
func (t *tx) countRollout(old, alloc *structs.Allocation) {
	id := alloc.Rollout.DeploymentID
	was := rolloutCountsOf(old, id)
	is := rolloutCountsOf(alloc, id)
	if was == is {
		return
	}
	d := t.deployment(id)
	if d == nil || !d.Active() {
		return
	}
	d = t.editDeployment(d, alloc.ModifyTime)
	part := d.TaskGroups[alloc.TaskGroup]
	part.PlacedAllocs += is.placed - was.placed
	part.HealthyAllocs += is.healthy - was.healthy
	part.HealthyCanaries += is.healthyCanaries - was.healthyCanaries
	part.UnhealthyAllocs += is.unhealthy - was.unhealthy
	if old == nil && alloc.Rollout.Canary {
		part.PlacedCanaries = append(slices.Clip(part.PlacedCanaries), alloc.ID)
	}
	if is.healthy > was.healthy && old.Rollout != alloc.Rollout {
		part.RequireProgressBy = 0 // it starts afresh
	}
	part.WaitsForRoom = false
	d.TaskGroups[alloc.TaskGroup] = part
}

// advanceDeployments ends an entry: it draws the conclusions from the counts that changed, and stores them.
func (t *tx) advanceDeployments() {
	for i := 0; i < len(t.deployments); i++ {
		if d := t.deployments[i]; d.Status == structs.DeploymentRunning {
			t.advance(d)
		}
	}
	for _, d := range t.deployments {
		d.ModifyIndex = t.index
		deployments.put(t, d)
		t.editJob(DeploymentJob(d))
	}
	t.deployments = nil
}

func (t *tx) advance(d *structs.Deployment) {
	var canarying, runs bool
	automatic, proven := true, true
	for _, part := range d.TaskGroups {
		if part.UnhealthyAllocs > 0 && part.ProgressDeadline == 0 {
			t.failDeployment(d, "Failed due to unhealthy allocations", t.derivedStamp(d))
			return
		}
		runs = runs || part.DesiredTotal > 0 // a system job may have no node yet
		if part.NeedsPromotion() {
			canarying = true
			automatic = automatic && part.AutoPromote
			proven = proven && part.HealthyCanaries >= part.DesiredCanaries
		}
	}
	if canarying && automatic && proven {
		t.promote(d, slices.Sorted(maps.Keys(d.TaskGroups)), t.derivedStamp(d))
		canarying = false
	}
	done := t.setDeadlines(d) && !canarying && runs
	switch {
	case done:
		t.setDeploymentStatus(d, structs.DeploymentSuccessful, "Deployment completed successfully")
		t.markStable(DeploymentJob(d), 0, true)
	case !canarying:
		d.StatusDescription = "Deployment is running"
	case automatic:
		d.StatusDescription = "Deployment is running pending automatic promotion"
	default:
		d.StatusDescription = "Deployment is running but requires manual promotion"
	}
}
