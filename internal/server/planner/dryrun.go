package planner

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// smallTrial is the most groups, replicas and allocations, together, for which trying a job costs less than copying the view.
const smallTrial = 64

// DryRun is a plan that is not committed.
type DryRun struct {
	Index   uint64
	Current *structs.Job // nil if the job is not stored
	Job     *structs.Job // nil if it is neither stored nor proposed
	Groups  map[string]*scheduler.Outcome
}

// Trial returns a dry run. It may be called once, on any goroutine, whatever the planner does meanwhile.
type Trial func(context.Context) (*DryRun, error)

// Try prepares to schedule a proposed version of a job or, if that is nil, the stored one. Its cost does not follow the job's size.
// It returns nil while the job has a plan in flight, which it would count twice, and after a slice of work on its summary.
func (p *Planner) Try(key state.JobKey, proposed *structs.Job, survey *scheduler.Survey, now time.Time) Trial {
	if p.queue.inFlight(key) {
		return nil
	}
	dryRun := &DryRun{Index: p.snapshot.Index()}
	if record := p.snapshot.Job(key); record != nil {
		dryRun.Current, dryRun.Job = record.Job(), record.Job()
	}
	if proposed != nil {
		dryRun.Job = state.NextVersion(proposed, dryRun.Current, dryRun.Index+1)
	}
	request := scheduler.Request{Job: dryRun.Job, Now: now, Survey: survey}
	if groups, whole := p.tryAtOnce(key, request); whole {
		dryRun.Groups = groups
		return func(context.Context) (*DryRun, error) { return dryRun, nil }
	}
	if proposed == nil {
		excerpt, done := p.excerpt(key, now)
		if !done {
			return nil
		}
		request.Summary = excerpt
	}
	fork := p.fork()
	return func(ctx context.Context) (*DryRun, error) {
		request.DryRun = func() bool {
			runtime.Gosched() // or real work would wait out its time slice for a core
			return ctx.Err() == nil
		}
		dryRun.Groups = fork.schedule(key, request).Groups
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return dryRun, nil
	}
}

// excerpt does a slice of the work on a stored job's summary, which spares later dry runs the reading of its allocations.
func (p *Planner) excerpt(key state.JobKey, now time.Time) (excerpt *scheduler.Summary, done bool) {
	record := p.snapshot.Job(key)
	if record == nil || record.Runnable() == nil {
		return nil, true
	}
	current := p.summaries.of(key, record.Job())
	if current.load(p.snapshot, key, p.summaries.effort) == p.summaries.effort {
		request := scheduler.Request{Job: record.Job(), Summary: current.Summary, Effort: p.summaries.effort, Now: now}
		excerpt, done = scheduler.Excerpt(p.cluster, p.complete(key, request))
	} else if current.loaded && current.Len() < p.summaries.keepFrom {
		done = true
	}
	p.summaries.settle(key, current, done && current.deploymentID == "")
	return excerpt, done
}

// tryAtOnce answers for a small job, unless there is room to count. A group that waits has none.
func (p *Planner) tryAtOnce(key state.JobKey, request scheduler.Request) (groups map[string]*scheduler.Outcome, whole bool) {
	if !p.isSmall(key, request.Job) {
		return nil, false
	}
	request.DryRun = func() bool { return true }
	countsRoom := request.Survey != nil && request.Survey.Room
	if countsRoom {
		request.Survey = &scheduler.Survey{NodeID: request.Survey.NodeID}
	}
	groups = p.schedule(key, request).Groups
	for _, outcome := range groups {
		if countsRoom && outcome.Queued == 0 {
			return nil, false
		}
	}
	return groups, true
}

func (p *Planner) isSmall(key state.JobKey, job *structs.Job) bool {
	size := 0
	if job != nil {
		preemption, _ := p.snapshot.Preemption()
		everywhere := job.Type == structs.JobTypeSystem || job.Type == structs.JobTypeSysBatch
		if everywhere || preemption.Allows(job.Type) {
			return false
		}
		for _, group := range job.TaskGroups {
			size += 1 + *group.Count
			if group.Update != nil && group.Update.Canary != nil {
				size += *group.Update.Canary
			}
		}
	}
	for range p.snapshot.JobAllocs(key) {
		size++
		if size > smallTrial {
			break
		}
	}
	return size <= smallTrial
}

// fork returns a planner that can only schedule, and shares nothing with p that either changes.
func (p *Planner) fork() *Planner {
	var seed [32]byte
	_, _ = p.random.Read(seed[:]) // cannot fail
	return &Planner{random: rand.NewChaCha8(seed), snapshot: p.snapshot, cluster: p.cluster.Fork(), pending: slices.Clone(p.pending)}
}
