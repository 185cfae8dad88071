//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// row is one experiment, on a cluster of its own.
type row struct {
	name    string
	servers int
	active  bool // its nodes send heartbeats
	eddsa   bool // today's build signs with EdDSA; the release has only RS256
	figures []figure
	run     experiment
}

// experiment returns a value for each of its row's figures.
type experiment func(context.Context, *trial) ([]float64, error)

type figure struct {
	name         string
	moreIsBetter bool
}

const (
	plainRow    = "whole-way/plain"
	templateRow = "whole-way/templates"

	eddsaConfig = `server { signing_algorithm = "EdDSA" }`
)

var (
	rate   = figure{"healthy/s", true}
	starts = []figure{rate, {name: "CPU ms each"}}
	waits  = []figure{{name: "ms, p99"}, {name: "ms, median"}}

	withTemplate = rig.Object{"Templates": []rig.Object{{
		"DestPath": "local/value", "EmbeddedTmpl": `{{with nomadVar "nomad/jobs"}}{{.value}}{{end}}`,
	}}}
	withIdentity = rig.Object{"Identity": rig.Object{"Env": true}}
)

var rows = []row{
	{name: plainRow, servers: 3, active: true, figures: starts, run: wholeWay(50_000, nil)},
	{name: templateRow, servers: 3, active: true, figures: starts, run: wholeWay(50_000, withTemplate)},
	{name: "whole-way/identity-rs256", servers: 3, active: true, figures: starts, run: wholeWay(20_000, withIdentity)},
	{name: "whole-way/identity-eddsa", servers: 3, active: true, eddsa: true, figures: starts, run: wholeWay(20_000, withIdentity)},
	{name: "two-million", figures: []figure{{name: "s to place"}, {name: "GiB at most"}, {name: "s to restart"}}, run: twoMillion},
	{name: "one-large-job", active: true, figures: []figure{{name: "CPU s to run"}, {name: "CPU s to stop"}}, run: oneLargeJob},
	{name: "rest", servers: 3, active: true, figures: []figure{{name: "% of a core"}}, run: rest},
	{name: "behind/nothing", figures: waits, run: behind(nothing)},
	{name: "behind/bulk", figures: waits, run: behind(bulk)},
	{name: "behind/dry-run", figures: waits, run: behind(dryRun)},
	{name: "behind/waiting-jobs", figures: waits, run: behind(waitingJobs)},
	{name: "behind/huge-count", figures: waits, run: behind(hugeCount)},
	{name: "behind/huge-job", figures: waits, run: behind(hugeJob)},
}

// trial is one run of an experiment on one build.
type trial struct {
	*rig.Cluster
	scale      float64
	wantsEdDSA bool
}

func (t *trial) scaled(size int) int { return max(1, int(float64(size)*t.scale)) }

const (
	clusterNodes = 5000
	patience     = time.Minute // for the servers to become idle
)

// jobsOf splits allocations into jobs of 1,000, with the default deployment. 400 of them fit on a simulated node.
func jobsOf(prefix string, allocs int, task rig.Object) (jobs []rig.Job) {
	const each = 1000
	for left := allocs; left > 0; left -= each {
		jobs = append(jobs, rig.Job{ID: fmt.Sprint(prefix, "-", len(jobs)), Count: min(left, each), Deploys: true, Task: task})
	}
	return jobs
}

// addActive returns once the nodes have joined, and the servers have nothing more to do about it.
func (t *trial) addActive(ctx context.Context) error {
	err := t.AddActive(ctx, t.scaled(clusterNodes))
	t.Settle(ctx, 2*time.Second) // heartbeats may keep them from being idle
	return err
}

// deploy returns once every allocation runs, and its deployment counts it as healthy.
func (t *trial) deploy(ctx context.Context, jobs ...rig.Job) error {
	if _, err := t.Submit(ctx, rig.Running, jobs...); err != nil {
		return err
	}
	for _, job := range jobs {
		isHealthy := func(d rig.Deployment) bool { return d.TaskGroups["app"].HealthyAllocs >= job.Count }
		if _, err := rig.Watch(ctx, t.API, "job/"+job.ID+"/deployment", isHealthy); err != nil {
			return err
		}
	}
	return nil
}

// checkNoneLost fails if a node was ever marked down, since a server that drops heartbeats has less to do.
func (t *trial) checkNoneLost(ctx context.Context) error {
	nodes, err := rig.List[struct {
		Name                     string
		CreateIndex, ModifyIndex uint64
	}](ctx, t.API, "nodes")
	for _, node := range nodes {
		if node.ModifyIndex != node.CreateIndex {
			return fmt.Errorf("%s was marked down", node.Name)
		}
	}
	return err
}

// wholeWay counts from the first request until all is running and healthy.
func wholeWay(allocs int, task rig.Object) experiment {
	return func(ctx context.Context, t *trial) ([]float64, error) {
		keys, err := t.KeyTypes(ctx)
		if err != nil {
			return nil, err
		}
		if t.wantsEdDSA && !slices.Contains(keys, "OKP") {
			return nil, fmt.Errorf("the servers publish no key for EdDSA, only %q", keys)
		}
		if _, err := t.Call(ctx, http.MethodPut, "var/nomad/jobs", rig.Object{"Items": rig.Object{"value": "1"}}, nil); err != nil {
			return nil, err
		}
		if err := t.addActive(ctx); err != nil {
			return nil, err
		}
		start, before := time.Now(), t.CPU()
		if err := t.deploy(ctx, jobsOf("job", t.scaled(allocs), task)...); err != nil {
			return nil, err
		}
		perSecond := float64(t.scaled(allocs)) / time.Since(start).Seconds()
		msEach := 1000 * (t.CPU() - before).Seconds() / float64(t.scaled(allocs))
		return []float64{perSecond, msEach}, t.checkNoneLost(ctx)
	}
}

// twoMillion's memory includes saving a snapshot. The restart is after SIGKILL.
func twoMillion(ctx context.Context, t *trial) ([]float64, error) {
	if err := t.AddPlainPassive(ctx, t.scaled(6100)); err != nil {
		return nil, err
	}
	jobs := jobsOf("job", t.scaled(2_000_000), nil)
	placing, err := t.Submit(ctx, rig.Placed, jobs...)
	if err != nil {
		return nil, err
	}
	if _, err := t.Get(ctx, "operator/snapshot", nil); err != nil {
		return nil, err
	}
	peak := rig.ReadUsage(t.Servers[0].PID).PeakRSS
	restart, err := t.Crash(ctx, jobs)
	return []float64{placing.Seconds(), peak / (1024 * rig.MiB), restart.Seconds()}, err
}

func oneLargeJob(ctx context.Context, t *trial) ([]float64, error) {
	if err := t.addActive(ctx); err != nil {
		return nil, err
	}
	job := rig.Job{ID: "large", Count: t.scaled(100_000), Deploys: true}
	before := t.CPU()
	if err := t.deploy(ctx, job); err != nil {
		return nil, err
	}
	t.Settle(ctx, 2*time.Second)
	running := t.CPU()
	if _, err := t.Call(ctx, http.MethodDelete, "job/"+job.ID, nil, nil); err != nil {
		return nil, err
	}
	if _, err := t.Await(ctx, rig.Complete, job); err != nil {
		return nil, err
	}
	t.Settle(ctx, 2*time.Second)
	return []float64{(running - before).Seconds(), (t.CPU() - running).Seconds()}, t.checkNoneLost(ctx)
}

// rest measures all servers together, while the nodes have work that does not change.
func rest(ctx context.Context, t *trial) ([]float64, error) {
	if err := t.addActive(ctx); err != nil {
		return nil, err
	}
	if err := t.deploy(ctx, jobsOf("job", t.scaled(50_000), nil)...); err != nil {
		return nil, err
	}
	t.Settle(ctx, 5*time.Second)
	start, before := time.Now(), t.CPU()
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(min(30, max(5, t.scaled(30)))) * time.Second):
	}
	share := (t.CPU() - before).Seconds() / time.Since(start).Seconds()
	return []float64{100 * share}, t.checkNoneLost(ctx)
}
