//go:build linux

// Command peer gives Berth and Nomad the same placement workload, checks
// what each did with it, and prints the two side by side. Run it with `make bench-peer`.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

type options struct {
	berth, nomad, scenario, jobType string
	dir, profile, writeNodes        string
	nodes, allocs, runs, conns      int
	quick, json, keep               bool
	timeout                         time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.berth, "berth", "", "`path` of the berth binary")
	flag.StringVar(&o.nomad, "nomad", "", "`path` of the nomad binary")
	flag.StringVar(&o.scenario, "scenario", "all", "bulk, small-jobs, spread, latency or all")
	flag.StringVar(&o.jobType, "job-type", "", "service or batch (default: the scenario's)")
	flag.IntVar(&o.nodes, "nodes", 0, "number of nodes (default: the scenario's)")
	flag.IntVar(&o.allocs, "allocs", 0, "number of allocations (default: the scenario's)")
	flag.IntVar(&o.runs, "runs", 3, "runs of each scenario; the table shows medians and ranges")
	flag.IntVar(&o.conns, "conns", rig.Connections, "concurrent connections that submit jobs")
	flag.BoolVar(&o.quick, "quick", false, "about a tenth of the size, and a crash test only after bulk")
	flag.BoolVar(&o.json, "json", false, "print every run as JSON instead of the table")
	flag.BoolVar(&o.keep, "keep", false, "keep data directories and server logs")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "`directory` for server data, on a real disk")
	flag.StringVar(&o.profile, "profile", "", "save the servers' pprof profiles in this `directory`")
	flag.StringVar(&o.writeNodes, "write-nodes", "", "only write the nodes to this JSON Lines `file`")
	flag.DurationVar(&o.timeout, "timeout", 20*time.Minute, "limit for one run on one system")
	rig.Main(func(ctx context.Context) error { return bench(ctx, o) })
}

func bench(ctx context.Context, o options) error {
	if o.nodes < 0 || o.allocs < 0 || o.runs < 1 || o.conns < 1 {
		return errors.New("-nodes, -allocs, -runs and -conns must be positive")
	}
	selected, err := selectScenarios(o)
	if err != nil {
		return err
	}
	if o.writeNodes != "" {
		return rig.WriteNodes(o.writeNodes, rig.Nodes(selected[0].nodes, nodeSeed))
	}
	systems, err := rig.Systems(rig.System{Name: "berth", Program: o.berth}, rig.System{Name: rig.Nomad, Program: o.nomad})
	if err != nil {
		return err
	}
	if err := rig.Isolate(ctx); err != nil {
		return err
	}

	var results []result
	failed := 0
	for _, sc := range selected {
		for range o.runs {
			for _, sys := range systems {
				log.Printf("%s on %s: %d nodes, %d allocations", sc.name, sys.Name, sc.nodes, sc.allocs)
				r := result{Scenario: sc.name, System: sys.Name, JobType: sc.jobType,
					Nodes: sc.nodes, Allocs: sc.allocs, Metrics: metrics{}}
				if err := run(ctx, o, sys, sc, r.Metrics); err != nil {
					log.Printf("FAILED: %v", err)
					r.Error = err.Error()
					failed++
				}
				if ctx.Err() != nil {
					return errors.New("interrupted")
				}
				results = append(results, r)
			}
			slices.Reverse(systems) // neither system always goes first
		}
	}
	if o.json {
		enc := json.NewEncoder(os.Stdout)
		enc.SetIndent("", "  ")
		if err := enc.Encode(results); err != nil {
			return err
		}
	} else {
		printTable(os.Stdout, selected, results)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d runs failed", failed, len(results))
	}
	return nil
}
