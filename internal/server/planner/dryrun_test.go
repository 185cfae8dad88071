package planner

import (
	"context"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

func TestLargeDryRunLeavesTheWorkToItsCaller(t *testing.T) {
	w := newWorld(t)
	w.planner.cluster.SetNode(readyNode(t, "a"), nil)
	try := func(survey *scheduler.Survey, settings ...string) Trial {
		job := jobOf(t, "web", settings...)
		return w.planner.Try(state.JobKey{Namespace: job.Namespace, ID: job.ID}, job, survey, w.now)
	}
	before := w.planner.cluster.Effort()
	huge, abandoned := try(nil, "count=100000"), try(nil, "count=100000")
	must.Eq(t, before, w.planner.cluster.Effort())
	fits, waits := try(&scheduler.Survey{Room: true}, "count=3"), try(&scheduler.Survey{Room: true}, "count=11")
	w.planner.cluster.RemoveNode(nodeID("a"))

	outcomeOf := func(trial Trial) *scheduler.Outcome {
		dryRun, err := trial(t.Context())
		must.NoError(t, err)
		return dryRun.Groups["g"]
	}
	must.Eq(t, 99_990, outcomeOf(huge).Queued)
	must.Eq(t, 7, outcomeOf(fits).Findings.Room.More)
	must.Eq(t, 1, outcomeOf(waits).Queued)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := abandoned(ctx)
	must.ErrorIs(t, err, context.Canceled)
}

func readyNode(t *testing.T, name string) *structs.Node {
	node := nodeOf(t, name)
	node.Status = structs.NodeStatusReady
	node.SchedulingEligibility = structs.NodeEligible
	return node
}
