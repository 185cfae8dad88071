package state

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The leader checks a submitted job by itself. What depends on the state is checked
// here, in the entry that makes the version, so no other write can come between.

// admitVersion checks a job's next version, whichever command makes it. Only a stop is never refused.
func (t *tx) admitVersion(job *structs.Job) error {
	var current *structs.Job
	if record := t.job(JobKey{job.Namespace, job.ID}); record != nil {
		current = record.Job()
	}
	if err := checkPlace(t.txn, job, current); err != nil || !t.has(feature.JobAdmission) {
		return err
	}
	total := 0
	for _, group := range job.TaskGroups {
		if err := checkCount(job, group, *group.Count); err != nil {
			return errkind.New(errkind.Invalid, "group %q cannot have a count of %d: %w", group.Name, *group.Count, err)
		}
		total += *group.Count
	}
	if total > structs.MaxJobCount {
		return errkind.New(errkind.Invalid, "the counts of job %q would add up to %d, and the limit is %d",
			job.ID, total, structs.MaxJobCount)
	}
	if onlyShrinks(job, current) {
		return nil
	}
	return t.checkOperatorsRules(job)
}

// checkOperatorsRules checks what an operator may tighten while a job runs.
func (t *tx) checkOperatorsRules(job *structs.Job) error {
	return cmp.Or(checkNamespaceRules(Namespaces.Get(t.txn, nameKey(job.Namespace)), job), t.marks.jobLimits().Check(job),
		t.marks.checkOversubscription(job))
}

// onlyShrinks reports whether job is current with fewer replicas, which no rule is in the way of.
func onlyShrinks(job, current *structs.Job) bool {
	if current == nil || current.Stop || len(job.TaskGroups) != len(current.TaskGroups) {
		return false
	}
	restored, shrinks := specOf(job), false
	restored.TaskGroups = slices.Clone(job.TaskGroups)
	for i, old := range current.TaskGroups {
		group := *job.TaskGroups[i]
		if *group.Count > *old.Count {
			return false
		}
		shrinks = shrinks || *group.Count < *old.Count
		group.Count, restored.TaskGroups[i] = old.Count, &group
	}
	return shrinks && reflect.DeepEqual(restored, specOf(current))
}

// admitDerived is admitVersion for a scale, a dispatch or a launch, which the first release does not check.
func (t *tx) admitDerived(job *structs.Job) error {
	if !t.has(feature.JobAdmission) {
		return nil
	}
	return t.admitVersion(job)
}

// admitRerun checks a command that may make a dead job run again without a new version.
func (t *tx) admitRerun(record *JobRecord) error {
	job := record.Job()
	if !t.has(feature.JobAdmission) || job.Stop {
		return nil
	}
	if err := checkPlace(t.txn, job, job); err != nil || record.Status() != structs.JobStatusDead {
		return err
	}
	return t.checkOperatorsRules(job)
}

// admitKeptCounts checks the counts that a job has taken over against its own scaling blocks.
// admitVersion does not, since an operator may scale beyond them, and revert to that.
func (t *tx) admitKeptCounts(job *structs.Job) error {
	if !t.has(feature.JobAdmission) {
		return nil
	}
	for _, group := range job.TaskGroups {
		if err := checkScalingLimits(group, *group.Count); err != nil {
			return errkind.New(errkind.Invalid, "group %q cannot keep its count: %w; scale it first, or do not preserve counts",
				group.Name, err)
		}
	}
	return nil
}

// checkCount refuses a count that a group could never run.
func checkCount(job *structs.Job, group *structs.TaskGroup, count int) error {
	isFixed := func(network *structs.NetworkResource) bool { return ipam.WishOf(network).Fixed.IsValid() }
	switch {
	case count > 1 && runsEverywhere(job):
		return errkind.New(errkind.Invalid, "a %s job runs once on each node: its count can only be 0 or 1", job.Type)
	case count > 1 && slices.ContainsFunc(group.Networks, isFixed):
		return errkind.New(errkind.Invalid, "only one allocation can have the group's fixed address: use sticky = true instead")
	}
	return nil
}

func checkScalingLimits(group *structs.TaskGroup, count int) error {
	switch limits := group.Scaling; {
	case limits == nil:
	case limits.Min != nil && count < *limits.Min:
		return errkind.New(errkind.Invalid, "count %d is below the minimum of %d in the group's scaling block", count, *limits.Min)
	case limits.Max != nil && count > *limits.Max:
		return errkind.New(errkind.Invalid, "count %d is above the maximum of %d in the group's scaling block", count, *limits.Max)
	}
	return nil
}
