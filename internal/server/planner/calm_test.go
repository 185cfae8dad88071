package planner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// TestCalmHistories has the room and the quiet that TestSimulation lacks, so
// that rollouts and drains get far, and no chance event makes up for a missed wake-up.
func TestCalmHistories(t *testing.T) {
	for seed := *firstSeed; seed <= *firstSeed+*seeds/5; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, random := newWorld(t), rand.New(rand.NewPCG(seed, 1))
			for _, action := range []string{
				"volume d", "node a csi=2 rack=1", "node b csi=2 rack=1", "node c csi=2 rack=2",
				"run web count=4 update=1 service", "run agent type=system update=1", "run db volume=d", "converge",
			} {
				w.do(strings.Fields(action))
			}
			t.Cleanup(func() {
				if *tracing {
					w.printLog()
				}
				if t.Failed() {
					t.Logf("to replay: go test ./internal/server/planner -run TestCalmHistories -first-seed %d -seeds 1 -trace", seed)
				}
			})
			for range 100 {
				w.calmStep(random)
				w.settle()
				w.checkInvariants()
				w.checkNoPassIsDue(true)
			}
			for range 2 {
				w.pass(time.Hour)
				w.converge()
			}
			w.checkNothingHangs()
			for record := range w.store.Snapshot().Jobs(state.AllNamespaces, "") {
				w.do([]string{"purge", record.Key().ID})
			}
			w.converge()
			w.do([]string{"gc"})
			w.checkNothingIsLeft()
			w.checkReplay(random)
		})
	}
}

func (w *world) printLog() {
	for position := range w.log {
		fmt.Println(describe(w.entry(position)))
	}
}

func (w *world) mishap(random *rand.Rand, alloc *structs.Allocation) {
	if random.IntN(3) == 0 {
		w.report(alloc, structs.AllocClientFailed, true)
	} else if alloc.ClientStatus == structs.AllocClientRunning {
		w.ail(alloc, pick(random, structs.ServiceCritical, structs.ServicePassing, "restarting"))
	}
}

func (w *world) calmStep(random *rand.Rand) {
	node, job := pick(random, "a", "b", "c"), pick(random, "web", "web", "agent")
	version := pick(random, "env=1", "env=2", "env=bad", "env=slow")
	switch roll := random.IntN(22); {
	case roll < 2:
		w.do([]string{
			"run", "web", pick(random, "count=2", "count=3", "count=4"), "service", version, "reschedule=0,constant", pick(random, "cpu=100", "cpu=100", "constraint=${meta.rack},=,1"),
			pick(random, "update=1", "update=2", "update=1,0,revert", "update=1,1", "update=2,2,promote", "update=1,4"),
		})
	case roll < 8:
		w.apply(w.commandFor(pick(random,
			[]string{"run", "agent", "type=system", "update=1", version}, []string{"run", pick(random, "db", "db2"), "volume=d"},
			[]string{"stop", pick(random, "db", "db2")}, []string{"scale", "web", pick(random, "2", "5")},
			[]string{"promote", "web"}, []string{"pause", job}, []string{"resume", job}, []string{"fail", job},
			[]string{"drain", node}, []string{"undrain", node}, []string{"undrain", node})))
	case roll < 9:
		w.pass(pick(random, 15*time.Second, 11*time.Minute))
		w.enforceDeadlines()
	case roll < 12:
		if live := slices.DeleteFunc(slices.Clone(w.allocs()), func(a *structs.Allocation) bool { return !isLive(a) }); len(live) > 0 {
			w.mishap(random, pick(random, live...))
		}
	default:
		for _, alloc := range w.allocs() {
			if random.IntN(3) > 0 {
				w.obey(w.store.Snapshot().Alloc(alloc.ID))
			}
		}
	}
}
