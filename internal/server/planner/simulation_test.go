package planner

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	seeds     = flag.Uint64("seeds", 200, "how many histories TestSimulation runs")
	firstSeed = flag.Uint64("first-seed", 0, "the seed of the first")
	events    = flag.Int("events", 20, "how many operations and mishaps each has")
	tracing   = flag.Bool("trace", false, "print all that happens in them")
)

// TestSimulation runs the state machine, the planner and the leader's controllers
// through random histories. The sim_ files play Raft, the nodes, the cloud and the storage.
func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // little is alive at a time
	var trace io.Writer
	if *tracing {
		trace = os.Stdout
	}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, seed, trace) })
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := *firstSeed; seed <= *firstSeed+*seeds/10; seed++ {
		var first, second strings.Builder
		simulate(t, seed, &first)
		simulate(t, seed, &second)
		must.StrContains(t, first.String(), "CommitPlans")
		again := strings.Split(second.String(), "\n")
		for i, line := range strings.Split(first.String(), "\n") {
			if line != again[i] {
				t.Fatalf("seed %d went two ways:\n%s\n%s", seed, line, again[i])
			}
		}
	}
}

// simulation is a world in which everything takes time, and may go wrong.
type simulation struct {
	*world
	*clock
	t       *testing.T
	weather weather
	stormy  bool // faults are on

	leader     *leader // nil between two
	leaders    int
	replica    *state.Store
	watchers   *watchers
	restores   int
	lastChange time.Time // of the state, or of the cloud's interfaces

	// wiring is for a controller that its own timer wakes, which nothing else orders after the last event.
	wiring         sync.Mutex
	machines       []*machine
	disowned       state.Set[string] // allocations of which an operator has said, untruly, that they do not run
	cloud          *fakeCloud
	throttledUntil time.Time
	storage        *fakeStorage
	changingVolume atomic.Bool
	specs          map[string][]string // each job's last settings
}

func simulate(t *testing.T, seed uint64, trace io.Writer) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("to replay: go test ./internal/server/planner -run TestSimulation -first-seed %d -seeds 1 -events %d -trace", seed, *events)
			}
		})
		s := newSimulation(t, seed, trace)
		s.stormy = true
		s.runJob()
		for event := range *events {
			if event == *events/2 && !s.store.Snapshot().Has(feature.Latest) {
				s.upgrade()
			}
			s.runFor(s.upTo(s.weather.pause))
			pick(s.random, s.weather.events...)(s)
		}
		s.runFor(s.upTo(time.Minute))

		s.calmDown()
		s.checkCapacity(true)
		s.checkNothingIsDue()
		s.checkNothingHangs()
		s.checkWorldMatchesState()

		for record := range s.store.Snapshot().Jobs(state.AllNamespaces, "") {
			s.operate("purge", record.Key().ID)
		}
		s.runUntilQuiet(90 * time.Second)
		s.leader.collectGarbage(state.Retention{})
		s.runFor(20 * time.Second)
		s.checkNothingIsLeft()
		s.checkWorldMatchesState()
		s.checkReplay(s.random)
	})
}

func newSimulation(t *testing.T, seed uint64, trace io.Writer) *simulation {
	s := &simulation{world: emptyWorld(t), clock: newClock(t, seed, trace), t: t, specs: map[string][]string{}}
	s.now, s.term, s.weather = time.Now(), 1, weatherOf(s.random)
	s.cloud = &fakeCloud{simulation: s, created: map[string]cloud.Interface{}, associations: map[string]string{}}
	s.storage = &fakeStorage{simulation: s, disks: map[string][]string{}, relays: map[relayKey]*relay{}, shortfall: map[*machine]int64{}}

	level := feature.Latest
	if seed%8 == 7 { // its servers are upgraded half way
		level = feature.Released
	}
	s.apply(&state.SetCluster{Cluster: state.Cluster{ID: clusterID, FeatureLevel: level}})
	for _, action := range []string{"pool one cni/p 10.0.0.1-10.0.0.3 delay=10", "pool nics eni 10.1.0.1-10.1.0.3", pick(s.random, "preempt on", "preempt off")} {
		s.do(strings.Fields(action))
	}
	for _, id := range s.volumeIDs() {
		volume := s.newVolume(id)
		volume.ExternalID = "disk-" + volume.Name
		s.storage.disks[volume.ExternalID] = nil
		must.NoError(t, s.apply(&state.PutVolume{Volume: volume}).Err)
	}
	s.replica = s.copyOf(s.store)
	s.lead()
	s.startWatchers()
	for range 2 + s.random.IntN(3) {
		s.launch(pick(s.random, "east", "east", "west"), pick(s.random, structs.ENIDedicated, structs.ENIDedicated, structs.ENIBranch, structs.ENIDevice))
	}
	s.runFor(s.upTo(time.Minute))
	return s
}

// upgrade raises the cluster's level, as the leader does once the last server supports it.
func (s *simulation) upgrade() {
	for !s.store.Snapshot().Has(feature.Latest) {
		if s.leader != nil {
			s.leader.propose(&state.SetCluster{Cluster: state.Cluster{FeatureLevel: feature.Latest}}, nil)
		}
		s.runFor(time.Second)
	}
}

func (s *simulation) runFor(duration time.Duration) {
	over := false
	s.after(duration, func() { over = true })
	for !over {
		run := s.next()
		s.now = time.Now()
		s.checkWatchers()
		run()
	}
}

// runUntilQuiet returns once nothing has changed for a while.
func (s *simulation) runUntilQuiet(quiet time.Duration) {
	limit := s.now.Add(2 * time.Hour)
	for s.lastChange = s.now; s.now.Sub(s.lastChange) < quiet; s.runFor(quiet - s.now.Sub(s.lastChange) + s.upTo(time.Second)) {
		if s.now.After(limit) {
			s.t.Fatal("the cluster does not come to rest")
		}
	}
}

// calmDown ends the faults, and does what only an operator can: it purges the dead machines outside the cloud.
func (s *simulation) calmDown() {
	s.note("the faults end")
	s.stormy = false
	s.runFor(150 * time.Second) // for the last of the late messages
	for _, m := range s.machines {
		if m.dead && !m.inCloud() {
			s.operate("purge-node", m.name)
		}
		m.unsent = true // since one of those may have been an old registration or report
		m.speakUp()
	}
	s.runUntilQuiet(4 * time.Minute)
	if s.hasLongTimers() {
		s.runUntilQuiet(12 * time.Minute)
	}
}

// hasLongTimers reports whether a deadline, a ceiling or a refused address has yet to lapse. Waiting is much of a history's cost.
func (s *simulation) hasLongTimers() bool {
	snapshot := s.store.Snapshot()
	return slices.ContainsFunc(slices.Collect(snapshot.Deployments("")), (*structs.Deployment).Active) ||
		slices.ContainsFunc(slices.Collect(snapshot.Nodes("")), func(node *structs.Node) bool { return len(node.Ceilings) > 0 }) ||
		slices.ContainsFunc(slices.Collect(snapshot.IPPools("")), excludesOthers)
}
