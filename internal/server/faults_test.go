package server

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// These are faults that other schedulers have had in the field: see docs/contributing/testing.md.

var neverSilent = Config{HeartbeatGrace: time.Hour, FailoverHeartbeatTTL: time.Hour}

var oneAddress = []structs.HostInterface{{Addresses: []structs.HostAddress{{Alias: "default", Address: netip.MustParseAddr("192.0.2.1")}}}}

func joinWithAnAddress(t *testing.T, s *Server) string {
	t.Helper()
	n := join(t, s)
	n.Node.NodeResources.NodeNetworks = oneAddress
	must.NoError(t, n.register())
	n.client.Close()
	return n.Node.ID
}

func jobOnPort80(id, kind string) state.RegisterJob {
	job := testJob(id, 1)
	job.Type = kind
	job.TaskGroups[0].Networks = []*structs.NetworkResource{{ReservedPorts: []structs.Port{{Label: "http", Value: 80}}}}
	return state.RegisterJob{Job: job}
}

// holdersOfPort80 counts them by node.
func holdersOfPort80(now *state.Snapshot) map[string]int {
	holders := map[string]int{}
	for alloc := range now.Allocs("") {
		if len(alloc.Ports) > 0 && !alloc.Released {
			holders[alloc.NodeID]++
		}
	}
	return holders
}

func TestFiftyJobsAtOnceTakeTheOnePortOfFiftyNodes(t *testing.T) {
	const count = 50
	s, want := start(t, neverSilent), map[string]int{}
	for range count {
		want[joinWithAnAddress(t, s)] = 1
	}
	var submitting sync.WaitGroup
	failures := make([]error, count)
	for i := range count {
		submitting.Go(func() {
			_, failures[i] = s.RegisterJob(t.Context(), jobOnPort80(fmt.Sprint("web", i), structs.JobTypeService))
		})
	}
	submitting.Wait()
	must.NoError(t, errors.Join(failures...))
	for i := range count {
		eventually(t, func() bool { return countsOf(s, fmt.Sprint("web", i)).Starting == 1 })
	}
	must.Eq(t, want, holdersOfPort80(s.State().Snapshot()))
	must.Len(t, count, slices.Collect(s.State().Snapshot().Allocs("")))
}

// portFight is a cluster whose system jobs all want one port.
type portFight struct {
	t       *testing.T
	servers []*Server
	nodes   []string // oldest first
}

const fightingJobs = 100

func (f *portFight) leader() *Server {
	leader, _ := leaderOf(f.t, f.servers...)
	return leader
}

// write outlasts an election, which a busy machine can cause at any time.
func (f *portFight) write(do func(leader *Server) error) {
	f.t.Helper()
	eventually(f.t, func() bool { return do(f.leader()) == nil })
}

// awaitRest waits until one job has each node's port, and each of the others says that it waits for it.
func (f *portFight) awaitRest() {
	f.t.Helper()
	eventually(f.t, func() bool {
		leader, starting, queued := f.leader(), 0, 0
		for i := range fightingJobs {
			counts := countsOf(leader, fmt.Sprint("agent", i))
			starting = starting + counts.Starting
			queued = queued + counts.Queued
		}
		return starting == len(f.nodes) && queued == (fightingJobs-1)*len(f.nodes)
	})
	must.MapLen(f.t, len(f.nodes), holdersOfPort80(f.leader().State().Snapshot()))
}

// replaceNode adds a node and removes the oldest. An ordinary job must be placed meanwhile.
func (f *portFight) replaceNode() {
	f.t.Helper()
	f.nodes = append(f.nodes, joinWithAnAddress(f.t, f.leader()))
	f.write(func(s *Server) error {
		job := testJob("bystander", 1)
		job.Constraints = []*structs.Constraint{{LTarget: "${node.unique.id}", Operand: "=", RTarget: f.nodes[0]}}
		_, err := s.RegisterJob(f.t.Context(), state.RegisterJob{Job: job})
		return err
	})
	eventually(f.t, func() bool { return countsOf(f.leader(), "bystander").Starting == 1 })
	f.awaitRest()
	f.write(func(s *Server) error {
		_, _ = s.Write(f.t.Context(), &state.StopJob{Stamp: state.NewStamp(), Job: keyOf("bystander"), Purge: true}) // a repeat finds nothing
		_, _ = s.Write(f.t.Context(), &state.PurgeNode{Stamp: state.NewStamp(), NodeID: f.nodes[0]})
		if now := s.State().Snapshot(); now.Node(f.nodes[0]) != nil || now.Job(keyOf("bystander")) != nil {
			return errors.New("it is still there")
		}
		return nil
	})
	f.nodes = f.nodes[1:]
	f.awaitRest()
}

// cost is what a number of replaced nodes cost, and what is kept after them.
type cost struct{ writes, evals, stateBytes int }

func (f *portFight) churn(nodes int) (c cost) {
	f.t.Helper()
	before := f.leader().State().Snapshot().Index()
	for range nodes {
		f.replaceNode()
	}
	after := f.leader().State().Snapshot()
	c.writes = int(after.Index() - before)
	for eval := range after.Evals("") {
		if eval.CreateIndex > before {
			c.evals++
		}
	}
	f.write(func(s *Server) error { return s.CollectGarbage(f.t.Context()) })
	var saved bytes.Buffer
	must.NoError(f.t, f.leader().State().Snapshot().Save(&saved))
	c.stateBytes = saved.Len()
	return c
}

func TestAHundredSystemJobsOnOnePortCostFewWrites(t *testing.T) {
	const nodes, replaced = 5, 5
	f := &portFight{t: t, servers: startThree(t, neverSilent)}
	for range nodes {
		f.nodes = append(f.nodes, joinWithAnAddress(t, f.leader()))
	}
	for i := range fightingJobs {
		f.write(func(s *Server) error {
			_, err := s.RegisterJob(t.Context(), jobOnPort80(fmt.Sprint("agent", i), structs.JobTypeSystem))
			return err
		})
	}
	f.awaitRest()
	first := f.churn(replaced)
	old := f.leader()
	eventually(t, func() bool {
		_ = old.Roster.StepDown(t.Context()) // the outcome tells
		return f.leader() != old
	})
	for _, c := range []cost{first, f.churn(replaced), f.churn(replaced)} {
		// One for each waiting job would be 99 a node.
		must.Less(t, 20*replaced, c.writes)
		must.Less(t, 10*replaced, c.evals)
		must.Less(t, first.stateBytes*102/100, c.stateBytes)
	}
}
