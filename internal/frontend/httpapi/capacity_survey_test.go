package httpapi

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/ops/simnode"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestSurveyReadsOnlyTheNodesThatChanged(t *testing.T) {
	objects := func(count int) float64 {
		store, nodes := state.New(), simnode.Generate(count)
		apply := func(command state.Command) *state.Snapshot {
			must.NoError(t, store.Apply(state.Entry{Index: store.Snapshot().Index() + 2, Command: command})[0].Err)
			return store.Snapshot()
		}
		for _, node := range nodes {
			apply(&state.RegisterNode{Stamp: state.NewStamp(), Node: node})
		}
		before := store.Snapshot()
		after := apply(&state.SetEligibility{NodeID: nodes[7].ID, Eligibility: structs.NodeIneligible})
		var kept, fresh survey
		perChange := testing.AllocsPerRun(3, func() {
			kept.update(before)
			kept.update(after)
		})
		fresh.update(after)
		must.Eq(t, fresh.zones.summary(nil), kept.zones.summary(nil))
		must.Eq(t, count, kept.fullestFirst.Len())
		return perChange
	}
	must.Less(t, 1.2*objects(100), objects(1000))
}
