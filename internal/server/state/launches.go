package state

import (
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// evalTriggerPeriodic is the trigger of a launched job's first evaluation.
	evalTriggerPeriodic = "periodic-job"
)

var schedules = declare(&Table[Schedule]{
	name: "schedules", frame: 24, topic: LaunchesTopic, keyedBy: namespaceAndName,
	identify: func(s *Schedule) (string, string) { return s.Job.Namespace, s.Job.ID },
})

// Schedule says how far a periodic job has come. One that is stopped or disabled has none.
type Schedule struct {
	Job JobKey
	// Through is the time, in Unix nanoseconds, up to which no launch is due.
	Through     int64
	ModifyIndex uint64
}

// Schedules yields the schedules of all periodic jobs.
func (s *Snapshot) Schedules() iter.Seq[*Schedule] { return schedules.Scan(s.txn, byID, nil) }

// launches reports whether a job has launches of its own. One that is also
// parameterized leaves that to the jobs that are dispatched from it.
func launches(job *structs.Job) bool { return job.Periodic != nil && !dispatches(job) }

// updateSchedule follows a parent's new version. A launch that is due stays so unless the times change.
func (t *tx) updateSchedule(record *JobRecord) {
	job := record.Job()
	if !launches(job) || job.Stop || !*job.Periodic.Enabled {
		t.deleteSchedule(record.Key())
		return
	}
	through := job.SubmitTime
	if old := schedules.Get(t.txn, record.Key().key()); old != nil {
		through = max(through, old.Through)
		if sameTimes(job.Periodic, record.Versions[1].Job.Periodic) {
			through = old.Through
		}
	}
	t.putSchedule(record.Key(), through)
}

func sameTimes(a, b *structs.PeriodicConfig) bool {
	return a.Spec == b.Spec && slices.Equal(a.Specs, b.Specs) && a.TimeZone == b.TimeZone
}

func (t *tx) putSchedule(key JobKey, through int64) {
	schedules.put(t, &Schedule{Job: key, Through: through, ModifyIndex: t.index})
}

func (t *tx) deleteSchedule(key JobKey) {
	if old := schedules.Get(t.txn, key.key()); old != nil {
		schedules.delete(t, old)
	}
}

// LaunchJob makes the launch that is due, which also stands for any that have
// been missed since. Its result has no EvalID if prohibit_overlap skips it.
type LaunchJob struct {
	Stamp Stamp
	// Schedule is as the leader saw it. It must not have changed, so no time is launched twice.
	Schedule Schedule
	Due      int64 // Unix nanoseconds
}

func (c *LaunchJob) apply(t *tx) error {
	key := c.Schedule.Job
	if current := schedules.Get(t.txn, key.key()); current == nil || *current != c.Schedule {
		return errkind.New(errkind.Conflict, "the schedule of job %q has changed meanwhile", key.ID)
	}
	parent := t.job(key)
	if err := t.admitDerived(parent.Job()); err != nil { // which the child is a copy of
		return err
	}
	t.putSchedule(key, max(c.Due, c.Stamp.Time))
	if !parent.Job().Periodic.ProhibitOverlap || !t.hasLiveLaunch(parent) {
		t.launch(parent.Job(), c.Due, c.Stamp)
	}
	return nil
}

// ForceLaunch launches a periodic job outside its schedule, whatever else of it runs.
type ForceLaunch struct {
	Stamp Stamp
	Job   JobKey
}

func (c *ForceLaunch) apply(t *tx) error {
	record := t.job(c.Job)
	switch {
	case record == nil:
		return errJobNotFound
	case record.Job().Periodic == nil:
		return errkind.New(errkind.Invalid, "job %q is not periodic", c.Job.ID)
	case !launches(record.Job()):
		return errkind.New(errkind.Invalid, "job %q is parameterized: dispatch it, and force the job that comes of that", c.Job.ID)
	case record.Job().Stop:
		return errkind.New(errkind.Conflict, "job %q is stopped: run it again before forcing a launch", c.Job.ID)
	}
	if err := t.admitDerived(record.Job()); err != nil {
		return err
	}
	t.launch(record.Job(), c.Stamp.Time, c.Stamp)
	return nil
}

// launch names the child for its second, or the first after it that is free.
func (t *tx) launch(parent *structs.Job, at int64, stamp Stamp) {
	child := *parent
	child.Periodic, child.DispatchIdempotencyToken = nil, ""
	for second := at / int64(time.Second); t.job(JobKey{child.Namespace, child.ID}) != nil; second++ {
		child.ID = parent.ID + "/periodic-" + strconv.FormatInt(second, 10)
	}
	t.addChild(parent, &child, evalTriggerPeriodic, stamp)
}

// addChild stores a shallow copy of a parent that has an ID of its own. They
// share their groups, which keeps a job that waits small.
func (t *tx) addChild(parent, child *structs.Job, trigger string, stamp Stamp) {
	child.Name, child.ParentID = child.ID, parent.ID
	t.putVersion(NextVersion(child, nil, t.index), nil, stamp)
	t.evaluateJob(JobKey{child.Namespace, child.ID}, trigger, 0, stamp)
}
