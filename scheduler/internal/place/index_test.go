package place

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

func randomNode(random *rand.Rand) *structs.Node {
	node := nodeOf(strconv.Itoa(random.IntN(80)), fmt.Sprint("zone=", random.IntN(3)), fmt.Sprint("unique.tag=", random.IntN(2)))
	node.NodeResources.Memory.MemoryMB = 700 * (1 + random.Int64N(2))
	node.NodeResources.Networks = []structs.NodeNetwork{{Mode: structs.NetworkModeBridge, AddressCapacity: new(random.Int64N(4))}}
	switch random.IntN(12) {
	case 0:
		node.Status = structs.NodeStatusDown
	case 1:
		node.Drivers["raw_exec"] = structs.DriverInfo{Detected: true, HealthDescription: fmt.Sprint("fault ", random.IntN(2))}
	case 2:
		node.NodeResources.Cpu.CpuShares += random.Int64N(1000) // a class of its own
	}
	return node
}

func randomJob(random *rand.Rand) *structs.Job {
	changes := []func(*structs.TaskGroup){resources(structs.Resources{CPU: 1 + random.IntN(600), MemoryMB: 10 + random.IntN(600)})}
	for _, change := range []func(*structs.TaskGroup){
		spreadOver("${meta.zone}"), prefer("${meta.zone}", "1", 30), prefer("${meta.unique.tag}", "1", 20),
		constraint("${meta.zone}", "!=", "2"), constraint("${meta.unique.tag}", "=", "0"),
		constraint("${meta.unique.tag}", "!=", "0"),
		constraint("", structs.ConstraintDistinctHosts, ""), modes(structs.NetworkModeBridge),
	} {
		if random.IntN(5) == 0 {
			changes = append(changes, change)
		}
	}
	if random.IntN(4) == 0 { // few nodes or none can take it
		changes[0] = resources(structs.Resources{CPU: 900, MemoryMB: 1300 + random.IntN(200)})
	}
	return jobOf(1+random.IntN(6), changes...)
}

// scan examines every node, and returns the score of the best that fits, and the causes on the others.
func scan(g *Group) (best *score, causes map[cause]int) {
	causes = map[cause]int{}
	for slot, entry := range g.cluster.nodes {
		if cause := g.causeOn(slot); cause.reason != "" {
			causes[cause]++
		} else if found := g.score(slot, g.rules.preferenceFor(entry.node)); best == nil || found.beats(*best) {
			best = &found
		}
	}
	return best, causes
}

// churn changes or removes a node, or frees all that one holds.
func (f *fixture) churn(random *rand.Rand) {
	node := randomNode(random)
	switch known := f.Node(node.ID); {
	case random.IntN(6) == 0:
		f.RemoveNode(node.ID)
		delete(f.holders, node.ID)
	case known != nil && random.IntN(2) == 0:
		f.SetNode(known, nil)
		delete(f.holders, node.ID)
	default:
		f.SetNode(node, f.holders[node.ID])
	}
}

func TestChoicesAndCausesAreThoseOfAFullScan(t *testing.T) {
	random, f := rand.New(rand.NewPCG(1, 2)), clusterOf()
	placed, spared := 0, 0
	for range 1500 {
		f.churn(random)
		f.churn(random)
		job := randomJob(random)
		replicas := make([]reconcile.Replica, *job.TaskGroups[0].Count)
		session := f.Begin(job, Replicas{}, f.random)
		g := session.Group(f.Target(job, job.TaskGroups[0]), replicas, len(replicas))
		var explanation *Explanation
		for i := range replicas {
			best, causes := scan(g)
			counted := map[cause]int{}
			for key, found := range g.census() {
				counted[key.cause] += found.nodes
			}
			must.True(t, maps.Equal(causes, counted), must.Sprint(causes, counted))
			alloc := g.Place(&replicas[i])
			must.Eq(t, best != nil, alloc != nil)
			if alloc != nil {
				must.Eq(t, f.nodes[best.slot].node.ID, alloc.NodeID)
			} else if i == 0 {
				g.Explain(1)
				explanation = g.Explanation()
			}
		}
		session.Close()
		for _, alloc := range session.Live {
			f.holders[alloc.NodeID] = append(f.holders[alloc.NodeID], alloc)
			f.Book(alloc, ledger.ChargeOf(alloc))
			placed++
		}
		must.NoError(t, f.checkIndex())

		for f.churn(random); explanation.Holds(); f.churn(random) {
			best, causes := scan(explanation.group)
			must.Nil(t, best)
			must.Eq(t, fmt.Sprint(slices.SortedFunc(maps.Keys(causes), cause.compare)),
				fmt.Sprint(slices.SortedFunc(maps.Keys(explanation.witnesses), cause.compare)))
			spared++
		}
	}
	must.Greater(t, 1000, placed)
	must.Greater(t, 100, spared)
}

func manyNodes(count int) *fixture {
	f := clusterOf()
	for i := range count {
		f.SetNode(nodeOf(strconv.Itoa(i), fmt.Sprint("zone=", i%3)), nil)
	}
	return f
}

func (f *fixture) effortOf(do func()) int {
	before := f.Effort()
	do()
	return f.Effort() - before
}

func TestSmallJobExaminesFewNodes(t *testing.T) {
	f := manyNodes(3000)
	// A third of the nodes lack only memory, and a third only CPU.
	f.run(jobOf(1000, resources(structs.Resources{CPU: 10, MemoryMB: 1000})))
	f.run(jobOf(1000, resources(structs.Resources{CPU: 1000, MemoryMB: 10})))
	pinned := jobOf(1, constraint("${node.unique.name}", "=", "2999"))
	for _, job := range []*structs.Job{jobOf(1), jobOf(3, spreadOver("${meta.zone}")), pinned} {
		must.Less(t, 50, f.effortOf(func() { must.Len(t, *job.TaskGroups[0].Count, f.run(job).placed) }))
	}
}

func TestForkKeepsWhatTheViewHad(t *testing.T) {
	f := clusterOf(nodeOf("a"), nodeOf("b"))
	before := f.run(jobOf(2)).placed
	fork := &fixture{Cluster: f.Fork(), random: f.random}
	f.Book(before[0], ledger.ChargeOf(before[0]))
	f.RemoveNode("b")
	f.SetNode(nodeOf("c"), nil)

	want := clusterOf(nodeOf("a"), nodeOf("b"))
	want.run(jobOf(2))
	must.NoError(t, fork.Compare(want.Cluster))
}
