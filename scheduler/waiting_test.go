package scheduler_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// waits are the ways in which a job finds none of many nodes.
var waits = map[string]struct {
	node    func(*structs.Node)
	request func(*scheduler.Cluster, *scheduler.Request)
}{
	"memory": {request: func(_ *scheduler.Cluster, r *scheduler.Request) { tooLarge(r.Job) }},
	"system": {request: func(_ *scheduler.Cluster, r *scheduler.Request) {
		r.Job.Type = structs.JobTypeSystem
		tooLarge(r.Job)
	}},
	"cores": {
		node: func(n *structs.Node) {
			n.NodeResources.Cpu.ReservableCpuCores, n.NodeResources.Cpu.TotalCpuCores = structs.CoreSet{0, 1, 2, 3}, 4
		},
		request: func(_ *scheduler.Cluster, r *scheduler.Request) {
			r.Job.TaskGroups[0].Tasks[0].Resources = &structs.Resources{Cores: 5, MemoryMB: 10}
		},
	},
	"pool": {node: takesAddresses, request: func(c *scheduler.Cluster, r *scheduler.Request) {
		usePool(c, r.Job, &structs.AddressClaim{Address: netip.MustParseAddr("10.0.0.1")})
	}},
	"memory-beside-a-pool": {node: takesAddresses, request: func(c *scheduler.Cluster, r *scheduler.Request) {
		usePool(c, r.Job)
		tooLarge(r.Job)
	}},
	"volume-elsewhere": {node: runsPlugin, request: func(_ *scheduler.Cluster, r *scheduler.Request) { useVolume(r, "b") }},
	"memory-beside-a-volume": {node: runsPlugin, request: func(_ *scheduler.Cluster, r *scheduler.Request) {
		useVolume(r, "a")
		tooLarge(r.Job)
	}},
}

func tooLarge(job *structs.Job) { job.TaskGroups[0].Tasks[0].Resources.MemoryMB = 4000 }

func takesAddresses(n *structs.Node) {
	n.NodeResources.Networks = []structs.NodeNetwork{{Mode: "cni/a", TakesAddresses: true, NeedsAddresses: true}}
}

func usePool(c *scheduler.Cluster, job *structs.Job, claims ...*structs.AddressClaim) {
	c.SetPools([]*structs.IPPool{{Name: "p", Network: "cni/a", Addresses: []string{"10.0.0.1"}, Prefix: 16}}, slices.Values(claims))
	job.TaskGroups[0].Networks = []*structs.NetworkResource{{Mode: "cni/a"}}
}

func runsPlugin(n *structs.Node) {
	n.CSIPlugins = []structs.NodeCSIPlugin{{ID: "disks", Node: &structs.CSINodeService{MaxVolumes: 8, Topology: map[string]string{"zone": "a"}}}}
}

func useVolume(r *scheduler.Request, zone string) {
	r.Job.TaskGroups[0].Volumes = map[string]*structs.VolumeRequest{"data": {Type: "csi", Source: "data", AccessMode: "single-node-writer"}}
	r.Volume = func(id string) (*structs.CSIVolume, []*structs.Allocation) {
		return &structs.CSIVolume{ID: id, PluginID: "disks", Topologies: []map[string]string{{"zone": zone}}}, nil
	}
}

// waitingPass returns a pass of a job that waits in one of those ways.
func waitingPass(way string, nodes int) (*scheduler.Cluster, func() *scheduler.Plan) {
	cluster := scheduler.NewCluster()
	cluster.SetFeatureLevel(2)
	for i := range nodes {
		node := rackedNode(i)
		node.FeatureLevel = 2
		node.Meta["rack"] = fmt.Sprint(i % 4)
		if edit := waits[way].node; edit != nil {
			edit(node)
		}
		cluster.SetNode(node, nil)
	}
	request := scheduler.Request{Job: jobOf(1), Limit: 1000, NewDeploymentID: "d"}
	waits[way].request(cluster, &request)
	request.Summary = scheduler.NewSummary(request.Job)
	return cluster, func() *scheduler.Plan { return scheduler.Schedule(cluster, request) }
}

func BenchmarkWaiting(b *testing.B) {
	for way := range waits {
		b.Run(way, func(b *testing.B) {
			_, pass := waitingPass(way, 10_000)
			pass()
			for b.Loop() {
				pass()
			}
		})
	}
}

func TestWaitingJobExaminesFewNodes(t *testing.T) {
	const nodes = 2000
	for way := range waits {
		t.Run(way, func(t *testing.T) {
			cluster, pass := waitingPass(way, nodes)
			cluster.SetThorough(true)
			want := pass().Groups["app"]
			must.Eq(t, nodes, want.Failure.Reasons[0].Nodes)
			cluster.SetThorough(false)
			before := cluster.Examined()
			must.Eq(t, want, pass().Groups["app"])
			must.Less(t, 30, cluster.Examined()-before)
		})
	}
}
