package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/server/planner"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Plans measures what the scheduler commits while this server leads.
type Plans struct {
	latency, commit  prometheus.Histogram
	placed, rejected prometheus.Counter
}

// NewPlans returns measures at zero.
func NewPlans() *Plans {
	seconds := func(name, help string) prometheus.Histogram {
		buckets := prometheus.ExponentialBuckets(0.001, 2, 17)
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &Plans{
		latency:  seconds("berth_scheduler_placement_seconds", "Time from an evaluation falling due until its last plan is committed."),
		commit:   seconds("berth_raft_commit_seconds", "Time to replicate and apply a batch of plans."),
		placed:   counter("berth_scheduler_placements_total", "Allocations placed."),
		rejected: counter("berth_scheduler_plans_rejected_total", "Plans that were outdated at their commit."),
	}
}

// Collectors returns the measures, for a registry.
func (p *Plans) Collectors() []prometheus.Collector {
	return []prometheus.Collector{p.latency, p.commit, p.placed, p.rejected}
}

// Measure returns propose with its batches of plans measured.
func (p *Plans) Measure(propose planner.Propose) planner.Propose {
	return func(ctx context.Context, command state.Command) func() (*state.Result, error) {
		began, wait := time.Now(), propose(ctx, command)
		return func() (*state.Result, error) {
			result, err := wait()
			if batch, ok := command.(*state.CommitPlans); ok && err == nil {
				p.commit.Observe(time.Since(began).Seconds())
				p.record(batch, result)
			}
			return result, err
		}
	}
}

func (p *Plans) record(batch *state.CommitPlans, result *state.Result) {
	p.rejected.Add(float64(len(result.Rejected)))
	for i := range batch.Plans {
		if _, rejected := result.Rejected[i]; rejected {
			continue
		}
		for _, group := range batch.Plans[i].Groups {
			p.placed.Add(float64(len(group.Placements)))
		}
		for _, eval := range batch.Plans[i].Evals {
			// A wait for room says nothing of the scheduler's speed.
			if eval.Status == structs.EvalStatusComplete && eval.TriggeredBy != structs.EvalTriggerQueuedAllocs {
				p.latency.Observe(max(time.Since(dueAt(eval)), 0).Seconds())
			}
		}
	}
}
