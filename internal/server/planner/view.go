package planner

import (
	"slices"
	"sync"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// nodesPerWorker is how many nodes one goroutine describes for a new view.
const nodesPerWorker = 256

// viewOf builds a view from the state alone. Nothing is scheduled meanwhile, so it reads the nodes on every core.
func viewOf(snapshot *state.Snapshot) *scheduler.Cluster {
	nodes := slices.Collect(snapshot.Nodes(""))
	described := make([]scheduler.Description, len(nodes))
	var workers sync.WaitGroup
	for first := 0; first < len(nodes); first += nodesPerWorker {
		workers.Go(func() {
			var holders []*structs.Allocation
			for i := first; i < min(first+nodesPerWorker, len(nodes)); i++ {
				holders = slices.AppendSeq(holders[:0], snapshot.Holders(nodes[i].ID))
				described[i] = scheduler.Describe(nodes[i], holders)
			}
		})
	}
	workers.Wait()

	cluster := scheduler.NewCluster()
	cluster.SetFeatureLevel(snapshot.Level())
	cluster.SetPolicies(snapshot.PolicySet())
	for _, node := range described {
		cluster.Install(node)
	}
	cluster.SetPools(slices.Collect(snapshot.IPPools("")), snapshot.AddressClaims())
	cluster.TakeOccupancyChange()
	return cluster
}
