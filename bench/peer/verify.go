//go:build linux

package main

import (
	"context"
	"fmt"
	"reflect"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// maxSkew bounds, for each job with a spread, the gap between its fullest and
// emptiest zone as a share of its count. Spread is a preference, so it is loose.
const maxSkew = 0.2

type alloc struct {
	ID, Name, JobID, NodeID, DesiredStatus string
	AllocatedResources                     struct {
		Tasks  map[string]taskResources
		Shared struct {
			DiskMB int
			Ports  []port
		}
	}
}

type taskResources struct {
	Cpu    struct{ CpuShares int }
	Memory struct{ MemoryMB int }
}

type port struct {
	Label, HostIP string
	Value         int
}

func listAllocs(ctx context.Context, api rig.API) ([]alloc, error) {
	return rig.List[alloc](ctx, api, "allocations?resources=true&task_states=false")
}

// verify checks the allocations against the benchmark's own record of the
// nodes and jobs, and adds measures of placement quality to m.
func verify(nodes []rig.Node, jobs []job, allocs []alloc, m metrics) error {
	type nodeUse struct {
		*rig.Node
		cpu, memoryMB, diskMB int
		ports                 map[int]bool
	}
	type jobUse struct {
		job
		names   map[string]bool
		perZone map[string]int
	}
	byNode, byJob := map[string]*nodeUse{}, map[string]*jobUse{}
	for i := range nodes {
		byNode[nodes[i].ID] = &nodeUse{Node: &nodes[i], ports: map[int]bool{}}
	}
	want := 0
	for _, j := range jobs {
		byJob[j.id] = &jobUse{j, map[string]bool{}, map[string]int{}}
		want += j.count
	}
	if len(allocs) != want {
		return fmt.Errorf("%d allocations, want %d", len(allocs), want)
	}

	ids, preferred := map[string]bool{}, 0
	for _, a := range allocs {
		bad := func(format string, args ...any) error {
			return fmt.Errorf("allocation %s (%s): %s", a.ID, a.Name, fmt.Sprintf(format, args...))
		}
		n, j := byNode[a.NodeID], byJob[a.JobID]
		task, shared := a.AllocatedResources.Tasks["app"], a.AllocatedResources.Shared
		switch {
		case n == nil || j == nil:
			return bad("unknown node %q or job %q", a.NodeID, a.JobID)
		case ids[a.ID] || j.names[a.Name]:
			return bad("duplicate ID or name")
		case a.DesiredStatus != "run":
			return bad("desired status is %q", a.DesiredStatus)
		case task.Cpu.CpuShares != j.cpu || task.Memory.MemoryMB != j.memoryMB || shared.DiskMB != diskMB:
			return bad("resources are not those the job asked for")
		case j.spread && len(shared.Ports) != 2:
			return bad("has %d ports, want 2", len(shared.Ports))
		}
		ids[a.ID], j.names[a.Name] = true, true
		j.perZone[n.Meta["zone"]]++
		for _, c := range j.constraints {
			if !c.holds(n.Node) {
				return bad("%s breaks constraint %s %s %s", n.Name, c.LTarget, c.Operand, c.RTarget)
			}
		}
		n.cpu, n.memoryMB, n.diskMB = n.cpu+j.cpu, n.memoryMB+j.memoryMB, n.diskMB+diskMB
		if r := n.NodeResources; n.cpu > r.Cpu.CpuShares || n.memoryMB > r.Memory.MemoryMB || n.diskMB > r.Disk.DiskMB {
			return bad("%s is over capacity", n.Name)
		}
		for _, p := range shared.Ports {
			if n.ports[p.Value] || p.Value < rig.MinPort || p.Value > rig.MaxPort || p.HostIP != n.Attributes["unique.network.ip-address"] {
				return bad("port %s:%d is taken, out of range or not on %s", p.HostIP, p.Value, n.Name)
			}
			n.ports[p.Value] = true
		}
		if n.NodeClass == preferredClass {
			preferred++
		}
	}

	for _, j := range byJob {
		if len(j.names) != j.count {
			return fmt.Errorf("job %s has %d allocations, want %d", j.id, len(j.names), j.count)
		}
		if !j.spread {
			continue
		}
		least, most := j.count, 0
		for _, z := range rig.Zones {
			least, most = min(least, j.perZone[z]), max(most, j.perZone[z])
		}
		skew := float64(most - least)
		if skew > max(2, maxSkew*float64(j.count)) {
			return fmt.Errorf("job %s is not spread: %v", j.id, j.perZone)
		}
		m["spread_skew"] = max(m["spread_skew"], skew)
		m["affinity_met_pct"] = 100 * float64(preferred) / float64(want)
	}

	var used, cpu, capacity float64
	for _, n := range byNode {
		if n.cpu > 0 {
			used, cpu, capacity = used+1, cpu+float64(n.cpu), capacity+float64(n.NodeResources.Cpu.CpuShares)
		}
	}
	m["nodes_used"], m["used_nodes_cpu_pct"] = used, 100*cpu/capacity
	return nil
}

// verifySample checks that some whole allocations agree with their list
// entries and carry the job that a node would need to run them.
func verifySample(ctx context.Context, api rig.API, allocs []alloc) error {
	for i := 0; i < len(allocs); i += len(allocs)/20 + 1 {
		var full struct {
			alloc
			Job struct{ ID string }
		}
		if _, err := api.Get(ctx, "allocation/"+allocs[i].ID, &full); err != nil {
			return err
		}
		if !same(full.alloc, allocs[i]) || full.Job.ID != allocs[i].JobID {
			return fmt.Errorf("allocation %s differs from its list entry", allocs[i].ID)
		}
	}
	return nil
}

// verifySame checks that no allocation was lost, added or changed.
func verifySame(before, after []alloc) error {
	if len(after) != len(before) {
		return fmt.Errorf("%d allocations, there were %d", len(after), len(before))
	}
	byID := make(map[string]alloc, len(after))
	for _, a := range after {
		byID[a.ID] = a
	}
	for _, a := range before {
		if !same(a, byID[a.ID]) {
			return fmt.Errorf("allocation %s was lost or changed", a.ID)
		}
	}
	return nil
}

// same compares allocations, taking a null list of ports as an empty one.
func same(a, b alloc) bool {
	if len(a.AllocatedResources.Shared.Ports)+len(b.AllocatedResources.Shared.Ports) == 0 {
		a.AllocatedResources.Shared.Ports, b.AllocatedResources.Shared.Ports = nil, nil
	}
	return reflect.DeepEqual(a, b)
}
