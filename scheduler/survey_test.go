package scheduler_test

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

func survey(cluster *scheduler.Cluster, job *structs.Job, nodeID string) map[string]*scheduler.Outcome {
	return scheduler.Schedule(cluster, scheduler.Request{Job: job, Survey: &scheduler.Survey{Room: true, NodeID: nodeID}}).Groups
}

func TestRoomIsWhatScalingWouldPlace(t *testing.T) {
	pooled := rackedCluster(0)
	node := rackedNode(0)
	node.NodeResources.Networks = []structs.NodeNetwork{{Mode: "cni/a", TakesAddresses: true}}
	pooled.SetNode(node, nil)
	pool := &structs.IPPool{Name: "a", Network: "cni/a", Addresses: []string{"10.0.0.1-10.0.0.6"}, Prefix: 24}
	pooled.SetPools([]*structs.IPPool{pool}, slices.Values([]*structs.AddressClaim{}))

	for limit, c := range map[structs.Reason]struct {
		cluster *scheduler.Cluster
		adjust  func(*structs.TaskGroup)
	}{
		structs.ReasonMemoryExhausted: {rackedCluster(5), func(*structs.TaskGroup) {}},
		structs.ReasonPoolExhausted:   {pooled, func(g *structs.TaskGroup) { g.Networks[0].Mode = "cni/a" }},
		structs.ReasonDistinctHosts: {rackedCluster(5), func(g *structs.TaskGroup) {
			g.Constraints = []*structs.Constraint{{Operand: structs.ConstraintDistinctHosts}}
		}},
	} {
		t.Run(string(limit), func(t *testing.T) {
			// The second group must not see what was tried for the first.
			job, twin := jobOf(2), jobOf(0).TaskGroups[0]
			twin.Name, job.TaskGroups = "twin", append(job.TaskGroups, twin)
			c.adjust(job.TaskGroups[0])
			c.adjust(twin)
			found := survey(c.cluster, job, "")
			for _, group := range job.TaskGroups {
				room := found[group.Name].Findings.Room
				must.Positive(t, room.More)
				must.False(t, room.AtLeast)
				must.Eq(t, limit, room.Limits[0].Reason)

				*group.Count += room.More + 1
				scaled := scheduler.Schedule(c.cluster, scheduler.Request{Job: job}).Groups
				must.Eq(t, 1, scaled["app"].Queued+scaled["twin"].Queued)
				*group.Count -= room.More + 1
			}
		})
	}
}

func TestRoomLeavesOutWhatARolloutWillTake(t *testing.T) {
	cluster, old := rackedCluster(1), jobOf(4)
	first := scheduler.Schedule(cluster, scheduler.Request{Job: old})
	cluster.Reserve(first)
	for _, alloc := range first.Place {
		alloc.ClientStatus = structs.AllocClientRunning
	}

	job := jobOf(4)
	job.JobModifyIndex = 1
	job.TaskGroups[0].Update = &structs.UpdateStrategy{}
	job.TaskGroups[0].Tasks[0].Resources.MemoryMB = 600
	job.Canonicalize()
	request := scheduler.Request{Job: job, Allocs: first.Place, Survey: &scheduler.Survey{Room: true}}
	outcome := scheduler.Schedule(cluster, request).Groups["app"]
	must.Eq(t, 1, outcome.DestructiveUpdate)
	must.Eq(t, 1, outcome.Findings.Room.More) // four will take 2400 of 3000 MiB
}

func TestRoomStopsCounting(t *testing.T) {
	must.Eq(t, &scheduler.Room{More: 10_000, AtLeast: true}, survey(rackedCluster(1100), jobOf(1), "")["app"].Findings.Room)
}

func TestFindingOnOneNode(t *testing.T) {
	cluster, job := rackedCluster(2), jobOf(3)
	job.Constraints = []*structs.Constraint{{LTarget: "${meta.rack}", Operand: "=", RTarget: "0"}}
	must.Eq(t, &scheduler.NodeFinding{Replicas: 3}, survey(cluster, job, "node-0")["app"].Findings.Node)
	must.Eq(t, structs.ReasonConstraintNotMet, survey(cluster, job, "node-1")["app"].Findings.Node.Obstacle.Reason)

	*job.TaskGroups[0].Count = 11
	found := survey(cluster, job, "node-0")["app"].Findings
	must.Nil(t, found.Room)
	must.Eq(t, 10, found.Node.Replicas)
	must.Eq(t, structs.ReasonMemoryExhausted, found.Node.Obstacle.Reason)

	job.Type, *job.TaskGroups[0].Count, job.TaskGroups[0].Tasks[0].Resources.MemoryMB = structs.JobTypeSystem, 1, 2000
	must.Eq(t, scheduler.Findings{Node: &scheduler.NodeFinding{Replicas: 1}}, survey(cluster, job, "node-0")["app"].Findings)
}

func TestRoomOfASharedVolumeIsCountedInFull(t *testing.T) {
	cluster, job := rackedCluster(0), jobOf(1)
	for i := range 30 {
		node := rackedNode(i)
		node.CSIPlugins = []structs.NodeCSIPlugin{{ID: "files", Node: &structs.CSINodeService{}}}
		cluster.SetNode(node, nil)
	}
	request := scheduler.Request{Job: job, Survey: &scheduler.Survey{Room: true}}
	request.Volume = func(id string) (*structs.CSIVolume, []*structs.Allocation) {
		return &structs.CSIVolume{ID: id, PluginID: "files"}, nil
	}
	for mode, more := range map[string]int{"multi-node-multi-writer": 299, "single-node-multi-writer": 9, "single-node-writer": 0} {
		job.TaskGroups[0].Volumes = map[string]*structs.VolumeRequest{"data": {Type: "csi", Source: "data", AccessMode: mode}}
		must.Eq(t, more, scheduler.Schedule(cluster, request).Groups["app"].Findings.Room.More, must.Sprint(mode))
	}
}
