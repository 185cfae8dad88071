package place

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// runAt runs a job of its own at a priority.
func (f *fixture) runAt(priority int, job *structs.Job) outcome {
	job.ID = fmt.Sprint("priority-", priority)
	job.Priority = priority
	return f.run(job)
}

func preemptingCluster(nodes ...*structs.Node) *fixture {
	cluster := clusterOf(nodes...)
	cluster.preempts = true
	return cluster
}

func TestPreemptionEvictsAsFewAsItMustOfTheLowestPriority(t *testing.T) {
	cluster := preemptingCluster(withMemory(400, nodeOf("a")))
	cluster.runAt(30, jobOf(2))
	lowest := cluster.runAt(20, jobOf(2)).placed
	must.Eq(t, "MemoryExhausted:1", cluster.runAt(29, jobOf(1)).String())

	urgent := cluster.runAt(80, jobOf(1, resources(structs.Resources{MemoryMB: 200}))).placed
	must.SliceContainsAll(t, []string{lowest[0].ID, lowest[1].ID}, urgent[0].Evicts)
}

func TestPreemptionTakesTheNodeWhereItCostsLeast(t *testing.T) {
	cluster := preemptingCluster(withMemory(100, nodeOf("a")), withMemory(100, nodeOf("b")))
	must.Eq(t, "a:1", cluster.runAt(40, jobOf(1)).String())
	must.Eq(t, "b:1", cluster.runAt(20, jobOf(1)).String())
	must.Eq(t, "b:1", cluster.runAt(80, jobOf(1)).String())
}

func TestPreemptionWaitsForRoomThatIsAboutToBeFree(t *testing.T) {
	cluster := preemptingCluster(withMemory(200, nodeOf("a")))
	cluster.runAt(20, jobOf(2)).placed[0].DesiredStatus = structs.AllocDesiredStop
	waiting := cluster.runAt(80, jobOf(1))
	must.Eq(t, "MemoryExhausted:1", waiting.String())
	must.True(t, cluster.MayTake(waiting.ask, "a"))
}

func TestPreemptionEvictsTheHolderOfAnItem(t *testing.T) {
	for name, item := range map[string]func(*structs.TaskGroup){
		"port": staticPort(structs.Port{Label: "http", Value: 80}),
		"core": resources(structs.Resources{Cores: 1, MemoryMB: 100}),
	} {
		node := withCores(nodeOf("a"), 0)
		cluster := preemptingCluster(node)
		holder := cluster.runAt(30, jobOf(1, item)).placed[0]
		cluster.runAt(25, jobOf(1)) // It is of lower priority, but not in the way.
		must.Eq(t, []string{holder.ID}, cluster.runAt(80, jobOf(1, item)).placed[0].Evicts, must.Sprint(name))
	}
}

func TestPreemptorCostsTheNodeThatItTakes(t *testing.T) {
	const nodes, perNode, preemptors = 20, 100, 200
	cluster := clusterOf()
	for i := range nodes {
		cluster.SetNode(nodeOf(strconv.Itoa(i)), nil)
	}
	small := resources(structs.Resources{CPU: 1, MemoryMB: 1000 / perNode})
	low, high := jobOf(nodes*perNode, small), jobOf(preemptors, small)
	low.ID, low.Priority = "low", 10
	must.Len(t, nodes*perNode, cluster.run(low).placed)
	cluster.preempts = true
	var placed []*structs.Allocation
	effort := cluster.effortOf(func() { placed = cluster.run(high).placed })
	evicted := map[string]bool{}
	for _, alloc := range placed {
		for _, id := range alloc.Evicts {
			evicted[id] = true
		}
	}
	must.Len(t, preemptors, placed)
	must.MapLen(t, preemptors, evicted)
	must.Less(t, 2*preemptors*perNode, effort)
}

func TestPreemptorThatCannotEvictEnoughReadsNoAllocations(t *testing.T) {
	cluster := manyNodes(300)
	low, peer, high := jobOf(300), jobOf(2700), jobOf(1, resources(structs.Resources{MemoryMB: 200}))
	low.ID, low.Priority = "low", 10
	peer.ID = "peer"
	cluster.run(low)
	must.Len(t, 2700, cluster.run(peer).placed)
	cluster.preempts = true
	var waiting outcome
	must.Less(t, 50, cluster.effortOf(func() { waiting = cluster.run(high) }))
	must.Eq(t, "CPUExhausted:300", waiting.String())
	must.False(t, cluster.MayTake(waiting.ask, "7"))
}
