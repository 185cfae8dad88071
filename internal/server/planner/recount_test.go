package planner

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// checkReasons holds that a waiting job that would be spared a pass has the reasons that a full one gives.
func (w *world) checkReasons(key state.JobKey, full *scheduler.Plan) {
	job, snapshot := w.planner.queue.jobs[key], w.store.Snapshot()
	if job == nil || job.need == nil || job.inFlight || job.urgency > outdated || !job.need.ReasonsHold() {
		return
	}
	for eval := range snapshot.OpenEvals(key) {
		if eval.Status != structs.EvalStatusBlocked {
			continue
		}
		for name, outcome := range full.Groups {
			stored := eval.FailedTGAllocs[name]
			if (stored == nil) != (outcome.Failure == nil) || stored != nil && !sameCauses(stored, outcome.Failure) {
				w.t.Fatalf("at index %d, group %s of job %s is taken to wait for %+v, and waits for %+v",
					snapshot.Index(), name, key.ID, stored, outcome.Failure)
			}
		}
	}
}

// checkDryRun holds that a dry run on a copy of the view counts what a full pass does.
func (w *world) checkDryRun(planner *Planner, key state.JobKey, full *scheduler.Plan) {
	request := scheduler.Request{Job: planner.snapshot.Job(key).Job(), Now: w.now, DryRun: func() bool { return true }}
	for name, got := range planner.fork().schedule(key, request).Groups {
		want := full.Groups[name]
		if got.Place != want.Place || got.Queued != want.Queued || got.Ignore != want.Ignore || (got.Failure == nil) != (want.Failure == nil) {
			w.t.Fatalf("a dry run of group %s of job %s gives %+v, and a pass %+v", name, key.ID, got, want)
		}
	}
}

// checkClaimList holds that a list that follows the changes has what a walk through the state finds.
func (w *world) checkClaimList(snapshot *state.Snapshot) {
	counts := map[state.Claim]int{}
	for claim := range snapshot.Claims() {
		counts[*claim]++
	}
	for listed := range w.claims.At(snapshot)(state.Cursor{}) {
		counts[*listed.Claim]--
	}
	for claim, lacking := range counts {
		if lacking != 0 {
			w.t.Fatalf("at index %d, the list of claims lacks %d of %+v", snapshot.Index(), lacking, claim)
		}
	}
}

func TestClaimListDescribesOnlyWhatChanged(t *testing.T) {
	objects := func(nodes int) float64 {
		w := newWorld(t)
		w.do(strings.Fields("pool p cni/a 10.0.0.1-10.0.9.255"))
		for i := range nodes {
			w.do(strings.Fields(fmt.Sprintf("node n%d static=cni/a", i)))
		}
		w.do(strings.Fields(fmt.Sprintf("run web mode=cni/a count=%d", 10*nodes)))
		w.settle()
		before := w.store.Snapshot()
		w.do(strings.Fields("evict web.g[7]"))
		perChange := testing.AllocsPerRun(3, func() {
			w.claims.At(before)
			w.claims.At(w.store.Snapshot())
		})
		w.checkClaimList(w.store.Snapshot())
		must.Len(t, 10*nodes, slices.Collect(w.claims.At(before)(state.Cursor{Reverse: true})))
		return perChange
	}
	must.Less(t, 1.2*objects(10), objects(100))
}
