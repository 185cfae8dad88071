package place

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

func prefer(left, right string, weight int) func(*structs.TaskGroup) {
	return func(g *structs.TaskGroup) {
		g.Affinities = append(g.Affinities, &structs.Affinity{LTarget: left, RTarget: right, Weight: weight})
	}
}

// spreadOver gives the values "1", "2" and so on their percentages.
func spreadOver(attribute string, percents ...int) func(*structs.TaskGroup) {
	spec := &structs.Spread{Attribute: attribute}
	for i, percent := range percents {
		spec.SpreadTarget = append(spec.SpreadTarget, &structs.SpreadTarget{Value: strconv.Itoa(i + 1), Percent: percent})
	}
	return func(g *structs.TaskGroup) { g.Spreads = append(g.Spreads, spec) }
}

func TestSeparateJobsArePacked(t *testing.T) {
	cluster := clusterOf(withMemory(4000, nodeOf("big")), nodeOf("small"))
	must.Eq(t, "small:1", cluster.run(jobOf(1)).String())
	must.Eq(t, "small:1", cluster.run(jobOf(1)).String())
}

func TestReplicasOfAServiceAreKeptApartAndThoseOfABatchPacked(t *testing.T) {
	must.Eq(t, "a:1 b:1 c:1", clusterOf(nodeOf("a"), nodeOf("b"), nodeOf("c")).run(jobOf(3)).String())
	batch := jobOf(4)
	batch.Type = structs.JobTypeBatch
	must.Eq(t, "a:3 b:1", clusterOf(withMemory(300, nodeOf("a")), nodeOf("b")).run(batch).String())
}

func TestAffinityFillsThePreferredNodesAndThenTheOthers(t *testing.T) {
	cluster := clusterOf(withMemory(200, nodeOf("a", "tier=fast")), nodeOf("b"), nodeOf("c", "tier=slow"))
	job := jobOf(4, prefer("${meta.tier}", "fast", 50), prefer("${meta.tier}", "slow", -50))
	must.Eq(t, "a:2 b:2", cluster.run(job).String())
}

func TestSpreadYieldsToALackOfRoom(t *testing.T) {
	cluster := clusterOf(withMemory(100, nodeOf("a", "zone=1")), nodeOf("b", "zone=2"))
	must.Eq(t, "a:1 b:4", cluster.run(jobOf(5, spreadOver("${meta.zone}"))).String())
}

func TestSpreadMeetsItsTargets(t *testing.T) {
	zones := func() *fixture { return clusterOf(nodeOf("a", "zone=1"), nodeOf("b", "zone=2"), nodeOf("c", "zone=3")) }
	must.Eq(t, "a:7 b:3", zones().run(jobOf(10, spreadOver("${meta.zone}", 70, 30))).String())
	must.Eq(t, "a:4 b:1 c:5", zones().run(jobOf(10, spreadOver("${meta.zone}", 40, 10))).String())
}

func TestSpreadOverManyRacksIsEven(t *testing.T) {
	cluster := clusterOf()
	for i := range 10_000 {
		cluster.SetNode(nodeOf(strconv.Itoa(i), fmt.Sprint("rack=", i%100), fmt.Sprint("os=", i/100%2)), nil)
	}
	counts := map[string]int{}
	for _, alloc := range cluster.run(jobOf(1000, spreadOver("${meta.rack}"), spreadOver("${meta.os}"))).placed {
		for key, value := range cluster.Node(alloc.NodeID).Meta {
			counts[key+value]++
		}
	}
	must.Eq(t, 500, counts["os0"])
	for rack := range 100 {
		must.Eq(t, 10, counts[fmt.Sprint("rack", rack)])
	}
}

func TestScalingDownEvensASpreadOut(t *testing.T) {
	cluster, job := clusterOf(nodeOf("a", "zone=1"), nodeOf("b", "zone=2")), jobOf(2, spreadOver("${meta.zone}"))
	candidates := reconcile.Candidates{NodeIDs: []string{"a", "b"}, On: []int32{0, 0, 0, 1}}
	removed := cluster.Target(job, job.TaskGroups[0]).LeastPreferred(candidates, 2)
	must.Eq(t, []bool{false, true, true, false}, removed)
}

func TestFailedReplicaLeavesItsNodeUnlessItsDataIsThere(t *testing.T) {
	hasRun := map[string]*structs.TaskState{"app": {StartedAt: time.Unix(1, 0)}}
	taken := &structs.DiskTransfer{Stage: structs.DiskTaken}
	notTaken := &structs.DiskTransfer{Stage: structs.DiskFailed}
	sticky, migrating := structs.EphemeralDisk{Sticky: true}, structs.EphemeralDisk{Migrate: true}
	for name, test := range map[string]struct {
		disk   structs.EphemeralDisk
		failed structs.Allocation
		want   string
	}{
		"plain disk":                 {structs.EphemeralDisk{}, structs.Allocation{TaskStates: hasRun}, "b:1"},
		"sticky disk":                {sticky, structs.Allocation{TaskStates: hasRun}, "a:1"},
		"sticky, but it never ran":   {sticky, structs.Allocation{}, "b:1"},
		"sticky, on a bad network":   {sticky, structs.Allocation{Disk: taken, NetworkError: "x"}, "a:1"},
		"migrating, on a bad one":    {migrating, structs.Allocation{Disk: taken, NetworkError: "x"}, "b:1"},
		"migrating, the copy failed": {migrating, structs.Allocation{Disk: notTaken}, "b:1"},
	} {
		job := jobOf(1, func(g *structs.TaskGroup) { g.EphemeralDisk = &test.disk })
		test.failed.NodeID = "a"
		test.failed.ClientStatus = structs.AllocClientFailed
		replica := reconcile.Replica{Previous: &test.failed, Reschedules: []structs.RescheduleEvent{{PrevNodeID: "a"}}}
		must.Eq(t, test.want, clusterOf(nodeOf("a"), nodeOf("b")).run(job, replica).String(), must.Sprint(name))
	}
}
