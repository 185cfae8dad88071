package place

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// nodeOf returns a ready node with room for ten replicas of jobOf. Its meta is given as KEY=VALUE.
func nodeOf(id string, meta ...string) *structs.Node {
	address := structs.HostAddress{Alias: "default", Address: netip.MustParseAddr("192.0.2.1")}
	ready := structs.DriverInfo{Detected: true, Healthy: true}
	node := &structs.Node{
		ID: id, Name: id, Datacenter: "dc1", NodePool: structs.DefaultNodePool, FeatureLevel: feature.Latest,
		Status: structs.NodeStatusReady, SchedulingEligibility: structs.NodeEligible,
		Meta: map[string]string{}, Drivers: map[string]structs.DriverInfo{"raw_exec": ready, "exec": ready},
		NodeResources: structs.NodeResources{
			Cpu: structs.NodeCPU{CpuShares: 1000}, Memory: structs.NodeMemory{MemoryMB: 1000}, Disk: structs.NodeDisk{DiskMB: 100_000},
			MinDynamicPort: 20000, MaxDynamicPort: 32000,
			NodeNetworks: []structs.HostInterface{{Addresses: []structs.HostAddress{address}}},
		},
	}
	for _, pair := range meta {
		key, value, _ := strings.Cut(pair, "=")
		node.Meta[key] = value
	}
	return node
}

func withMemory(mebibytes int64, node *structs.Node) *structs.Node {
	node.NodeResources.Memory.MemoryMB = mebibytes
	return node
}

func withCores(node *structs.Node, cores ...uint16) *structs.Node {
	node.NodeResources.Cpu.ReservableCpuCores = cores
	node.NodeResources.Cpu.TotalCpuCores = len(cores)
	return node
}

// jobOf returns a service whose replicas each take 100 MHz and 100 MiB.
func jobOf(count int, changes ...func(*structs.TaskGroup)) *structs.Job {
	group := &structs.TaskGroup{
		Name: "app", Count: &count, Networks: []*structs.NetworkResource{{}},
		Tasks: []*structs.Task{{Name: "app", Driver: "raw_exec", Resources: &structs.Resources{MemoryMB: 100}}},
	}
	for _, change := range changes {
		change(group)
	}
	job := &structs.Job{ID: "web", TaskGroups: []*structs.TaskGroup{group}}
	job.Canonicalize()
	return job
}

func constraint(left, operator, right string) func(*structs.TaskGroup) {
	return func(g *structs.TaskGroup) {
		g.Constraints = append(g.Constraints, &structs.Constraint{LTarget: left, Operand: operator, RTarget: right})
	}
}

func resources(asked structs.Resources) func(*structs.TaskGroup) {
	return func(g *structs.TaskGroup) { g.Tasks[0].Resources = &asked }
}

func modes(names ...string) func(*structs.TaskGroup) {
	return func(g *structs.TaskGroup) {
		g.Networks = nil
		for _, name := range names {
			g.Networks = append(g.Networks, &structs.NetworkResource{Mode: name})
		}
	}
}

// fixture is a cluster that keeps what is placed on it.
type fixture struct {
	*Cluster
	holders  map[string][]*structs.Allocation
	random   *rand.ChaCha8
	preempts bool
}

func clusterOf(nodes ...*structs.Node) *fixture {
	f := &fixture{Cluster: NewCluster(), holders: map[string][]*structs.Allocation{}, random: rand.NewChaCha8([32]byte{})}
	f.SetFeatureLevel(feature.Latest)
	for _, node := range nodes {
		f.SetNode(node, nil)
	}
	return f
}

func (f *fixture) MayTake(ask *Ask, nodeID string) bool {
	openings := f.Openings([]string{nodeID})
	return slices.Contains(slices.Collect(openings.For(ask)), nodeID)
}

type outcome struct {
	ask     *Ask
	placed  []*structs.Allocation
	reasons []structs.RuledOut
}

// run places the given replicas of a job's group or, without any, as many as its count.
func (f *fixture) run(job *structs.Job, replicas ...reconcile.Replica) outcome {
	spec := job.TaskGroups[0]
	if replicas == nil {
		for index := range *spec.Count {
			replicas = append(replicas, reconcile.Replica{Index: index})
		}
	}
	target := f.Target(job, spec)
	if f.preempts {
		target.MayPreempt()
	}
	session := f.Begin(job, Replicas{}, f.random)
	session.Holders = func(nodeID string) []*structs.Allocation { return f.holders[nodeID] }
	group, result := session.Group(target, replicas, len(replicas)), outcome{ask: target.Ask}
	for i := range replicas {
		if alloc := group.Place(&replicas[i]); alloc != nil {
			result.placed = append(result.placed, alloc)
		}
	}
	if waiting := len(replicas) - len(result.placed); waiting > 0 {
		result.reasons = group.Explain(waiting).Reasons
	}
	session.Close()
	for _, alloc := range result.placed {
		f.holders[alloc.NodeID] = append(f.holders[alloc.NodeID], alloc)
		f.SetNode(f.Node(alloc.NodeID), f.holders[alloc.NodeID])
	}
	return result
}

// String counts the placements by node, and then the nodes by the reason for which they were ruled out.
func (o outcome) String() string {
	counts := map[string]int{}
	for _, alloc := range o.placed {
		counts[alloc.NodeID]++
	}
	var words []string
	for _, node := range slices.Sorted(maps.Keys(counts)) {
		words = append(words, fmt.Sprintf("%s:%d", node, counts[node]))
	}
	for _, reason := range o.reasons {
		words = append(words, fmt.Sprintf("%s:%d", reason.Reason, reason.Nodes))
	}
	return strings.Join(words, " ")
}

func (o outcome) lastReason() string {
	if len(o.reasons) == 0 {
		return ""
	}
	last := o.reasons[len(o.reasons)-1]
	return string(last.Reason) + ": " + last.Message
}
