//go:build linux

package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

type scenario struct {
	name, jobType         string
	nodes, allocs, perJob int
	constrained           bool // jobs rule out some nodes
	spread                bool // jobs have a spread, an affinity and two ports
	sequential            bool // each job waits for the one before it
	skipCrash             bool
}

var scenarios = []scenario{
	{name: "bulk", jobType: "batch", nodes: 5000, allocs: 100_000, perJob: 1000, constrained: true},
	{name: "small-jobs", jobType: "service", nodes: 5000, allocs: 10_000, perJob: 2},
	{name: "spread", jobType: "service", nodes: 2000, allocs: 10_000, perJob: 100, spread: true},
	{name: "latency", jobType: "service", nodes: 5000, allocs: 200, perJob: 1, sequential: true},
}

func selectScenarios(o options) (selected []scenario, err error) {
	if o.jobType != "" && o.jobType != "service" && o.jobType != "batch" {
		return nil, fmt.Errorf("unknown job type %q", o.jobType)
	}
	for _, sc := range scenarios {
		if o.scenario != "all" && o.scenario != sc.name {
			continue
		}
		if o.quick {
			sc.nodes, sc.allocs = sc.nodes/10, min(max(sc.allocs/10, 50), 5000)
			sc.skipCrash = sc.name != "bulk"
		}
		sc.nodes, sc.allocs = cmp.Or(o.nodes, sc.nodes), cmp.Or(o.allocs, sc.allocs)
		sc.jobType = cmp.Or(o.jobType, sc.jobType)
		selected = append(selected, sc)
	}
	if selected == nil {
		return nil, fmt.Errorf("unknown scenario %q", o.scenario)
	}
	return selected, nil
}

const (
	nodeSeed       = 1
	diskMB         = 300
	preferredClass = "large"
)

type job struct {
	id, kind             string
	count, cpu, memoryMB int
	constraints          []constraint
	spread               bool
}

// constraint pairs what is sent to the server with what it must mean.
type constraint struct {
	LTarget, Operand, RTarget string
	holds                     func(*rig.Node) bool
}

func (sc scenario) makeJobs() (jobs []job) {
	for i, left := 0, sc.allocs; left > 0; i, left = i+1, left-sc.perJob {
		j := job{
			id: fmt.Sprintf("%s-%05d", sc.name, i), kind: sc.jobType, count: min(left, sc.perJob),
			cpu: 250 + 250*(i%3), memoryMB: 256 << (i % 4), spread: sc.spread,
		}
		if sc.constrained {
			j.constraints = []constraint{
				{"${attr.kernel.name}", "=", "linux",
					func(n *rig.Node) bool { return n.Attributes["kernel.name"] == "linux" }},
				{"${meta.rack}", "!=", rig.Rack(i),
					func(n *rig.Node) bool { return n.Meta["rack"] != rig.Rack(i) }},
			}
			switch i % 5 {
			case 1, 2:
				j.constraints = append(j.constraints, constraint{"${attr.kernel.version}", "version", ">= 5.0",
					func(n *rig.Node) bool { return !strings.HasPrefix(n.Attributes["kernel.version"], "4.") }})
			case 3:
				j.constraints = append(j.constraints, constraint{"${meta.zone}", "regexp", "^zone-[ab]$",
					func(n *rig.Node) bool { return n.Meta["zone"] != "zone-c" }})
			}
		}
		jobs = append(jobs, j)
	}
	return jobs
}

// spec returns what is sent to the server.
func (j job) spec() rig.Job {
	group := rig.Object{"EphemeralDisk": rig.Object{"SizeMB": diskMB}}
	if j.spread {
		group["Spreads"] = []rig.Object{{"Attribute": "${meta.zone}", "Weight": 100}}
		group["Affinities"] = []rig.Object{{"LTarget": "${node.class}", "Operand": "=", "RTarget": preferredClass, "Weight": 50}}
		group["Networks"] = []rig.Object{{"Mode": "host", "DynamicPorts": []rig.Object{{"Label": "http"}, {"Label": "admin"}}}}
	}
	return rig.Job{
		ID: j.id, Type: j.kind, Count: j.count, CPU: j.cpu, MemoryMB: j.memoryMB,
		Top: rig.Object{"Constraints": j.constraints}, Group: group,
	}
}
