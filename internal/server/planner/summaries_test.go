package planner

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// keepSummaries has the planner keep a summary of every job, however small. For
// every third choice it works on them in small slices, between which the state changes.
func (w *world) keepSummaries(choice uint64) {
	w.planner.summaries.keepFrom = 0
	if choice%3 == 0 {
		w.planner.summaries.effort = 3
	}
}

// checkSummaries compares the plan that each kept summary gives with the plan of a full recount, which examines each node.
// It leaves alone those that are between two slices, which it would finish.
func (w *world) checkSummaries() {
	p := w.planner
	random := p.random
	defer func() { p.random = random }()
	byID := func(a, b state.JobKey) int { return cmp.Compare(a.ID, b.ID) }
	for _, key := range slices.SortedFunc(maps.Keys(p.summaries.byJob), byID) {
		kept := p.summaries.byJob[key]
		var job *structs.Job
		if record := p.snapshot.Job(key); record != nil {
			job = record.Runnable()
		}
		if !kept.loaded || kept.deploymentID != "" || !kept.Matches(job) {
			continue
		}
		plan := func(summary *scheduler.Summary) *scheduler.Plan {
			p.random = rand.NewChaCha8([32]byte{})
			p.cluster.SetThorough(summary == nil)
			defer p.cluster.SetThorough(false)
			plan := p.schedule(key, scheduler.Request{Job: job, Summary: summary, Now: w.now, Limit: planLimit})
			if job == nil || job.Stop { // then a summary matches whatever the job's type, which decides the order
				slices.SortFunc(plan.Stop, func(a, b scheduler.Stop) int { return cmp.Compare(a.Alloc.ID, b.Alloc.ID) })
			}
			return plan
		}
		got, want := decisionsOf(plan(kept.Summary)), decisionsOf(plan(nil))
		if count := len(slices.Collect(p.snapshot.JobAllocs(key))); kept.Len() != count {
			w.t.Fatalf("the summary of %s has %d allocations at index %d, and the state %d", key.ID, kept.Len(), p.snapshot.Index(), count)
		}
		for name := range want {
			if !reflect.DeepEqual(got[name], want[name]) {
				w.t.Fatalf("the summary of %s gives other %s than a recount at index %d:\n%s\n%s",
					key.ID, name, p.snapshot.Index(), asJSON(got[name]), asJSON(want[name]))
			}
		}
		w.checkExcerpt(key, job)
	}
}

// checkExcerpt compares a dry run on an excerpt of a job's summary with one that reads its allocations.
func (w *world) checkExcerpt(key state.JobKey, job *structs.Job) {
	p := w.planner
	if job == nil || p.snapshot.Index()%4 != 0 { // a sample keeps the simulation short
		return
	}
	excerpt, _ := p.excerpt(key, w.now)
	if excerpt == nil {
		return
	}
	try := func(summary *scheduler.Summary) map[string]*scheduler.Outcome {
		p.random = rand.NewChaCha8([32]byte{})
		request := scheduler.Request{Job: job, Summary: summary, Now: w.now, DryRun: func() bool { return true }}
		return p.fork().schedule(key, request).Groups
	}
	if got, want := try(excerpt), try(nil); !reflect.DeepEqual(got, want) {
		w.t.Fatalf("an excerpt of %s gives another dry run than a recount at index %d:\n%s\n%s", key.ID, p.snapshot.Index(), asJSON(got), asJSON(want))
	}
}

// decisionsOf returns a plan's exported fields, by name.
func decisionsOf(plan *scheduler.Plan) map[string]any {
	fields := map[string]any{}
	for field, value := range reflect.ValueOf(plan).Elem().Fields() {
		if field.IsExported() {
			fields[field.Name] = value.Interface()
		}
	}
	return fields
}

func asJSON(value any) string {
	encoded, err := json.Marshal(value)
	if err != nil {
		return fmt.Sprint(value)
	}
	return string(encoded)
}

func jobsIn(batch *state.CommitPlans) (ids []string) {
	for _, plan := range batch.Plans {
		placed := 0
		for _, group := range plan.Groups {
			placed += len(group.Placements)
		}
		ids = append(ids, fmt.Sprint(plan.Job.ID, ":", placed))
	}
	return ids
}

func TestSmallJobPassesBulkWorkOfItsPriority(t *testing.T) {
	w := newWorld(t)
	next := func(actions ...string) []string {
		for _, action := range actions {
			w.do(strings.Fields(action))
		}
		w.plan()
		planned := jobsIn(w.proposed[0])
		w.commitOne()
		w.landOne()
		return planned
	}
	must.Eq(t, []string{"a:1000"}, next("node a cpu=1000000 memory=1000000", "run a count=1500", "run b count=1500"))
	must.Eq(t, []string{"small:2"}, next("run small count=2"))
	must.Eq(t, []string{"b:200"}, next(), must.Sprint("while small jobs arrive, entries are short"))
	w.now = w.now.Add(sharingTime)
	must.Eq(t, []string{"urgent:1000"}, next("run urgent count=1000 priority=90", "run later count=1"))
}

func TestBulkWorkGivesWayToSmallJobsOnTheirWay(t *testing.T) {
	w := newWorld(t)
	w.do(strings.Fields("node a cpu=1000000 memory=1000000"))
	w.do(strings.Fields("run bulk count=100"))
	w.planner.Expect(1, 0)
	w.plan()
	must.SliceEmpty(t, w.proposed)
	must.False(t, w.planner.Busy())

	w.do(strings.Fields("run small count=1"))
	w.planner.Expect(2, 1)
	w.plan()
	w.plan()
	must.Len(t, 1, w.proposed, must.Sprint("nothing shares a write or a transaction with the small job's plan"))
	must.Eq(t, []string{"small:1"}, jobsIn(w.proposed[0]))

	w.commitOne()
	w.landOne()
	must.True(t, w.planner.Busy(), must.Sprint("it does not wait for the second, which came later"))
	w.plan()
	must.Eq(t, []string{"bulk:100"}, jobsIn(w.proposed[0]))
}

func TestAddedReplicaDoesNotWaitForTheUpdateOfTheOthers(t *testing.T) {
	w := newWorld(t)
	w.do(strings.Fields("node a cpu=1000000 memory=1000000"))
	w.do(strings.Fields("run small count=1")) // so that plans are short
	w.do(strings.Fields("run web count=300"))
	w.settle()
	w.do(strings.Fields("run web count=301"))
	for len(w.proposed) == 0 {
		w.plan()
	}
	must.Eq(t, []string{"web:1"}, jobsIn(w.proposed[0]))
	must.Len(t, sharedLimit-1, w.proposed[0].Plans[0].Updates)
}

func TestExplainingAJobReadsItsSummary(t *testing.T) {
	objects := func(count int) float64 {
		w := newWorld(t)
		w.do(strings.Fields("node a cpu=1000000 memory=" + fmt.Sprint(100*count)))
		w.do(strings.Fields("run web count=" + fmt.Sprint(count+2)))
		w.settle()
		w.elect()
		w.planner.summaries.effort = 50
		try := func() Trial { return w.planner.Try(keyOf("web"), nil, &scheduler.Survey{Room: true}, w.now) }
		rounds := 1
		for try() == nil {
			rounds++
		}
		must.GreaterEq(t, count/50, rounds)
		return testing.AllocsPerRun(2, func() {
			dryRun, err := try()(t.Context())
			must.NoError(t, err)
			must.Eq(t, [2]int{count, 2}, [2]int{dryRun.Groups["g"].Ignore, dryRun.Groups["g"].Queued})
		})
	}
	must.Less(t, 1.2*objects(100), objects(1000))
}

func TestNewLeaderBuildsASummaryInSlices(t *testing.T) {
	w := newWorld(t)
	w.do(strings.Fields("node a cpu=1000000 memory=1000000"))
	w.do(strings.Fields("run web count=300"))
	w.settle()
	w.elect()
	w.planner.summaries.effort = 50
	w.do(strings.Fields("evict web.g[7]"))
	w.plan()
	must.Eq(t, 50, w.planner.summaries.byJob[keyOf("web")].Len())

	w.do(strings.Fields("run small count=1"))
	w.plan()
	must.Eq(t, []string{"small:1"}, jobsIn(w.proposed[0]))
	w.do(strings.Fields("evict web.g[299]"))
	w.settle()
	must.Eq(t, "a:300", w.ask([]string{"live", "web"}))

	w.do(strings.Fields("evict web.g[8]"))
	w.plan()
	must.Eq(t, []string{"web:1"}, jobsIn(w.proposed[0]), must.Sprint("one pass is enough from now on"))
}

// waitBehindLargeJob has a large job and then a small one wait for room, under a new leader that needs slices for the former.
func waitBehindLargeJob(t *testing.T, priority string) *world {
	w := newWorld(t)
	w.do(strings.Fields("node a cpu=1000000 memory=1000"))
	w.do(strings.Fields("run large count=101 memory=10 priority=" + priority))
	w.settle()
	w.do(strings.Fields("run small count=1 memory=10"))
	w.settle()
	w.elect()
	w.planner.summaries.effort = 50
	return w
}

func TestLowerPriorityTakesNoRoomBetweenSlices(t *testing.T) {
	w := waitBehindLargeJob(t, "90")
	w.do(strings.Fields("node b memory=10"))
	w.settle()
	must.Eq(t, "a:100 b:1", w.ask([]string{"live", "large"}))
}

func TestWaitingJobKeepsItsPlaceThroughSlices(t *testing.T) {
	w := waitBehindLargeJob(t, "50")
	w.settle()
	w.do(strings.Fields("node b memory=10"))
	w.settle()
	must.Eq(t, "a:100 b:1", w.ask([]string{"live", "large"}))
}
