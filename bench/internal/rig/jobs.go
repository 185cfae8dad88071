//go:build linux

package rig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Connections is how many requests are under way at once when many are sent.
const Connections = 8

// Job describes a job whose tasks sleep. By default it is a service of one small group, without deployments.
type Job struct {
	ID, Type      string
	Groups        int // the first is named app, as is every task
	Count         int // of each group
	CPU, MemoryMB int
	Priority      int
	Version       string // another value replaces the tasks
	Deploys       bool   // keeps the default update block

	// These are further fields of the job, of each group and of each task.
	Top, Group, Task Object
}

// Allocs returns how many allocations the job wants.
func (j Job) Allocs() int { return max(j.Groups, 1) * j.Count }

// Request returns the body that registers or plans the job.
func (j Job) Request() Object {
	kind := cmp.Or(j.Type, "service")
	task := Object{
		"Name": "app", "Driver": "raw_exec",
		"Config":    Object{"command": "/bin/sleep", "args": []string{"3600"}},
		"Resources": Object{"CPU": cmp.Or(j.CPU, 50), "MemoryMB": cmp.Or(j.MemoryMB, 64)},
	}
	if j.Version != "" {
		task["Env"] = Object{"VERSION": j.Version}
	}
	maps.Copy(task, j.Task)
	groups := make([]Object, max(j.Groups, 1))
	for i := range groups {
		groups[i] = Object{"Name": fmt.Sprint("app-", i), "Count": j.Count, "Tasks": []Object{task}}
		if kind == "service" && !j.Deploys {
			groups[i]["Update"] = Object{"MaxParallel": 0}
		}
		maps.Copy(groups[i], j.Group)
	}
	groups[0]["Name"] = "app"
	job := Object{
		"ID": j.ID, "Name": j.ID, "Type": kind, "Priority": cmp.Or(j.Priority, 50),
		"Datacenters": Datacenters, "TaskGroups": groups,
	}
	maps.Copy(job, j.Top)
	return Object{"Job": job}
}

// Encode returns the jobs' requests as JSON, so that a clock need not count making them.
func Encode(jobs []Job) (bodies [][]byte, err error) {
	bodies = make([][]byte, len(jobs))
	for i, job := range jobs {
		bodies[i], err = json.Marshal(job.Request())
		if err != nil {
			return nil, err
		}
	}
	return bodies, nil
}

// Register sends encoded jobs over a number of connections.
func (a API) Register(ctx context.Context, bodies [][]byte, connections int) error {
	return Each(ctx, len(bodies), connections, func(ctx context.Context, i int) error {
		_, err := a.Call(ctx, http.MethodPut, "jobs", bodies[i], nil)
		return err
	})
}

// Counts are the allocations of a group or a job, by their status.
type Counts struct{ Queued, Starting, Running, Complete, Failed int }

// Summary is a job's summary.
type Summary struct{ Summary map[string]Counts }

// Total adds up the groups.
func (s Summary) Total() (sum Counts) {
	for _, c := range s.Summary {
		sum = Counts{sum.Queued + c.Queued, sum.Starting + c.Starting, sum.Running + c.Running, sum.Complete + c.Complete, sum.Failed + c.Failed}
	}
	return sum
}

// Stage picks the allocations that have got far enough.
type Stage func(Counts) int

// The stages that a benchmark can wait for.
var (
	Queued   Stage = func(c Counts) int { return c.Queued }
	Placed   Stage = func(c Counts) int { return c.Starting + c.Running }
	Running  Stage = func(c Counts) int { return c.Running }
	Complete Stage = func(c Counts) int { return c.Complete }
)

// Await returns the time at which the summaries showed every allocation of the jobs at a stage. It makes no
// request for each of many jobs: it waits for the last unfinished one, then asks the list which are left.
func (a API) Await(ctx context.Context, stage Stage, jobs ...Job) (done time.Time, err error) {
	for left := slices.Clone(jobs); len(left) > 0; {
		last := left[len(left)-1]
		done, err = Watch(ctx, a, "job/"+last.ID+"/summary", func(s Summary) bool { return stage(s.Total()) >= last.Allocs() })
		if err != nil {
			return done, err
		}
		left = left[:len(left)-1]
		if len(left) <= 16 {
			continue
		}
		var listed []struct {
			ID         string
			JobSummary Summary
		}
		r, err := a.Get(ctx, "jobs", &listed)
		if err != nil {
			return done, err
		}
		reached := make(map[string]int, len(listed))
		for _, job := range listed {
			reached[job.ID] = stage(job.JobSummary.Total())
		}
		left = slices.DeleteFunc(left, func(job Job) bool { return reached[job.ID] >= job.Allocs() })
		done = r.Arrived
	}
	return done, nil
}

// Submit registers jobs, and returns the time from the first request until all their allocations reached a stage.
func (a API) Submit(ctx context.Context, stage Stage, jobs ...Job) (time.Duration, error) {
	bodies, err := Encode(jobs)
	if err != nil {
		return 0, err
	}
	start := time.Now()
	if err := a.Register(ctx, bodies, min(len(jobs), Connections)); err != nil {
		return 0, err
	}
	done, err := a.Await(ctx, stage, jobs...)
	return done.Sub(start), err
}

// Deployment is the state of a rollout.
type Deployment struct {
	ID, Status string
	JobVersion int
	TaskGroups map[string]struct{ PlacedAllocs, HealthyAllocs int }
}

// Behind runs heavy, and returns the seconds that each small job sent meanwhile took to be placed.
// They are sent at a steady rate, so that a stall counts for as long as it lasts. Their IDs start with prefix.
func (a API) Behind(ctx context.Context, prefix string, heavy func(context.Context) error) (waits []float64, err error) {
	const period, most = 20 * time.Millisecond, 500
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(most)
	ended := make(chan struct{})
	group.Go(func() error {
		defer close(ended)
		return heavy(ctx)
	})
	var mu sync.Mutex
	next := time.After(period / 10)
	for i, isLast := 0, false; !isLast; i++ {
		select {
		case <-next:
		case <-ended:
			isLast = true // what heavy has set off may still be under way
		}
		next = time.After(period)
		group.Go(func() error {
			job := Job{ID: fmt.Sprint(prefix, i), Count: 1, CPU: 1, MemoryMB: 10}
			wait, err := a.Submit(ctx, Placed, job)
			mu.Lock()
			defer mu.Unlock()
			waits = append(waits, wait.Seconds())
			return err
		})
	}
	err = group.Wait()
	return waits, err
}

// AllowPreemption lets service jobs evict others.
func (a API) AllowPreemption(ctx context.Context) error {
	config := Object{"PreemptionConfig": Object{"ServiceSchedulerEnabled": true}}
	_, err := a.Call(ctx, http.MethodPut, "operator/scheduler/configuration", config, nil)
	return err
}
