package state

import (
	"maps"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// A progress deadline measures the new version, and not the cluster's room. So a replica that
// is handed to its node gets the whole of it, and a deadline that falls due while replicas only
// wait for room is lifted until that wait ends.

// setDeadlines reports whether every group has all the healthy allocations that it
// may have for now. A deadline runs from a group's first placement.
func (t *tx) setDeadlines(d *structs.Deployment) (met bool) {
	met = true
	for name, part := range d.TaskGroups {
		wanted := part.DesiredTotal
		if part.NeedsPromotion() {
			wanted = part.DesiredCanaries
		}
		enough := part.HealthyAllocs >= wanted && (part.HealthyCanaries >= wanted || !part.NeedsPromotion())
		met = met && enough
		switch {
		case enough:
			part.RequireProgressBy, part.WaitsForRoom = 0, false
		case part.RequireProgressBy == 0 && part.PlacedAllocs > 0 && part.ProgressDeadline > 0 && !part.WaitsForRoom:
			part.RequireProgressBy = d.ModifyTime + int64(part.ProgressDeadline)
		}
		d.TaskGroups[name] = part
	}
	return met
}

// enforceDeadlines fails a deployment that is overdue, unless only in groups that wait for room.
func (t *tx) enforceDeadlines(d *structs.Deployment, stamp Stamp) {
	if due := deadlineOf(d); due == 0 || due > stamp.Time {
		return
	}
	d = t.editDeployment(d, stamp.Time)
	t.awaited.store(t.txn)
	key, fails := DeploymentJob(d), false
	for name, part := range d.TaskGroups {
		switch {
		case part.RequireProgressBy == 0 || part.RequireProgressBy > stamp.Time:
		case t.has(feature.RoomStopsDeadline) && onlyWaitsForRoom(t.txn, d, name, t.job(key)):
			part.RequireProgressBy, part.WaitsForRoom = 0, true
			d.TaskGroups[name] = part
		default:
			fails = true
		}
	}
	if fails {
		t.failDeployment(d, "Failed due to progress deadline", stamp)
	}
}

// WithLiftedDeadlines returns a deployment, which may be nil, as it is shown: without the
// deadlines that would be lifted if they fell due now, since their countdown ends in nothing.
func (s *Snapshot) WithLiftedDeadlines(d *structs.Deployment) *structs.Deployment {
	if d == nil || deadlineOf(d) == 0 || !s.Has(feature.RoomStopsDeadline) {
		return d
	}
	job, shown := s.Job(DeploymentJob(d)), d
	for name, part := range d.TaskGroups {
		if part.RequireProgressBy == 0 || !onlyWaitsForRoom(s.txn, d, name, job) {
			continue
		}
		if shown == d {
			shown = new(*d)
			shown.TaskGroups = maps.Clone(d.TaskGroups)
		}
		part.RequireProgressBy, part.WaitsForRoom = 0, true
		shown.TaskGroups[name] = part
	}
	return shown
}

// onlyWaitsForRoom reports whether a group has replicas that lack a node, or are withheld
// from theirs, while all that the deployment has started have proved healthy.
func onlyWaitsForRoom(txn *table.Txn, d *structs.Deployment, group string, job *JobRecord) bool {
	withheld := awaitedKey{job: DeploymentJob(d), group: group}
	unproven := awaitedKey{DeploymentJob(d), group, d.ID}
	return unproven.countIn(txn) == 0 && (job.Summary.Summary[group].Queued > 0 || withheld.countIn(txn) > 0)
}

func isPartOf(alloc *structs.Allocation, d *structs.Deployment) bool {
	return alloc.Rollout != nil && alloc.Rollout.DeploymentID == d.ID
}

// followWithholding follows a write of alloc in place of old, which may be nil. It starts
// the group's deadline afresh if the write ends a wait for room.
func (t *tx) followWithholding(old, alloc *structs.Allocation) {
	if alloc.Withheld() || old != nil && !old.Withheld() || !t.has(feature.RoomStopsDeadline) {
		return
	}
	d := t.activeDeployment(AllocJob(alloc))
	if d == nil {
		return
	}
	retries := false
	if previous := allocs.getByID(t.txn, alloc.PreviousAllocation); previous != nil && isPartOf(previous, d) {
		exited := previous.ClientStatus == structs.AllocClientComplete && !previous.ToldToStop()
		retries = exited || previous.Rollout.Healthy != nil && !*previous.Rollout.Healthy
	}
	// A version that keeps failing gains no time by its retries.
	if d.TaskGroups[alloc.TaskGroup].WaitsForRoom || isPartOf(alloc, d) && serves(alloc) && !retries {
		t.restartDeadline(d, alloc.TaskGroup, alloc.ModifyTime)
	}
}

// endWaitForRoom follows a plan that leaves none of a group's replicas queued.
func (t *tx) endWaitForRoom(key JobKey, group string, now int64) {
	if d := t.activeDeployment(key); d != nil && d.TaskGroups[group].WaitsForRoom {
		t.restartDeadline(d, group, now)
	}
}

func (t *tx) restartDeadline(d *structs.Deployment, group string, now int64) {
	part, paced := d.TaskGroups[group]
	if !paced {
		return
	}
	part.RequireProgressBy, part.WaitsForRoom = 0, false
	t.editDeployment(d, now).TaskGroups[group] = part
}
