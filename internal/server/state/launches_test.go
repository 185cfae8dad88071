package state

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var parentKey = JobKey{structs.DefaultNamespace, "parent"}

func atSecond(second int64) Stamp { return Stamp{Time: second * int64(time.Second), Seed: uuid.New()} }

func parentJob(second int64, periodic *structs.PeriodicConfig, rules *structs.ParameterizedJobConfig) *RegisterJob {
	job := &structs.Job{
		ID: parentKey.ID, Type: structs.JobTypeBatch, Periodic: periodic, ParameterizedJob: rules,
		Meta: map[string]string{"size": "small"}, TaskGroups: []*structs.TaskGroup{{Name: "g"}},
	}
	job.Canonicalize()
	return &RegisterJob{Stamp: atSecond(second), Job: job}
}

func (f *fixture) childIDs() (ids []string) {
	for record := range f.Snapshot().Jobs(parentKey.Namespace, "parent/") {
		ids = append(ids, record.Key().ID[len("parent/"):])
	}
	return ids
}

func (f *fixture) childCounts() structs.JobChildrenSummary {
	return *f.Snapshot().Job(parentKey).Summary.Children
}

func (f *fixture) schedules() []*Schedule { return slices.Collect(f.Snapshot().Schedules()) }

func (f *fixture) launchAt(second int64) *LaunchJob {
	return &LaunchJob{Stamp: atSecond(second), Schedule: *f.schedules()[0], Due: atSecond(second).Time}
}

func stopping(id string, purge bool) *StopJob {
	return &StopJob{Stamp: atSecond(0), Job: JobKey{parentKey.Namespace, id}, Purge: purge}
}

func TestALaunchIsMadeOnceAndSkippedOnOverlap(t *testing.T) {
	f := newFixture(t)
	periodic := &structs.PeriodicConfig{Spec: "* * * * *", ProhibitOverlap: true}
	must.Eq(t, "", f.do(parentJob(1, periodic, nil)).EvalID)
	first := f.launchAt(60)
	must.NotEq(t, "", f.do(first).EvalID)
	must.ErrorContains(t, f.do(first).Err, "changed meanwhile")

	must.Eq(t, "", f.do(f.launchAt(120)).EvalID)
	must.Eq(t, atSecond(120).Time, f.schedules()[0].Through)
	must.NoError(t, f.do(&ForceLaunch{Stamp: atSecond(60), Job: parentKey}).Err)
	must.Eq(t, []string{"periodic-60", "periodic-61"}, f.childIDs())
	must.Nil(t, f.Snapshot().Job(JobKey{parentKey.Namespace, "parent/periodic-60"}).Job().Periodic)

	// A parent that is purged and run again still knows what it has started.
	f.do(stopping(parentKey.ID, true))
	must.SliceEmpty(t, f.schedules())
	f.do(parentJob(130, periodic, nil))
	must.Eq(t, structs.JobChildrenSummary{Pending: 2}, f.childCounts())
	must.Eq(t, "", f.do(f.launchAt(180)).EvalID)

	f.do(stopping("parent/periodic-60", false))
	f.do(stopping("parent/periodic-61", true))
	must.NotEq(t, "", f.do(f.launchAt(240)).EvalID)
	must.Eq(t, structs.JobChildrenSummary{Pending: 1, Dead: 2}, f.childCounts())
	must.Eq(t, Backlog{Batch: 1, Other: 1}, f.Snapshot().marks.Backlog)
}

func TestAScheduleFollowsItsJob(t *testing.T) {
	f := newFixture(t)
	through := func(command Command) int64 {
		must.NoError(t, f.do(command).Err)
		for _, schedule := range f.schedules() {
			return schedule.Through / int64(time.Second)
		}
		return -1
	}
	must.Eq(t, 1, through(parentJob(1, &structs.PeriodicConfig{Spec: "@hourly"}, nil)))
	must.Eq(t, 1, through(parentJob(2, &structs.PeriodicConfig{Spec: "@hourly", ProhibitOverlap: true}, nil)))
	must.Eq(t, 3, through(parentJob(3, &structs.PeriodicConfig{Spec: "@daily"}, nil)))
	must.Eq(t, -1, through(parentJob(4, &structs.PeriodicConfig{Spec: "@daily", Enabled: new(false)}, nil)))
	must.Eq(t, 5, through(parentJob(5, &structs.PeriodicConfig{Spec: "@daily"}, nil)))
	must.ErrorContains(t, f.do(parentJob(6, nil, nil)).Err, "purge it first")
	must.Eq(t, -1, through(stopping(parentKey.ID, false)))
	must.ErrorContains(t, f.do(&ForceLaunch{Job: parentKey}).Err, "is stopped")
	must.ErrorContains(t, f.do(&ForceLaunch{Job: web}).Err, "not periodic")

	must.Eq(t, -1, through(parentJob(7, &structs.PeriodicConfig{Spec: "@daily"}, &structs.ParameterizedJobConfig{})))
	must.Eq(t, 8, through(&DispatchJob{Stamp: atSecond(8), Parent: parentKey, ID: "parent/d"}))
	f.do(f.launchAt(9))
	must.Eq(t, []string{"d", "d/periodic-9"}, f.childIDs())
	must.Eq(t, structs.JobChildrenSummary{Running: 1}, f.childCounts())
}

func TestTheRulesOfADispatch(t *testing.T) {
	f := newFixture(t)
	f.do(parentJob(1, nil, &structs.ParameterizedJobConfig{
		Payload: "required", MetaRequired: []string{"id"}, MetaOptional: []string{"size"},
	}))
	dispatch := func(id string, edit func(*DispatchJob)) error {
		command := &DispatchJob{
			Stamp: atSecond(2), Parent: parentKey, ID: "parent/" + id, Meta: map[string]string{"id": ""},
			Payload: []byte{0xff}, Token: "t",
		}
		edit(command)
		return f.do(command).Err
	}
	for want, edit := range map[string]func(*DispatchJob){
		"requires a payload":                    func(c *DispatchJob) { c.Payload = nil },
		"requires the meta id":                  func(c *DispatchJob) { c.Meta = nil },
		"take the meta sise: it takes id, size": func(c *DispatchJob) { c.Meta["sise"] = "1" },
		`job "web" is not parameterized`:        func(c *DispatchJob) { c.Parent = web },
		"job not found":                         func(c *DispatchJob) { c.Parent.ID = "none" },
		`the ID "parent" is taken: try again`:   func(c *DispatchJob) { c.ID = "parent" },
	} {
		must.ErrorContains(t, dispatch("refused", edit), want)
	}
	must.NoError(t, dispatch("a", func(c *DispatchJob) { c.Priority, c.Meta["size"] = 70, "large" }))
	child := f.Snapshot().Job(JobKey{parentKey.Namespace, "parent/a"}).Job()
	must.Eq(t, map[string]string{"id": "", "size": "large"}, child.Meta)
	must.Eq(t, "small", f.Snapshot().Job(parentKey).Job().Meta["size"])
	must.True(t, child.Dispatched && child.ParentID == "parent" && child.Priority == 70 && bytes.Equal(child.Payload, []byte{0xff}))

	var saved bytes.Buffer
	must.NoError(t, f.Snapshot().Save(&saved))
	must.NoError(t, f.Restore(&saved))
	receipt, repeated := errors.AsType[*Receipt](dispatch("b", func(*DispatchJob) {}))
	must.True(t, repeated && receipt.JobID == "parent/a")
	f.do(stopping("parent/a", true))
	must.NoError(t, dispatch("c", func(*DispatchJob) {}))
	must.Eq(t, []string{"c"}, f.childIDs())
	must.Eq(t, structs.JobChildrenSummary{Pending: 1, Dead: 1}, f.childCounts())

	for _, collect := range f.Snapshot().Garbage(time.Now(), Retention{}) {
		f.do(collect)
	}
	must.Eq(t, structs.JobStatusRunning, f.Snapshot().Job(parentKey).Status())
}

func TestCountsDoNotDependOnHowEntriesAreBatched(t *testing.T) {
	dispatch := func(id string) Command { return &DispatchJob{Stamp: atSecond(1), Parent: parentKey, ID: id} }
	register := parentJob(1, nil, &structs.ParameterizedJobConfig{})
	var entries []Entry
	for i, command := range []Command{
		register, dispatch("parent/a"), dispatch("parent/b"), stopping("parent/a", false),
		stopping("parent", true), register, dispatch("parent/c"),
	} {
		entries = append(entries, Entry{Index: uint64(i + 2), Command: command})
	}
	for size := 1; size <= len(entries); size++ {
		store := New()
		for batch := range slices.Chunk(entries, size) {
			store.Apply(batch...)
		}
		must.Eq(t, &structs.JobChildrenSummary{Pending: 2, Dead: 1}, store.Snapshot().Job(parentKey).Summary.Children)
		must.Eq(t, 2, store.Snapshot().PendingLike(structs.JobTypeBatch))
	}
}
