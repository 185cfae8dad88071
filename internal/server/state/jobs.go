package state

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const keptScaleEvents = 20

var errJobNotFound = errkind.New(errkind.NotFound, "job not found")

// RegisterJob stores a valid, canonical job and asks for its evaluation. An
// unchanged job keeps its version.
type RegisterJob struct {
	Stamp      Stamp
	Job        *structs.Job
	Submission *structs.JobSubmission
	// ExpectIndex, if set, is the JobModifyIndex that the job must have; 0 for a new job.
	ExpectIndex    *uint64
	PreserveCounts bool
	EvalPriority   int
}

func (c *RegisterJob) apply(t *tx) error {
	key := JobKey{c.Job.Namespace, c.Job.ID}
	var current *structs.Job
	if record := t.job(key); record != nil {
		current = record.Job()
	}
	if err := checkIndex(current, c.ExpectIndex); err != nil {
		return err
	}
	if c.PreserveCounts {
		preserveCounts(c.Job, current)
		if err := t.admitKeptCounts(c.Job); err != nil {
			return err
		}
	}
	if err := t.admitVersion(c.Job); err != nil {
		return err
	}
	if next := NextVersion(c.Job, current, t.index); next != current {
		t.putVersion(next, c.Submission, c.Stamp)
	} else {
		t.retryDeployment(key, c.Stamp.Time)
	}
	if c.Job.Type == structs.JobTypeSystem { // which has no reschedule policy to do it
		t.retryFailed(key, c.Stamp.Time)
	}
	t.evaluateJob(key, structs.EvalTriggerJobRegister, c.EvalPriority, c.Stamp)
	return nil
}

// checkIndex words its errors as Nomad does, because Nomad's CLI matches on them.
func checkIndex(current *structs.Job, expect *uint64) error {
	const prefix = "Enforcing job modify index %d: "
	switch {
	case expect == nil, current == nil && *expect == 0:
		return nil
	case current == nil:
		return errkind.New(errkind.Conflict, prefix+"job does not exist", *expect)
	case *expect == 0:
		return errkind.New(errkind.Conflict, prefix+"job already exists", *expect)
	case *expect != current.JobModifyIndex:
		return errkind.New(errkind.Conflict, prefix+"job exists with conflicting job modify index: %d", *expect, current.JobModifyIndex)
	}
	return nil
}

func preserveCounts(job, current *structs.Job) {
	if current == nil {
		return
	}
	for _, group := range job.TaskGroups {
		if running := current.LookupTaskGroup(group.Name); running != nil {
			group.Count = running.Count
		}
	}
}

// NextVersion returns the version that registering job at index would leave:
// current, if they say the same, or else a shallow copy of job with the fields
// that servers set. current may be nil.
func NextVersion(job, current *structs.Job, index uint64) *structs.Job {
	next := specOf(job)
	next.CreateIndex = index
	next.ModifyIndex = index
	next.JobModifyIndex = index
	if current == nil {
		return next
	}
	if reflect.DeepEqual(specOf(job), specOf(current)) {
		return current
	}
	next.CreateIndex = current.CreateIndex
	next.Version = current.Version + 1
	return next
}

// specOf returns a shallow copy of job without the fields that servers set.
func specOf(job *structs.Job) *structs.Job {
	spec := *job
	spec.Status = ""
	spec.StatusDescription = ""
	spec.Stable = false
	spec.Version = 0
	spec.SubmitTime = 0
	spec.CreateIndex = 0
	spec.ModifyIndex = 0
	spec.JobModifyIndex = 0
	return &spec
}

func (t *tx) putVersion(job *structs.Job, submission *structs.JobSubmission, stamp Stamp) {
	job.SubmitTime = stamp.Time
	key := JobKey{job.Namespace, job.ID}
	record := t.editJob(key)
	if record == nil {
		record = &JobRecord{ChangeIndex: t.index, Summary: structs.JobSummary{
			JobID: job.ID, Namespace: job.Namespace, Summary: map[string]structs.TaskGroupSummary{}, CreateIndex: t.index,
		}}
		for range openEvals(t.txn, key) { // left by a purge
			record.OpenEvals++
		}
		t.jobs[key] = record
	}
	t.redeclareServices(record, job)
	kept := cmp.Or(t.marks.jobLimits().KeptVersions, defaultKeptVersions)
	record.Versions = withVersion(record.Versions, JobVersion{Job: job, Submission: submission}, kept)
	t.supersedeDeployment(record, stamp.Time)
	for _, group := range job.TaskGroups {
		if _, counted := record.Summary.Summary[group.Name]; !counted {
			record.Summary.Summary[group.Name] = structs.TaskGroupSummary{}
		}
	}
	t.summaryChanged(record)
	t.dropUnwanted(key, job, stamp.Time)
}

// withVersion keeps the newest stable version however old it is, to go back to.
func withVersion(versions []JobVersion, newest JobVersion, limit int) []JobVersion {
	kept := prepend(newest, versions, limit)
	if i := slices.IndexFunc(versions, func(v JobVersion) bool { return v.Stable }); i >= limit-1 && limit > 1 {
		kept[len(kept)-1] = versions[i]
	}
	return kept
}

func (t *tx) summaryChanged(record *JobRecord) {
	record.Summary.ModifyIndex = t.index
	t.marks.Jobs = t.index
}

func prepend[T any](first T, rest []T, limit int) []T {
	return append([]T{first}, rest[:min(len(rest), limit-1)]...)
}

// StopJob stops a job and, with Purge, forgets it. A missing job is no error.
type StopJob struct {
	Stamp             Stamp
	Job               JobKey
	Purge             bool
	SkipShutdownDelay bool
	EvalPriority      int
}

func (c *StopJob) apply(t *tx) error {
	record := t.job(c.Job)
	if record == nil {
		return nil
	}
	if current := record.Versions[0]; !current.Job.Stop {
		stopped := *current.Job
		stopped.Stop = true
		t.putVersion(NextVersion(&stopped, current.Job, t.index), current.Submission, c.Stamp)
	}
	if c.SkipShutdownDelay {
		for _, alloc := range slices.Collect(allocs.Scan(t.txn, byJob, c.Job.key())) {
			if !alloc.Ended() {
				t.updateAlloc(alloc, c.Stamp.Time, func(a *structs.Allocation) { a.SkipShutdownDelay = true })
			}
		}
	}
	t.evaluateJob(c.Job, structs.EvalTriggerJobDeregister, c.EvalPriority, c.Stamp)
	if c.Purge {
		t.deleteJob(c.Job, c.Stamp.Time)
	}
	return nil
}

func (t *tx) deleteJob(key JobKey, now int64) {
	t.redeclareServices(t.job(key), nil)
	t.forgetJob(key)
	t.dropUnwanted(key, nil, now)
	t.deleteDeployments(slices.Collect(deployments.Scan(t.txn, byJob, key.key())))
	delete(t.jobs, key)
	if stored := jobs.Get(t.txn, key.key()); stored != nil {
		jobs.Remove(t.txn, stored)
		jobs.noteDeletion(t, stored)
	}
	t.topics.Add(JobTopic(key))
	t.marks.Jobs = t.index
}

// ScaleJob records a scaling event and, if it has a count, applies that.
type ScaleJob struct {
	Stamp       Stamp
	Job         JobKey
	Event       ScaleEvent // Group, Count, Message, Error and Meta
	ExpectIndex *uint64
	// PolicyOverride allows a count outside the group's scaling block.
	PolicyOverride bool
}

func (c *ScaleJob) apply(t *tx) error {
	record := t.job(c.Job)
	if record == nil {
		return errJobNotFound
	}
	current, event := record.Job(), c.Event
	if err := checkIndex(current, c.ExpectIndex); err != nil {
		return err
	}
	position := slices.IndexFunc(current.TaskGroups, func(g *structs.TaskGroup) bool { return g.Name == event.Group })
	if position < 0 {
		return errkind.New(errkind.Invalid, "job %q has no group %q", current.ID, event.Group)
	}
	group := *current.TaskGroups[position]
	event.PreviousCount = *group.Count
	event.Time = c.Stamp.Time
	event.CreateIndex = t.index
	t.result.JobModifyIndex = current.JobModifyIndex
	if event.Count != nil {
		if err := c.checkCount(current, &group); err != nil {
			return err
		}
		scaled := *current
		scaled.TaskGroups = slices.Clone(current.TaskGroups)
		group.Count, scaled.TaskGroups[position] = event.Count, &group
		if err := t.admitDerived(&scaled); err != nil {
			return err
		}
		if next := NextVersion(&scaled, current, t.index); next != current {
			if err := t.checkScalable(c.Job); err != nil {
				return err
			}
			t.putVersion(next, nil, c.Stamp)
		}
		t.evaluateJob(c.Job, structs.EvalTriggerJobScaling, 0, c.Stamp)
		event.EvalID = t.result.EvalID
	}
	record = t.editJob(c.Job)
	record.ScaleEvents = prepend(event, record.ScaleEvents, keptScaleEvents)
	return nil
}

func (c *ScaleJob) checkCount(job *structs.Job, group *structs.TaskGroup) error {
	if job.Stop {
		return errkind.New(errkind.Conflict, "job %q is stopped: run it again before scaling it", job.ID)
	}
	err := job.CheckCount(group, *c.Event.Count)
	if err == nil && !c.PolicyOverride {
		err = group.Scaling.CheckCount(*c.Event.Count)
	}
	if err != nil {
		return errkind.New(errkind.Invalid, "%w", err)
	}
	return nil
}

// EvaluateJob asks for a new evaluation of a job.
type EvaluateJob struct {
	Stamp Stamp
	Job   JobKey
	// ForceReschedule replaces failed allocations whatever their policy says.
	ForceReschedule bool
}

func (c *EvaluateJob) apply(t *tx) error {
	if t.job(c.Job) == nil {
		return errJobNotFound
	}
	if err := t.admitRerun(t.job(c.Job)); err != nil {
		return err
	}
	if c.ForceReschedule || t.job(c.Job).Job().Type == structs.JobTypeSystem {
		t.retryFailed(c.Job, c.Stamp.Time)
	}
	t.evaluateJob(c.Job, structs.EvalTriggerJobRegister, 0, c.Stamp)
	return nil
}

// retryFailed vacates the places of a job's failed allocations.
func (t *tx) retryFailed(key JobKey, now int64) {
	for _, alloc := range slices.Collect(allocs.Scan(t.txn, byJob, key.key())) {
		if alloc.ClientStatus == structs.AllocClientFailed {
			t.stopAlloc(alloc, structs.StopRetryRequested, now)
		}
	}
}
