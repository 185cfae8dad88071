package scheduler_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// What needs the state machine is tested by the scenarios of internal/server/planner.

func rackedNode(i int) *structs.Node {
	address := structs.HostAddress{Alias: "default", Address: netip.MustParseAddr("192.0.2.1")}
	return &structs.Node{
		ID: fmt.Sprint("node-", i), Datacenter: "dc1", NodePool: structs.DefaultNodePool,
		Status: structs.NodeStatusReady, SchedulingEligibility: structs.NodeEligible,
		Meta:    map[string]string{"rack": fmt.Sprint(i % 100)},
		Drivers: map[string]structs.DriverInfo{"raw_exec": {Detected: true, Healthy: true}},
		NodeResources: structs.NodeResources{
			Cpu: structs.NodeCPU{CpuShares: 4000}, Memory: structs.NodeMemory{MemoryMB: 3000}, Disk: structs.NodeDisk{DiskMB: 100_000},
			MinDynamicPort: 20000, MaxDynamicPort: 32000,
			NodeNetworks: []structs.HostInterface{{Addresses: []structs.HostAddress{address}}},
		},
	}
}

func rackedCluster(nodes int) *scheduler.Cluster {
	cluster := scheduler.NewCluster()
	for i := range nodes {
		cluster.SetNode(rackedNode(i), nil)
	}
	return cluster
}

func jobOf(count int, spreads ...*structs.Spread) *structs.Job {
	job := &structs.Job{ID: "web", TaskGroups: []*structs.TaskGroup{{
		Name: "app", Count: &count, Spreads: spreads, Tasks: []*structs.Task{{Name: "app", Driver: "raw_exec"}},
		Networks: []*structs.NetworkResource{{DynamicPorts: []structs.Port{{Label: "http"}}}},
	}}}
	job.Canonicalize()
	return job
}

func Example() {
	cluster := rackedCluster(1)
	plan := scheduler.Schedule(cluster, scheduler.Request{Job: jobOf(12)})
	cluster.Reserve(plan)

	outcome := plan.Groups["app"]
	fmt.Println(len(plan.Place), "placed,", outcome.Queued, "waiting:", outcome.Failure.Reasons[0].Message)
	// Output: 10 placed, 2 waiting: less than 300 MiB of memory is free
}

func TestScheduleLeavesTheViewAsItWas(t *testing.T) {
	cluster, request := rackedCluster(3), scheduler.Request{Job: jobOf(20), Seed: [32]byte{7}}
	first := scheduler.Schedule(cluster, request)
	must.Len(t, 20, first.Place)
	must.Eq(t, first.Place, scheduler.Schedule(cluster, request).Place)

	cluster.Reserve(first)
	second := scheduler.Schedule(cluster, request)
	must.Len(t, 10, second.Place)
	cluster.Reserve(second)
	must.False(t, cluster.MayMeet(second.Need(), "node-0"))
	cluster.SetNode(rackedNode(0), nil)
	must.True(t, cluster.MayMeet(second.Need(), "node-0"))
	cluster.RemoveNode("node-0")
	must.Len(t, 0, scheduler.Schedule(cluster, request).Place)
}

func BenchmarkSchedule(b *testing.B) {
	cluster := rackedCluster(10_000)
	for name, job := range map[string]*structs.Job{
		"2":           jobOf(2),
		"1000":        jobOf(1000),
		"1000-spread": jobOf(1000, &structs.Spread{Attribute: "${meta.rack}"}),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				scheduler.Schedule(cluster, scheduler.Request{Job: job})
			}
		})
	}
}
