//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// load prepares a cluster, and returns some heavy work that can be repeated.
type load func(context.Context, *trial) (work, error)

type work func(ctx context.Context, round int) error

// behind repeats heavy work, until enough small jobs have been sent during it for a 99th percentile.
func behind(prepare load) experiment {
	return func(ctx context.Context, t *trial) ([]float64, error) {
		const enough = 100
		heavy, err := prepare(ctx, t)
		if err != nil {
			return nil, err
		}
		var waits []float64
		for round := 0; len(waits) < min(enough, t.scaled(2*enough)); round++ {
			t.Settle(ctx, patience)
			more, err := t.Behind(ctx, fmt.Sprintf("small-%d-", round), func(ctx context.Context) error { return heavy(ctx, round) })
			if err != nil {
				return nil, err
			}
			waits = append(waits, more...)
		}
		return []float64{1000 * rig.Quantile(waits, 0.99), 1000 * rig.Median(waits)}, nil
	}
}

func nothing(ctx context.Context, t *trial) (work, error) {
	return func(context.Context, int) error {
		time.Sleep(time.Second)
		return nil
	}, t.AddPlainPassive(ctx, t.scaled(clusterNodes))
}

// bulk places 100,000 allocations in each round. There is room for twenty.
func bulk(ctx context.Context, t *trial) (work, error) {
	return func(ctx context.Context, round int) error {
		jobs := jobsOf(fmt.Sprint("bulk-", round), t.scaled(100_000), nil)
		_, err := t.Submit(ctx, rig.Placed, jobs...)
		return err
	}, t.AddPlainPassive(ctx, t.scaled(clusterNodes))
}

func (t *trial) plan(ctx context.Context, job rig.Job) error {
	var plan struct {
		Annotations struct {
			DesiredTGUpdates map[string]struct{ Place int }
		}
	}
	_, err := t.Call(ctx, http.MethodPut, "job/"+job.ID+"/plan", job.Request(), &plan)
	if err == nil && plan.Annotations.DesiredTGUpdates["app"].Place == 0 {
		err = fmt.Errorf("the plan of %s places nothing", job.ID)
	}
	return err
}

// dryRun plans 1,000 preemptors on full nodes, of which each has 50 victims.
func dryRun(ctx context.Context, t *trial) (work, error) {
	const perNode, victimMB = 50, 1000
	nodes := rig.Nodes(t.scaled(100), 1)
	for i := range nodes {
		nodes[i].NodeResources.Memory.MemoryMB = (perNode+1)*victimMB - 1 // the rest is for small jobs
	}
	if err := t.AddPassive(ctx, nodes); err != nil {
		return nil, err
	}
	if err := t.AllowPreemption(ctx); err != nil {
		return nil, err
	}
	_, err := t.Submit(ctx, rig.Placed, rig.Job{ID: "low", Count: perNode * len(nodes), MemoryMB: victimMB, Priority: 10})
	return func(ctx context.Context, _ int) error {
		return t.plan(ctx, rig.Job{ID: "high", Count: 10 * len(nodes), MemoryMB: victimMB, Priority: 90})
	}, err
}

// waitingJobs has a node join that can help none of 1,500 jobs that wait.
func waitingJobs(ctx context.Context, t *trial) (work, error) {
	count := t.scaled(3000)
	if err := t.AddPassive(ctx, rig.Nodes(count, 1)); err != nil {
		return nil, err
	}
	jobs := make([]rig.Job, t.scaled(1500))
	for i := range jobs {
		jobs[i] = rig.Job{ID: fmt.Sprint("waiting-", i), Type: "batch", Count: 1, MemoryMB: 500_000}
	}
	_, err := t.Submit(ctx, rig.Queued, jobs...)
	return func(ctx context.Context, round int) error {
		err := t.AddPassive(ctx, rig.Nodes(count+round+1, 1)[count+round:])
		time.Sleep(200 * time.Millisecond) // the server's work starts with the join
		return err
	}, err
}

// hugeCount plans a job of 1,000,000.
func hugeCount(ctx context.Context, t *trial) (work, error) {
	return func(ctx context.Context, _ int) error {
		return t.plan(ctx, rig.Job{ID: "huge", Count: t.scaled(1_000_000)})
	}, t.AddPlainPassive(ctx, t.scaled(clusterNodes))
}

// hugeJob places one job of 100,000 in each round, and stops it.
func hugeJob(ctx context.Context, t *trial) (work, error) {
	return func(ctx context.Context, round int) error {
		job := rig.Job{ID: fmt.Sprint("huge-", round), Count: t.scaled(100_000)}
		if _, err := t.Submit(ctx, rig.Placed, job); err != nil {
			return err
		}
		var stop struct{ EvalID string }
		_, err := t.Call(ctx, http.MethodDelete, "job/"+job.ID, nil, &stop)
		for eval := (struct{ Status string }{}); err == nil && eval.Status != "complete"; {
			time.Sleep(20 * time.Millisecond)
			_, err = t.Call(ctx, http.MethodGet, "evaluation/"+stop.EvalID, nil, &eval)
		}
		return err
	}, t.AddPlainPassive(ctx, t.scaled(clusterNodes))
}
