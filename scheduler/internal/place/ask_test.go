package place

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestShortageNamesTheAmountAskedFor(t *testing.T) {
	for want, asked := range map[string]structs.Resources{
		"CPUExhausted: less than 1001 MHz of cpu is free":       {CPU: 1001},
		"MemoryExhausted: less than 1001 MiB of memory is free": {MemoryMB: 1001},
		"CoresExhausted: too few cores are free to reserve 3":   {Cores: 3},
	} {
		must.Eq(t, want, clusterOf(withCores(nodeOf("a"), 0, 1)).run(jobOf(1, resources(asked))).lastReason())
	}
	limited := nodeOf("a")
	limited.NodeMaxAllocs = 2
	must.Eq(t, "a:2 AllocsExhausted:1", clusterOf(limited).run(jobOf(3)).String())
}

func TestCoresCostWhatTheyAreWorthOnEachNode(t *testing.T) {
	fast := withCores(nodeOf("fast"), 4)
	fast.NodeResources.Cpu.CpuShares = 3000
	cluster := clusterOf(withCores(nodeOf("slow"), 0, 1), fast)
	result := cluster.run(jobOf(4, resources(structs.Resources{Cores: 1})))
	var granted []string
	for _, alloc := range result.placed {
		granted = append(granted, fmt.Sprint(alloc.NodeID, " ", alloc.Resources.Tasks[0].Cores, " ", alloc.Resources.Tasks[0].CPU))
	}
	must.SliceContainsAll(t, []string{"fast 4 3000", "slow 0 500", "slow 1 500"}, granted)

	must.False(t, cluster.MayTake(result.ask, "fast"))
	cluster.SetNode(fast, nil)
	must.True(t, cluster.MayTake(result.ask, "fast"))
}

func TestSuccessorNeedsOnlyWhatItsPredecessorLacks(t *testing.T) {
	cluster := clusterOf(withCores(nodeOf("a"), 0, 1, 2))
	old := cluster.run(jobOf(2, resources(structs.Resources{Cores: 1, MemoryMB: 500}))).placed[1]
	must.Eq(t, "CoresExhausted:1", cluster.run(jobOf(1, resources(structs.Resources{Cores: 3})), successorOf(old)).String())
	successor := cluster.run(jobOf(1, resources(structs.Resources{Cores: 2, MemoryMB: 500})), successorOf(old)).placed[0]
	must.Eq(t, "1-2", successor.Resources.Tasks[0].Cores.String())
}
