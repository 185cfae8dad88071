package scheduler

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// newDeployment returns the deployment of a job's version, or nil if no group is paced.
func newDeployment(context *reconcile.Context, groups []pending, id string, random *rand.ChaCha8) *structs.Deployment {
	job := context.Job
	parts := map[string]structs.DeploymentState{}
	for _, group := range groups {
		if update := group.spec.Update; reconcile.Paced(job, group.spec) {
			parts[group.spec.Name] = structs.DeploymentState{
				AutoRevert: *update.AutoRevert, AutoPromote: *update.AutoPromote, ProgressDeadline: *update.ProgressDeadline,
				DesiredTotal: *group.spec.Count, DesiredCanaries: context.Canaries(group.spec, group.target.nodes),
			}
		}
	}
	if len(parts) == 0 {
		return nil
	}
	var raw [16]byte
	_, _ = random.Read(raw[:]) // cannot fail
	return &structs.Deployment{
		ID: cmp.Or(id, uuid.Format(raw)), Namespace: job.Namespace, JobID: job.ID, JobVersion: job.Version,
		JobModifyIndex: job.JobModifyIndex, JobCreateIndex: job.CreateIndex, TaskGroups: parts, Status: structs.DeploymentRunning,
	}
}

// expect has a system job's deployment wait for the nodes that run the group now.
func (b *builder) expect(deployment *structs.Deployment, group pending) {
	if deployment == nil || !deployment.Active() {
		return
	}
	part, paced := deployment.TaskGroups[group.spec.Name]
	if !paced || part.DesiredTotal == group.changes.Occupied {
		return
	}
	if b.plan.Deployment == nil {
		b.plan.Deployment = new(*deployment)
		b.plan.Deployment.TaskGroups = maps.Clone(deployment.TaskGroups)
	}
	part.DesiredTotal = group.changes.Occupied
	b.plan.Deployment.TaskGroups[group.spec.Name] = part
}

// byVersion splits a group's replicas by the version that they run, the job's own last.
func (b *builder) byVersion(group pending) []pending {
	all := group.replicas
	if !slices.ContainsFunc(all, func(r reconcile.Replica) bool { return r.Retained }) {
		return []pending{group}
	}
	var parts []pending
	positions := map[uint64]int{}
	group.replicas = nil
	for _, replica := range all {
		if !replica.Retained {
			group.replicas = append(group.replicas, replica)
			continue
		}
		last := replica.Previous
		i, known := positions[last.JobModifyIndex]
		if !known {
			i = len(parts)
			positions[last.JobModifyIndex] = len(parts)
			spec := last.Group()
			parts = append(parts, pending{spec: spec, target: b.target(last.Job, spec), changes: group.changes, outcome: group.outcome})
		}
		parts[i].replicas = append(parts[i].replicas, replica)
	}
	return append(parts, group)
}
