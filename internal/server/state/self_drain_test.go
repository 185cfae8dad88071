package state

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestAReturningNodeUndoesOnlyItsOwnDrain(t *testing.T) {
	self := func(id string) Command { return &DrainSelf{NodeID: id, Deadline: 100} }
	finish := func(id string) Command { return &AdvanceDrain{NodeID: id} }
	disable := func(id string) Command { return &SetEligibility{NodeID: id, Eligibility: structs.NodeIneligible} }
	drain := func(id string) Command { return &DrainNode{NodeID: id, Drain: &structs.Drain{Deadline: 200}} }
	cancel := func(id string) Command { return &DrainNode{NodeID: id} }
	reopen := func(id string) Command { return &ReopenNode{NodeID: id} }
	for name, c := range map[string]struct {
		steps    []func(string) Command
		eligible bool
		status   string
		deadline int64
	}{
		"complete":            {[]func(string) Command{self, finish}, true, structs.DrainComplete, 100},
		"cut short":           {[]func(string) Command{self}, true, structs.DrainCanceled, 100},
		"asked for again":     {[]func(string) Command{self, self, finish, self, finish}, true, structs.DrainComplete, 100},
		"closed before":       {[]func(string) Command{disable, self, finish}, false, structs.DrainComplete, 100},
		"closed while away":   {[]func(string) Command{self, finish, disable}, false, structs.DrainComplete, 100},
		"closed once back":    {[]func(string) Command{self, finish, reopen, disable}, false, structs.DrainComplete, 100},
		"drained before":      {[]func(string) Command{drain, self}, false, structs.DrainRunning, 100},
		"drained while away":  {[]func(string) Command{self, drain}, false, structs.DrainRunning, 200},
		"cancelled, yet shut": {[]func(string) Command{self, cancel}, false, structs.DrainCanceled, 100},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			must.NoError(t, f.do(&SetCluster{Cluster: Cluster{FeatureLevel: feature.SelfDrain}}).Err)
			for _, step := range append(c.steps, reopen) {
				must.NoError(t, f.do(step(f.node.ID)).Err)
			}
			node := f.Snapshot().Node(f.node.ID)
			must.Eq(t, c.eligible, node.SchedulingEligibility == structs.NodeEligible)
			must.Eq(t, c.status, node.Drain.Status)
			must.Eq(t, c.deadline, node.Drain.Deadline)
		})
	}
}
