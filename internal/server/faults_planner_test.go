package server

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/planner"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// stepper is a state machine and its planner without Raft, so a test decides
// what happens between a plan and its commit. It keeps no log.
type stepper struct {
	t           *testing.T
	store       *state.Store
	feed        *state.Feed
	planner     *planner.Planner
	index, term uint64
}

func newStepper(t *testing.T) *stepper {
	s := &stepper{t: t, store: state.New(), index: 1}
	s.feed = s.store.Follow()
	s.elect()
	return s
}

func (s *stepper) elect() {
	s.term++
	snapshot, _ := s.feed.Take()
	s.planner = planner.New(snapshot, s.term, [32]byte{byte(s.term)}, hclog.NewNullLogger())
}

func (s *stepper) apply(command state.Command) *state.Result {
	s.t.Helper()
	s.index++
	result := s.store.Apply(state.Entry{Index: s.index, Term: s.term, Command: command})[0]
	must.NoError(s.t, result.Err)
	return result
}

func (s *stepper) addNode() string {
	node := &structs.Node{
		ID: uuid.New(), Name: "n", Datacenter: "dc1", NodePool: structs.DefaultNodePool,
		Drivers: map[string]structs.DriverInfo{"raw_exec": {Detected: true, Healthy: true}},
		NodeResources: structs.NodeResources{
			Cpu: structs.NodeCPU{CpuShares: 300}, Memory: structs.NodeMemory{MemoryMB: 9000}, Disk: structs.NodeDisk{DiskMB: 9000},
			MinDynamicPort: 20000, MaxDynamicPort: 32000, NodeNetworks: oneAddress,
		},
	}
	s.apply(&state.RegisterNode{Stamp: state.NewStamp(), Node: node})
	return node.ID
}

func (s *stepper) submit(command state.RegisterJob) {
	command.Stamp = state.NewStamp()
	command.Job.Canonicalize()
	s.apply(&command)
}

func (s *stepper) plan() *state.CommitPlans {
	must.NoError(s.t, s.planner.Observe(s.feed.Take()))
	return s.planner.NextBatch(time.Now())
}

// settle commits until the planner rests, and counts the entries and the rejected plans.
func (s *stepper) settle() (entries, rejected int) {
	for batch := s.plan(); batch != nil || s.planner.Busy(); batch = s.plan() {
		if batch != nil {
			result := s.apply(batch)
			s.planner.Committed(result)
			entries = entries + 1
			rejected = rejected + len(result.Rejected)
			must.Less(s.t, 100, entries, must.Sprint("the planner does not come to rest"))
		}
	}
	return entries, rejected
}

func TestRejectedPlansMoveToOtherNodes(t *testing.T) {
	const jobs, closed = 50, 10
	s, want := newStepper(t), map[string]int{}
	for range jobs + closed {
		want[s.addNode()] = 1
	}
	for i := range jobs {
		s.submit(jobOnPort80(fmt.Sprint("web", i), structs.JobTypeService))
	}
	batch := s.plan()
	must.Len(t, jobs, batch.Plans)
	for _, plan := range batch.Plans[:closed] {
		id := plan.Groups[0].Placements[0].NodeID
		s.apply(&state.SetEligibility{NodeID: id, Eligibility: structs.NodeIneligible})
		delete(want, id)
	}
	result := s.apply(batch)
	must.MapLen(t, closed, result.Rejected)
	s.planner.Committed(result)

	entries, rejected := s.settle()
	must.Eq(t, 1, entries)
	must.Zero(t, rejected)
	must.Eq(t, want, holdersOfPort80(s.store.Snapshot()))
}

// This test is not parallel, so the heap that it measures is its own.
func TestAHundredSystemJobsOnOnePortHoldUpNobodyAndLevelOff(t *testing.T) {
	s := newStepper(t)
	nodes := []string{s.addNode(), s.addNode(), s.addNode()}
	for i := range fightingJobs {
		s.submit(jobOnPort80(fmt.Sprint("agent", i), structs.JobTypeSystem))
	}
	// Whatever the others do, a new job is in the next entry.
	s.settle()
	nodes = append(nodes, s.addNode())
	s.submit(state.RegisterJob{Job: testJob("bystander", 1)})
	s.planner.Committed(s.apply(s.plan()))
	must.Eq(t, 1, s.store.Snapshot().Job(keyOf("bystander")).Summary.Summary["g"].Starting)

	heapAfter := func(replaced int) int64 {
		for range replaced {
			nodes = append(nodes, s.addNode())
			s.settle()
			s.apply(&state.PurgeNode{Stamp: state.NewStamp(), NodeID: nodes[0]})
			nodes = slices.Delete(nodes, 0, 1)
			s.settle()
		}
		for _, command := range s.store.Snapshot().Garbage(time.Now(), state.Retention{}) {
			s.apply(command)
		}
		s.settle()
		must.MapLen(t, len(nodes), holdersOfPort80(s.store.Snapshot()))
		return liveHeap()
	}
	warm := heapAfter(10)
	for range 2 {
		must.Less(t, warm+32<<10, heapAfter(30))
		s.elect()
	}
}
