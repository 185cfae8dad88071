//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// validPlacement puts the twelve allocations of one job on a node each.
func validPlacement() ([]rig.Node, []job, []alloc) {
	nodes := rig.Nodes(13, nodeSeed)
	jobs := scenario{name: "t", allocs: 12, perJob: 12, constrained: true, spread: true}.makeJobs()
	allocs := make([]alloc, 12)
	for i := range allocs {
		a := &allocs[i]
		a.ID, a.Name, a.JobID, a.DesiredStatus = fmt.Sprint(i), fmt.Sprintf("app[%d]", i), jobs[0].id, "run"
		var task taskResources
		task.Cpu.CpuShares, task.Memory.MemoryMB = jobs[0].cpu, jobs[0].memoryMB
		a.AllocatedResources.Tasks = map[string]taskResources{"app": task}
		a.AllocatedResources.Shared.DiskMB = diskMB
		move(a, nodes[i+1], rig.MinPort+2*i) // the job rules out the rack of nodes[0]
	}
	return nodes, jobs, allocs
}

func move(a *alloc, n rig.Node, firstPort int) {
	ip := n.Attributes["unique.network.ip-address"]
	a.NodeID = n.ID
	a.AllocatedResources.Shared.Ports = []port{{"http", ip, firstPort}, {"admin", ip, firstPort + 1}}
}

func TestVerify(t *testing.T) {
	nodes, jobs, allocs := validPlacement()
	if err := verify(nodes, jobs, allocs, metrics{}); err != nil {
		t.Fatal(err)
	}
	if verify(nodes, jobs, allocs[1:], metrics{}) == nil {
		t.Error("a missing allocation passed")
	}
	for _, c := range []struct {
		want  string
		spoil func([]rig.Node, []alloc)
	}{
		{"unknown node", func(_ []rig.Node, a []alloc) { a[0].NodeID = "x" }},
		{"duplicate", func(_ []rig.Node, a []alloc) { a[0].Name = a[1].Name }},
		{"desired status", func(_ []rig.Node, a []alloc) { a[0].DesiredStatus = "stop" }},
		{"resources", func(_ []rig.Node, a []alloc) { a[0].AllocatedResources.Tasks = nil }},
		{"0 ports", func(_ []rig.Node, a []alloc) { a[0].AllocatedResources.Shared.Ports = nil }},
		{"breaks constraint", func(n []rig.Node, a []alloc) { move(&a[0], n[0], rig.MinPort) }},
		{"over capacity", func(n []rig.Node, _ []alloc) { n[1].NodeResources.Cpu.CpuShares = 1 }},
		{"over capacity", func(n []rig.Node, _ []alloc) { n[1].NodeResources.Memory.MemoryMB = 1 }},
		{"is taken", func(n []rig.Node, a []alloc) { move(&a[1], n[1], rig.MinPort) }},
		{"not spread", func(n []rig.Node, a []alloc) {
			for i := range a {
				move(&a[i], n[1], rig.MinPort+2*i)
			}
		}},
	} {
		nodes, jobs, allocs := validPlacement()
		c.spoil(nodes, allocs)
		if err := verify(nodes, jobs, allocs, metrics{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

func TestVerifySame(t *testing.T) {
	nodes, _, before := validPlacement()
	after := slices.Clone(before)
	slices.Reverse(after)
	if err := verifySame(before, after); err != nil {
		t.Error(err)
	}
	if verifySame(before, after[1:]) == nil {
		t.Error("a lost allocation passed")
	}
	move(&after[0], nodes[0], rig.MinPort)
	if verifySame(before, after) == nil {
		t.Error("a moved allocation passed")
	}
}
