//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// run takes one system through one scenario on a new server, filling in m.
func run(ctx context.Context, o options, sys rig.System, sc scenario, m metrics) error {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	cluster := rig.Options{Dir: o.dir, Keep: o.keep}
	if o.profile != "" {
		cluster.Config = "enable_debug = true"
	}
	nodes, jobs := rig.Nodes(sc.nodes, nodeSeed), sc.makeJobs()
	specs := make([]rig.Job, len(jobs))
	for i, j := range jobs {
		specs[i] = j.spec()
	}
	return rig.Run(ctx, sys, cluster, func(ctx context.Context, c *rig.Cluster) error {
		if err := addNodes(ctx, c, nodes, m); err != nil {
			return fmt.Errorf("setting up: %w", err)
		}
		if err := measurePlacing(ctx, o, c, sc, specs, m); err != nil {
			return fmt.Errorf("placing: %w", err)
		}
		start := time.Now()
		allocs, err := listAllocs(ctx, c.API)
		if err != nil {
			return fmt.Errorf("listing allocations: %w", err)
		}
		m["list_s"] = time.Since(start).Seconds()
		if err := errors.Join(verify(nodes, jobs, allocs, m), verifySample(ctx, c.API, allocs)); err != nil {
			return fmt.Errorf("verification: %w", err)
		}
		if sc.skipCrash {
			return nil
		}
		if err := crash(ctx, c, specs, allocs, m); err != nil {
			return fmt.Errorf("after the crash: %w", err)
		}
		return nil
	})
}

func addNodes(ctx context.Context, c *rig.Cluster, nodes []rig.Node, m metrics) error {
	start := time.Now()
	if err := c.AddPassive(ctx, nodes); err != nil {
		return err
	}
	m["register_nodes_s"] = time.Since(start).Seconds()
	return c.CheckNodes(ctx, len(nodes))
}

// measurePlacing places the jobs, and records what that cost the server.
func measurePlacing(ctx context.Context, o options, c *rig.Cluster, sc scenario, jobs []rig.Job, m metrics) (err error) {
	if o.profile != "" {
		stop := profile(ctx, c.API, filepath.Join(o.profile, c.System.Name+"-"+sc.name))
		defer stop()
	}
	before := rig.ReadUsage(c.Servers[0].PID)
	if sc.sequential {
		err = placeInTurn(ctx, c.API, jobs, m)
	} else {
		err = placeAtOnce(ctx, c.API, jobs, o.conns, m)
	}
	if err != nil {
		return err
	}
	after, count := rig.ReadUsage(c.Servers[0].PID), float64(sc.allocs)
	m["load_average"] = rig.LoadAverage()
	m["placements_per_s"] = count / m["wall_s"]
	m["cpu_s"] = after.CPU - before.CPU
	m["peak_rss_mib"] = after.PeakRSS / rig.MiB
	m["written_mib"] = (after.Written - before.Written) / rig.MiB
	m["data_dir_mib"] = diskUsage(c.DataDir(0)) / rig.MiB
	if !sc.sequential { // too few allocations there to stand out from the noise
		m["rss_bytes_per_alloc"] = (after.AnonRSS - before.AnonRSS) / count
	}
	return nil
}

// placeAtOnce times from the first submission until the last allocation is visible.
func placeAtOnce(ctx context.Context, api rig.API, jobs []rig.Job, conns int, m metrics) error {
	bodies, err := rig.Encode(jobs)
	if err != nil {
		return err
	}
	start := time.Now()
	if err := api.Register(ctx, bodies, conns); err != nil {
		return err
	}
	m["submit_s"] = time.Since(start).Seconds()
	done, err := api.Await(ctx, rig.Placed, jobs...)
	m["wall_s"] = done.Sub(start).Seconds()
	return err
}

func placeInTurn(ctx context.Context, api rig.API, jobs []rig.Job, m metrics) error {
	var ms []float64
	start := time.Now()
	for _, j := range jobs {
		wait, err := api.Submit(ctx, rig.Placed, j)
		if err != nil {
			return err
		}
		ms = append(ms, wait.Seconds()*1000)
	}
	m["wall_s"] = time.Since(start).Seconds()
	m["latency_p50_ms"], m["latency_p99_ms"] = rig.Median(ms), rig.Quantile(ms, 0.99)
	return nil
}

// crash kills the server, times the return of the allocations, and checks that none was lost or changed.
func crash(ctx context.Context, c *rig.Cluster, jobs []rig.Job, allocs []alloc, m metrics) error {
	took, err := c.Crash(ctx, jobs)
	if err != nil {
		return err
	}
	m["restart_s"], m["restart_cpu_s"] = took.Seconds(), c.CPU().Seconds()
	recovered, err := listAllocs(ctx, c.API)
	if err != nil {
		return err
	}
	return verifySame(allocs, recovered)
}

// diskUsage counts the blocks in use under dir, so that holes in files are free.
func diskUsage(dir string) (bytes float64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil { // the server may remove a file meanwhile
			bytes += float64(info.Sys().(*syscall.Stat_t).Blocks) * 512
		}
		return nil
	})
	return bytes
}
