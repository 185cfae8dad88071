package planner

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// TestADrainFinishesOrSaysWhatHoldsIt lets calm histories, with a CSI plugin among their jobs, come to rest.
func TestADrainFinishesOrSaysWhatHoldsIt(t *testing.T) {
	for seed := *firstSeed; seed <= *firstSeed+*seeds/20; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, random := newWorld(t), rand.New(rand.NewPCG(seed, 2))
			for _, action := range []string{
				"volume d", "node a csi=2 rack=1", "node b csi=2 rack=1", "node c csi=2 rack=2",
				"run plugin plugin=monolith " + pick(random, "count=1", "count=3", "type=system"),
				"run web count=4 update=1", "run agent type=system update=1", "run db volume=d", "converge",
			} {
				w.do(strings.Fields(action))
			}
			for step := range 100 {
				before := w.store.Snapshot()
				w.calmStep(random)
				w.settle()
				w.checkPluginsOutlastUsers(before)
				if step%10 == 9 {
					w.converge()
					w.checkDrainHolds()
				}
			}
		})
	}
}

func (w *world) checkPluginsOutlastUsers(before *state.Snapshot) {
	for plugin := range before.JobAllocs(keyOf("plugin")) {
		now := w.store.Snapshot().Alloc(plugin.ID)
		if !isLive(plugin) || now.Ended() || now.WhyStopped() != structs.StopMigrated {
			continue
		}
		for user := range w.store.Snapshot().Holders(plugin.NodeID) {
			must.False(w.t, user.NeedsPlugin("disks"), must.Sprintf("%s is stopped before %s", plugin.Name(), user.Name()))
		}
	}
}

// checkDrainHolds holds once nothing is left to do: a drain waits for something beyond the servers and the node.
func (w *world) checkDrainHolds() {
	for _, node := range w.nodes() {
		holds, external := w.store.Snapshot().DrainHolds(node, w.now), false
		for _, hold := range holds {
			switch hold.Cause {
			case structs.DrainNoRoom, structs.DrainAwaitingHealth, structs.DrainMaxParallel:
				external = true
			case structs.DrainSystemJob, structs.DrainPluginInUse:
			default:
				w.t.Fatalf("the drain of %s is at rest with %+v", node.Name, hold)
			}
		}
		must.Eq(w.t, node.Draining(), external, must.Sprintf("%s: %+v", node.Name, holds))
	}
}
