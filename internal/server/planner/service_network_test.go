package planner

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// script takes actions and queries as in the scenarios, and commands for which those have no words.
func (w *world) script(steps ...any) {
	w.t.Helper()
	for _, step := range steps {
		line, _ := step.(string)
		if query, want, ok := strings.Cut(line, " => "); ok {
			must.EqOp(w.t, want, w.ask(strings.Fields(query)), must.Sprint(line))
			continue
		}
		if command, ok := step.(state.Command); ok {
			must.NoError(w.t, w.apply(command).Err)
		} else {
			w.do(strings.Fields(line))
		}
		w.settle()
		w.checkInvariants()
	}
}

func TestCoveredGroupsWaitForANodeThatEnforces(t *testing.T) {
	cover := func(job string) state.Command {
		return state.NetworkPolicies.PutCommand(&structs.NetworkPolicy{
			Namespace: structs.DefaultNamespace, Name: job, Job: job, Ingress: []structs.NetworkRule{{}},
		})
	}
	w := newWorld(t)
	enforcing := nodeOf(t, "a", "net=cni/x:20")
	enforcing.Attributes[structs.AttrNetworkPolicy] = "true"
	w.script(
		"node a net=cni/x:20", "run early mode=cni/x", cover("early"), "live early => a:1",
		"scale early 2", "waiting early => 1 PolicyNotEnforced:1",
		cover("host"), "run host", "live host => a:1",
		cover("db"), "run db mode=cni/x", "waiting db => 1 PolicyNotEnforced:1",
		state.NetworkPolicies.DeleteCommand(structs.DefaultNamespace, "db"), "live db => a:1",
		cover("logs"), "run logs type=system mode=cni/x", "live logs => ",
		state.NetworkPolicies.DeleteCommand(structs.DefaultNamespace, "logs"), "live logs => a:1",
		"run big mode=cni/x memory=2000", "waiting big => 1 MemoryExhausted:1", cover("big"), "waiting big => 1 PolicyNotEnforced:1",
		"elect", "waiting early => 1 PolicyNotEnforced:1",
		&state.RegisterNode{Stamp: w.stamp(), Node: enforcing}, "live early => a:2",
	)
}

func TestConnectNeedsANewClientAndANewAllocation(t *testing.T) {
	w := newWorld(t)
	run := func(bindPort int, tag string) state.Command {
		job := jobOf(t, "web", "mode=cni/x")
		proxy := &structs.ConsulProxy{Upstreams: []*structs.ConsulUpstream{{DestinationName: "db", LocalBindPort: bindPort}}}
		job.TaskGroups[0].Services = []*structs.Service{{
			Name: "web", Tags: []string{tag}, Checks: []*structs.ServiceCheck{{Type: "tcp"}},
			Connect: &structs.ConsulConnect{SidecarService: &structs.ConsulSidecarService{Proxy: proxy}},
		}}
		job.Canonicalize()
		return &state.RegisterJob{Stamp: w.stamp(), Job: job}
	}
	w.script(
		"node a outdated net=cni/x:20", run(5432, "a"), "waiting web => 1 ClientOutdated:1",
		"node a net=cni/x:20", "converge",
		run(5432, "b"), "converge", "allocs web => v1-running:1",
		run(5433, "b"), "converge", "allocs web => v1-complete:1 v2-running:1",
	)
}
