//go:build linux

package main

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

type metrics map[string]float64

// result is one run of one scenario on one system.
type result struct {
	Scenario string  `json:"scenario"`
	System   string  `json:"system"`
	JobType  string  `json:"job_type"`
	Nodes    int     `json:"nodes"`
	Allocs   int     `json:"allocs"`
	Metrics  metrics `json:"metrics"`
	Error    string  `json:"error,omitempty"`
}

var tableRows = []string{
	"placements_per_s", "latency_p50_ms", "latency_p99_ms", "wall_s", "submit_s", "cpu_s",
	"peak_rss_mib", "rss_bytes_per_alloc", "data_dir_mib", "written_mib",
	"restart_s", "restart_cpu_s", "register_nodes_s", "list_s",
	"nodes_used", "used_nodes_cpu_pct", "spread_skew", "affinity_met_pct", "load_average",
}

// figures returns a system's value of a figure in each run of a scenario. One failed run voids them all.
func figures(results []result, scenario, system, key string) (values []float64, failed bool) {
	for _, r := range results {
		if r.Scenario != scenario || r.System != system {
			continue
		}
		if r.Error != "" {
			return nil, true
		}
		if value, ok := r.Metrics[key]; ok {
			values = append(values, value)
		}
	}
	return values, false
}

// printTable shows medians with their ranges. Each ratio is of two runs that followed one another.
func printTable(out io.Writer, scenarios []scenario, results []result) {
	cell := func(values []float64, failed bool) string {
		if failed {
			return "FAILED"
		}
		return rig.Range(values)
	}
	for _, sc := range scenarios {
		fmt.Fprintf(out, "\n%s: %d nodes, %d allocations, %s jobs of %d\n", sc.name, sc.nodes, sc.allocs, sc.jobType, sc.perJob)
		w := tabwriter.NewWriter(out, 10, 0, 2, ' ', 0)
		fmt.Fprintln(w, "\tBerth\tNomad\tBerth/Nomad")
		for i, key := range tableRows {
			berth, berthFailed := figures(results, sc.name, "berth", key)
			nomad, nomadFailed := figures(results, sc.name, rig.Nomad, key)
			if i == 0 || berth != nil || nomad != nil {
				fmt.Fprintf(w, "  %s\t%s\t%s\t%s\n", key, cell(berth, berthFailed), cell(nomad, nomadFailed), rig.Range(rig.Ratios(berth, nomad)))
			}
		}
		w.Flush()
	}
}
