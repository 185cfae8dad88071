package planner

import (
	"slices"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func isCNI(mode string) bool { return strings.HasPrefix(mode, structs.NetworkModeCNIPrefix) }

// faultyNetwork stands for a machine's CNI networks, which can break in a way that shows only when a set-up fails.
type faultyNetwork struct {
	faults int
	closed bool
}

func (n faultyNetwork) report(node *structs.Node) {
	for i, network := range node.NodeResources.Networks {
		if n.closed && isCNI(network.Mode) {
			node.NodeResources.Networks[i].Problem = "its set-up failed"
		}
	}
}

func (s *simulation) breakNetwork() {
	m := s.someMachine()
	s.note("the network of node", m.name, "breaks")
	m.network.faults++
	s.after(time.Minute+s.upTo(10*time.Minute), func() { m.network.faults-- })
}

// failSetUp reports whether a task meets a broken network, and if so fails it and closes the network.
func (m *machine) failSetUp(t *task) bool {
	uses := slices.ContainsFunc(t.alloc.Group().Networks, func(n *structs.NetworkResource) bool { return isCNI(n.Mode) })
	if !uses || m.network.faults == 0 {
		return false
	}
	m.note("node", m.name, "cannot set up", t.alloc.ID)
	t.nodeFault = true
	m.end(t, structs.AllocClientFailed)
	if !m.network.closed {
		m.network.closed, m.unsent = true, true
		m.tryNetwork()
	}
	return true
}

// tryNetwork reopens the network once it works, and sometimes on the chance that it does.
func (m *machine) tryNetwork() {
	m.after(2*time.Second+m.upTo(time.Minute), func() {
		if m.network.faults > 0 && m.chance(70) {
			m.tryNetwork()
			return
		}
		m.network.closed, m.unsent = false, true
		m.speakUp()
	})
}

// checkNodeFaults holds at rest: a node's fault has cost no job a replica, or its health in a deployment.
func (s *simulation) checkNodeFaults() {
	snapshot := s.store.Snapshot()
	for alloc := range snapshot.Allocs("") {
		if !alloc.NodeFault {
			continue
		}
		if rollout := alloc.Rollout; rollout != nil && rollout.Healthy != nil && !*rollout.Healthy {
			s.t.Fatalf("%s is unhealthy through its node's fault", alloc.ID)
		}
		record := snapshot.Job(state.AllocJob(alloc))
		movable := alloc.Job.Type == structs.JobTypeService || alloc.Job.Type == structs.JobTypeBatch
		if record == nil || !movable || alloc.DesiredStatus != structs.AllocDesiredRun {
			continue
		}
		if record.Summary.Summary[alloc.TaskGroup].Queued == 0 {
			s.t.Fatalf("%s failed through its node's fault, and no replacement is sought", alloc.ID)
		}
	}
}
