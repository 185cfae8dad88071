package state

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// derivedStamp stands in for a command's where a deployment moves on by itself.
func (t *tx) derivedStamp(d *structs.Deployment) Stamp {
	return Stamp{d.ModifyTime, uuid.Derive(d.ID, int(t.index))}
}

func (t *tx) changeableDeployment(id string) (*structs.Deployment, error) {
	switch d := t.deployment(id); {
	case d == nil:
		return nil, errkind.New(errkind.NotFound, "deployment not found")
	case !d.Active():
		return nil, errkind.New(errkind.Conflict,
			"the deployment is %s and cannot be changed: run the job again to begin another", d.Status)
	default:
		return d, nil
	}
}

// ReportHealth sets the health of allocations. A node's reports are passed over unless they are awaited.
// An operator's, which have no NodeID, may overrule earlier ones.
type ReportHealth struct {
	Time    int64
	NodeID  string
	Reports []structs.AllocHealth `msg:"Verdicts"`
}

func (c *ReportHealth) apply(t *tx) error {
	concerned := func(report structs.AllocHealth) *structs.Allocation {
		alloc := allocs.getByID(t.txn, report.AllocID)
		if alloc != nil && alloc.Rollout != nil && alloc.Rollout.DeploymentID == report.DeploymentID {
			return alloc
		}
		return nil
	}
	for _, report := range c.Reports {
		if c.NodeID != "" {
			break
		}
		if _, err := t.changeableDeployment(report.DeploymentID); err != nil {
			return err
		}
		if concerned(report) == nil {
			return errkind.New(errkind.Invalid, "allocation %s is not part of the deployment", report.AllocID)
		}
	}
	for _, report := range c.Reports {
		alloc := concerned(report)
		if alloc == nil {
			continue
		}
		if _, awaited := alloc.AwaitsHealth(); c.NodeID == "" || awaited && alloc.NodeID == c.NodeID {
			t.updateAlloc(alloc, c.Time, func(a *structs.Allocation) { setHealth(a, report.Healthy, report.Cause, c.Time) })
			t.changes.HealthChanged.Add(AllocJob(alloc))
		}
	}
	return nil
}

// PromoteDeployment lets groups go on past their canaries; all of them, if none is named.
type PromoteDeployment struct {
	Stamp  Stamp
	ID     string
	Groups []string
}

func (c *PromoteDeployment) apply(t *tx) error {
	d, err := t.changeableDeployment(c.ID)
	if err != nil {
		return err
	}
	var canarying bool
	groups := c.Groups
	if len(groups) == 0 {
		groups = slices.Sorted(maps.Keys(d.TaskGroups))
	}
	for _, name := range groups {
		switch part, known := d.TaskGroups[name]; {
		case !known:
			return errkind.New(errkind.Invalid, "the deployment has no group %q", name)
		case !part.NeedsPromotion():
		case part.HealthyCanaries < part.DesiredCanaries:
			return errkind.New(errkind.Conflict, "group %q has %d of %d healthy canaries: wait for the rest",
				name, part.HealthyCanaries, part.DesiredCanaries)
		default:
			if err := t.checkCanaries(part); err != nil {
				return err
			}
			canarying = true
		}
	}
	if !canarying {
		return errkind.New(errkind.Conflict, "there are no canaries to promote")
	}
	t.promote(t.editDeployment(d, c.Stamp.Time), groups, c.Stamp)
	return nil
}

// checkCanaries refuses canaries that have ceased to serve since they were found healthy, which may be hours ago.
// Their promotion would end the deployment with a stable version that does not work.
func (t *tx) checkCanaries(part structs.DeploymentState) error {
	if !t.has(feature.PromotionNeedsServing) {
		return nil
	}
	for _, alloc := range allocs.getAll(t.txn, part.PlacedCanaries) {
		if !serves(alloc) {
			continue
		}
		if why := whyNotServing(alloc, registrationsOf(t.txn, alloc.ID), alloc.Group().Update.HealthCheck); why != "" {
			return errkind.New(errkind.Conflict, "the canary %s %s: wait until it serves again, replace it with `berth alloc stop %.8s`, "+
				"or fail the deployment", alloc.Name(), why, alloc.ID)
		}
	}
	return nil
}

func (t *tx) promote(d *structs.Deployment, groups []string, stamp Stamp) {
	for _, name := range groups {
		part := d.TaskGroups[name]
		if !part.NeedsPromotion() {
			continue
		}
		part.Promoted, part.RequireProgressBy = true, 0
		d.TaskGroups[name] = part
		for _, alloc := range allocs.getAll(t.txn, part.PlacedCanaries) {
			if serves(alloc) {
				t.updateAlloc(alloc, stamp.Time, func(a *structs.Allocation) {
					a.Rollout = new(*a.Rollout)
					a.Rollout.Canary = false
				})
			}
		}
	}
	t.setDeploymentStatus(d, d.Status, d.StatusDescription)
	t.evaluateDeployment(d, stamp)
}

func (t *tx) evaluateDeployment(d *structs.Deployment, stamp Stamp) {
	eval := NewEval(stamp.Seed, t.job(DeploymentJob(d)).Job(), structs.EvalTriggerDeployment, stamp.Time)
	eval.DeploymentID = d.ID
	t.requestEval(eval)
	if t.result.EvalID == "" {
		t.result.EvalID = eval.ID
	}
}

// checkScalable refuses a new count while a deployment waits for an operator, since a new version would
// start its canaries again, or end its pause. Status and first words are Nomad's, on which autoscalers match.
func (t *tx) checkScalable(key JobKey) error {
	const blocked = "job scaling blocked due to active deployment: %s, or fail it, first"
	switch d := t.activeDeployment(key); {
	case d == nil || !t.has(feature.TrialBlocksScaling):
	case d.NeedsPromotion():
		return errkind.New(errkind.Invalid, blocked, "promote its canaries")
	case d.Status == structs.DeploymentPaused:
		return errkind.New(errkind.Invalid, blocked, "resume it")
	}
	return nil
}

// PauseDeployment holds a deployment where it is, or lets it go on.
type PauseDeployment struct {
	Stamp Stamp
	ID    string
	Pause bool
}

func (c *PauseDeployment) apply(t *tx) error {
	d, err := t.changeableDeployment(c.ID)
	if err != nil || c.Pause == (d.Status == structs.DeploymentPaused) {
		return err
	}
	d = t.editDeployment(d, c.Stamp.Time)
	for name, part := range d.TaskGroups {
		part.RequireProgressBy, part.WaitsForRoom = 0, false
		d.TaskGroups[name] = part
	}
	if c.Pause {
		t.setDeploymentStatus(d, structs.DeploymentPaused, "Deployment is paused")
		return nil
	}
	t.setDeploymentStatus(d, structs.DeploymentRunning, "")
	t.evaluateDeployment(d, c.Stamp)
	return nil
}

// FailDeployment ends a deployment and, if it asks for that, reverts its job.
type FailDeployment struct {
	Stamp Stamp
	ID    string
	// Overdue makes it fail only if it is still past a progress deadline.
	Overdue bool
}

func (c *FailDeployment) apply(t *tx) error {
	d, err := t.changeableDeployment(c.ID)
	switch {
	case err != nil:
		return err
	case !c.Overdue:
		t.failDeployment(t.editDeployment(d, c.Stamp.Time), "Deployment marked as failed", c.Stamp)
	default:
		t.enforceDeadlines(d, c.Stamp)
	}
	return nil
}

func (t *tx) failDeployment(d *structs.Deployment, description string, stamp Stamp) {
	record, reverts := t.job(DeploymentJob(d)), false
	for _, part := range d.TaskGroups {
		reverts = reverts || part.AutoRevert
	}
	var target *JobVersion
	switch i := slices.IndexFunc(record.Versions, func(v JobVersion) bool { return v.Stable }); {
	case !reverts:
	case i < 0:
		description += " - no stable job version to auto revert to"
	case reflect.DeepEqual(specOf(record.Versions[i].Job), specOf(record.Job())):
		description += fmt.Sprintf(" - not rolling back to stable job version %d as current job has same specification",
			record.Versions[i].Job.Version)
	case t.admitVersion(record.Versions[i].Job) != nil:
		description += fmt.Sprintf(" - stable job version %d can no longer run", record.Versions[i].Job.Version)
	default:
		target = new(record.Versions[i])
		description += fmt.Sprintf(" - rolling back to job version %d", target.Job.Version)
	}
	t.setDeploymentStatus(d, structs.DeploymentFailed, description)
	if target != nil {
		t.restoreVersion(*target, record.Job(), stamp)
		t.result.RevertedTo = new(target.Job.Version)
	}
	t.evaluateDeployment(d, stamp)
}

func (t *tx) restoreVersion(version JobVersion, current *structs.Job, stamp Stamp) {
	next := NextVersion(version.Job, nil, t.index)
	next.CreateIndex = current.CreateIndex
	next.Version = current.Version + 1
	t.putVersion(next, version.Submission, stamp)
}

func (t *tx) findVersion(key JobKey, version uint64) (*JobRecord, int, error) {
	record := t.job(key)
	if record == nil {
		return nil, 0, errJobNotFound
	}
	i := slices.IndexFunc(record.Versions, func(v JobVersion) bool { return v.Job.Version == version })
	if i < 0 {
		return nil, 0, errkind.New(errkind.NotFound,
			"job %q has no version %d: `berth job history` lists those that are kept", key.ID, version)
	}
	return record, i, nil
}

// RevertJob makes a new version of a job from an earlier one.
type RevertJob struct {
	Stamp   Stamp
	Job     JobKey
	Version uint64
	// ExpectVersion, if set, is the version that the job must be at.
	ExpectVersion *uint64
}

func (c *RevertJob) apply(t *tx) error {
	record, i, err := t.findVersion(c.Job, c.Version)
	switch {
	case err != nil:
		return err
	case i == 0:
		return errkind.New(errkind.Invalid, "version %d is the current one: name an earlier one", c.Version)
	case c.ExpectVersion != nil && *c.ExpectVersion != record.Job().Version:
		return errkind.New(errkind.Conflict, "the job is at version %d, not %d", record.Job().Version, *c.ExpectVersion)
	}
	if err := t.admitVersion(record.Versions[i].Job); err != nil {
		return err
	}
	t.restoreVersion(record.Versions[i], record.Job(), c.Stamp)
	t.evaluateJob(c.Job, structs.EvalTriggerJobRegister, 0, c.Stamp)
	return nil
}

// MarkStable says whether a failed deployment may go back to a version.
type MarkStable struct {
	Job     JobKey
	Version uint64
	Stable  bool
}

func (c *MarkStable) apply(t *tx) error {
	_, i, err := t.findVersion(c.Job, c.Version)
	if err == nil {
		t.markStable(c.Job, i, c.Stable)
	}
	return err
}

func (t *tx) markStable(key JobKey, position int, stable bool) {
	record := t.editJob(key)
	record.Versions = slices.Clone(record.Versions)
	record.Versions[position].Stable = stable
	t.marks.Jobs = t.index
}
