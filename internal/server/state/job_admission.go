package state

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The leader checks a submitted job by itself. What depends on the state is checked
// here, in the entry that makes the version, so no other write can come between.

// admitVersion checks a job's next version, whichever command makes it. Only a stop is never refused.
func (t *tx) admitVersion(job *structs.Job) error {
	record := t.job(JobKey{job.Namespace, job.ID})
	if !t.has(feature.JobAdmission) {
		return checkPlace(t.txn, job, jobOf(record))
	}
	return checkVersion(t.txn, &t.marks, t.marks.jobLimits(), job, jobOf(record))
}

// CheckVersion reports whether the state machine would refuse a job's next version, under the given limits.
func (s *Snapshot) CheckVersion(job *structs.Job, limits JobLimits) error {
	return checkVersion(s.txn, &s.marks, limits, job, jobOf(s.Job(JobKey{job.Namespace, job.ID})))
}

func jobOf(record *JobRecord) *structs.Job {
	if record == nil {
		return nil
	}
	return record.Job()
}

// checkVersion is all that a version must satisfy beyond jobcheck.Admit. current may be nil.
func checkVersion(txn *table.Txn, marks *Marks, limits JobLimits, job, current *structs.Job) error {
	if err := checkPlace(txn, job, current); err != nil {
		return err
	}
	for _, group := range job.TaskGroups {
		if err := job.CheckCount(group, *group.Count); err != nil {
			return errkind.New(errkind.Invalid, "group %q cannot have a count of %d: %w", group.Name, *group.Count, err)
		}
	}
	if err := job.CheckTotalCount(); err != nil {
		return errkind.New(errkind.Invalid, "%w", err)
	}
	if onlyShrinks(job, current) {
		return nil
	}
	return checkOperatorsRules(txn, marks, limits, job)
}

// checkOperatorsRules checks what an operator may tighten while a job runs.
func checkOperatorsRules(txn *table.Txn, marks *Marks, limits JobLimits, job *structs.Job) error {
	namespace := Namespaces.Get(txn, nameKey(job.Namespace))
	return cmp.Or(checkNamespaceRules(namespace, job), limits.Check(job), marks.checkOversubscription(job))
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
	return checkOperatorsRules(t.txn, &t.marks, t.marks.jobLimits(), job)
}

// admitKeptCounts checks the counts that a job has taken over against its own scaling blocks.
// admitVersion does not, since an operator may scale beyond them, and revert to that.
func (t *tx) admitKeptCounts(job *structs.Job) error {
	if !t.has(feature.JobAdmission) {
		return nil
	}
	for _, group := range job.TaskGroups {
		if err := group.Scaling.CheckCount(*group.Count); err != nil {
			return errkind.New(errkind.Invalid, "group %q cannot keep its count: %w; scale it first, or do not preserve counts",
				group.Name, err)
		}
	}
	return nil
}
