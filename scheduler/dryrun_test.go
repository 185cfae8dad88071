package scheduler_test

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

func goOn() bool { return true }

func TestDryRunCountsWhatAPlanHoldsWithoutKeepingIt(t *testing.T) {
	limit := &structs.Constraint{LTarget: "${meta.rack}", Operand: structs.ConstraintDistinctProperty, RTarget: "8"}
	for _, constraints := range [][]*structs.Constraint{nil, {limit}} {
		for _, count := range []int{10, 200, 100_000} {
			job, twin := jobOf(count), jobOf(300).TaskGroups[0]
			twin.Name = "twin"
			job.TaskGroups, job.Constraints = append(job.TaskGroups, twin), constraints
			cluster, survey := rackedCluster(50), &scheduler.Survey{Room: true, NodeID: "node-7"}
			want := scheduler.Schedule(cluster, scheduler.Request{Job: job, Survey: survey})
			got := scheduler.Schedule(cluster.Fork(), scheduler.Request{Job: job, Survey: survey, DryRun: goOn})
			must.Eq(t, want.Groups, got.Groups)
			must.Less(t, 50, len(got.Place))
		}
	}
}

func TestDryRunCanBeGivenUp(t *testing.T) {
	calls := 0
	plan := scheduler.Schedule(rackedCluster(1000), scheduler.Request{Job: jobOf(10_000), DryRun: func() bool {
		calls++
		return calls < 3
	}})
	must.Greater(t, 9000, plan.Groups["app"].Queued)
}

func TestNodeThatCannotHelpLeavesTheReasons(t *testing.T) {
	cluster, job := rackedCluster(2000), jobOf(1)
	job.TaskGroups[0].Tasks[0].Resources.MemoryMB = 4000
	need := scheduler.Schedule(cluster, scheduler.Request{Job: job}).Need()

	cluster.SetNode(rackedNode(2000), nil)
	before := cluster.Effort()
	must.True(t, need.ReasonsHold())
	must.Less(t, 5, cluster.Effort()-before)

	down := rackedNode(1)
	down.Status = structs.NodeStatusDown
	cluster.SetNode(down, nil)
	must.False(t, need.ReasonsHold())
}

// BenchmarkByClusterSize shows what follows the number of nodes.
func BenchmarkByClusterSize(b *testing.B) {
	tooLarge := jobOf(1)
	tooLarge.TaskGroups[0].Tasks[0].Resources.MemoryMB = 4000
	for _, nodes := range []int{5000, 50_000} {
		cluster := rackedCluster(nodes)
		for _, c := range []struct {
			name    string
			request scheduler.Request
		}{
			{"one", scheduler.Request{Job: jobOf(1)}},
			{"spread", scheduler.Request{Job: jobOf(10, &structs.Spread{Attribute: "${meta.rack}", Weight: 50})}},
			{"waiting", scheduler.Request{Job: tooLarge}},
			{"room", scheduler.Request{Job: jobOf(1), Survey: &scheduler.Survey{Room: true}, DryRun: goOn}},
			{"thousand", scheduler.Request{Job: jobOf(1000)}},
		} {
			b.Run(fmt.Sprint(c.name, "/", nodes), func(b *testing.B) {
				scheduler.Schedule(cluster, c.request)
				for b.Loop() {
					scheduler.Schedule(cluster, c.request)
				}
			})
		}
		b.Run(fmt.Sprint("fork/", nodes), func(b *testing.B) {
			for b.Loop() {
				cluster.Fork()
			}
		})
	}
}

// BenchmarkDryRunOfAMillion has room for all of them.
func BenchmarkDryRunOfAMillion(b *testing.B) {
	cluster, job := scheduler.NewCluster(), jobOf(1_000_000)
	job.TaskGroups[0].Networks = nil
	for i := range 5000 {
		node := rackedNode(i)
		has := &node.NodeResources
		has.Cpu.CpuShares, has.Memory.MemoryMB, has.Disk.DiskMB = 40_000, 100_000, 1_000_000
		cluster.SetNode(node, nil)
	}
	for b.Loop() {
		must.Zero(b, scheduler.Schedule(cluster, scheduler.Request{Job: job, DryRun: goOn}).Groups["app"].Queued)
	}
}
