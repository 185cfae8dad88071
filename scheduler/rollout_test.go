package scheduler_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// large is a job that runs on a cluster, with its summary kept between passes.
type large struct {
	cluster *scheduler.Cluster
	request scheduler.Request
	allocs  []*structs.Allocation
}

// runLarge places a job with a count of replicas or, if it is a system job, of nodes.
func runLarge(jobType string, count, nodes int, spreads ...*structs.Spread) *large {
	job := jobOf(count, spreads...)
	if jobType == structs.JobTypeSystem {
		job, nodes = jobOf(1), count
	}
	job.Type, job.JobModifyIndex = jobType, 1
	group := job.TaskGroups[0]
	group.Networks, group.Update = nil, &structs.UpdateStrategy{}
	group.Tasks[0].Resources.CPU, group.Tasks[0].Resources.MemoryMB = 1, 10
	job.Canonicalize()
	job = job.Copy() // as its later versions are
	l := &large{cluster: rackedCluster(nodes), request: scheduler.Request{Job: job, Now: time.Unix(1_800_000_000, 0)}}
	plan := scheduler.Schedule(l.cluster, l.request)
	l.cluster.Reserve(plan)
	l.allocs, l.request.Summary, l.request.Limit = plan.Place, scheduler.NewSummary(job), 1000
	l.request.Deployment = &structs.Deployment{JobModifyIndex: 1, Status: structs.DeploymentSuccessful}
	for _, alloc := range l.allocs {
		alloc.ClientStatus, alloc.Rollout = structs.AllocClientRunning, nil
		l.request.Summary.Put(alloc)
	}
	l.pass()
	return l
}

func (l *large) pass() *scheduler.Plan {
	plan := scheduler.Schedule(l.cluster, l.request)
	if plan.Deployment != nil {
		l.request.Deployment = plan.Deployment
	}
	return plan
}

// revise makes a new version of the job.
func (l *large) revise(edit func(*structs.Job)) {
	job := l.request.Job.Copy()
	edit(job)
	job.JobModifyIndex++
	l.request.Job, l.request.NewDeploymentID = job, fmt.Sprint("deployment-", job.JobModifyIndex)
}

func (l *large) edit(alloc *structs.Allocation, edit func(*structs.Allocation)) {
	changed := *alloc
	edit(&changed)
	l.request.Summary.Put(&changed)
}

// stop applies a plan's stops.
func (l *large) stop(plan *scheduler.Plan) {
	for _, stop := range plan.Stop {
		l.edit(stop.Alloc, func(a *structs.Allocation) { a.DesiredStatus, a.StopCause = structs.AllocDesiredStop, stop.Cause })
	}
}

func newTasks(job *structs.Job) { job.TaskGroups[0].Tasks[0].Env = map[string]string{"V": "2"} }

func halve(job *structs.Job) { job.TaskGroups[0].Count = new(*job.TaskGroups[0].Count / 2) }

func TestPassLooksOnlyAtWhatChanged(t *testing.T) {
	failed := func(a *structs.Allocation) { a.ClientStatus = structs.AllocClientFailed }
	for name, test := range map[string]struct {
		jobType        string
		before, change func(*large)
		places, stops  int
	}{
		"a reschedule": {jobType: structs.JobTypeService, places: 1, stops: 1, change: func(l *large) { l.edit(l.allocs[7], failed) }},
		"a step of a rollout": {
			jobType: structs.JobTypeService, places: 1, stops: 1,
			before: func(l *large) { l.revise(newTasks) }, change: func(l *large) { l.request.Summary.Recheck(l.allocs[7]) },
		},
		"a canary": {
			jobType: structs.JobTypeService, places: 1,
			before: func(l *large) {
				l.revise(func(job *structs.Job) { newTasks(job); job.TaskGroups[0].Update.Canary = new(1) })
			},
			change: func(l *large) { l.request.Summary.Recheck(l.allocs[7]) },
		},
		"a step of a drain": {
			jobType: structs.JobTypeService, places: 1, stops: 1,
			before: func(l *large) {
				node := *l.cluster.Node(l.allocs[0].NodeID)
				node.Drain, node.SchedulingEligibility = &structs.Drain{Status: structs.DrainRunning}, structs.NodeIneligible
				l.cluster.SetNode(&node, nil)
			},
			change: func(l *large) { l.request.Summary.Recheck(l.allocs[0]) },
		},
		"a step of a scale-down": {
			jobType: structs.JobTypeService, stops: 10,
			before: func(l *large) { l.revise(halve); l.request.Limit = 10 }, change: func(l *large) { l.stop(l.pass()) },
		},
		"a step of a stop": {
			jobType: structs.JobTypeService, stops: 10,
			before: func(l *large) { l.revise(func(job *structs.Job) { job.Stop = true }); l.request.Limit = 10 },
			change: func(l *large) { l.stop(l.pass()) },
		},
		"a failure among batch work that has ended or waits": {
			jobType: structs.JobTypeBatch, places: 1, stops: 1,
			before: func(l *large) {
				l.request.Followups = func(id string, _ time.Time) bool { return id == "later" }
				for i, alloc := range l.allocs {
					l.edit(alloc, func(a *structs.Allocation) {
						a.ClientStatus, a.EndTime = structs.AllocClientComplete, l.request.Now.UnixNano()
						if i%2 == 0 {
							a.ClientStatus, a.FollowupEvalID = structs.AllocClientFailed, "later"
						}
					})
				}
			},
			change: func(l *large) { l.edit(l.allocs[7], failed) },
		},
		"a node joins a system job": {jobType: structs.JobTypeSystem, places: 1, change: func(l *large) {
			l.cluster.SetNode(rackedNode(-1), nil)
			l.request.Summary.RecheckNode(rackedNode(-1).ID)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			objects := func(count int) float64 {
				l := runLarge(test.jobType, count, 20)
				if test.before != nil {
					test.before(l)
					l.pass()
				}
				l.request.Effort = 40
				return testing.AllocsPerRun(3, func() {
					test.change(l)
					plan := l.pass()
					must.False(t, plan.Unfinished)
					must.Eq(t, [2]int{test.places, test.stops}, [2]int{len(plan.Place), len(plan.Stop)})
					must.Less(t, 2, len(plan.Postpone))
				})
			}
			must.Less(t, 1.2*objects(300), objects(3000))
		})
	}
}

func TestSlicesComeToTheSamePlan(t *testing.T) {
	l := runLarge(structs.JobTypeService, 3000, 20, &structs.Spread{Attribute: "${meta.rack}"})
	l.revise(halve)
	whole := l.request
	whole.Summary, whole.Allocs = nil, l.allocs
	l.request.Effort = 100
	passes, plan := 1, l.pass()
	for ; plan.Unfinished; passes++ {
		must.Zero(t, plan.Size())
		plan = l.pass()
	}
	must.Between(t, 45, passes, 50) // every slot once, and the dropped ones again
	must.Len(t, 1000, plan.Stop)
	must.True(t, slices.Equal(scheduler.Schedule(l.cluster, whole).Stop, plan.Stop))
}

func TestFullNodesHoldUpNoOthersOfASystemJob(t *testing.T) {
	cluster, job := rackedCluster(50), jobOf(1)
	job.Type = structs.JobTypeSystem
	for i := range 50 {
		if node := rackedNode(i); node.ID != "node-9" { // which is the last by ID
			node.NodeResources.Memory.MemoryMB = 1
			cluster.SetNode(node, nil)
		}
	}
	plan := scheduler.Schedule(cluster, scheduler.Request{Job: job, Limit: 3})
	must.Len(t, 1, plan.Place)
	must.False(t, plan.More)
	must.Len(t, 1, plan.Groups["app"].Failure.Reasons)
	must.Eq(t, 49, plan.Groups["app"].Failure.Reasons[0].Nodes)
}

// BenchmarkChange takes a job that is spread over 100 racks to the first step of an update, or through a scale-down or a stop.
func BenchmarkChange(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		for name, edit := range map[string]func(*structs.Job){
			"update": newTasks, "scale-down": halve, "stop": func(job *structs.Job) { job.Stop = true },
		} {
			b.Run(fmt.Sprint(name, "-", count), func(b *testing.B) {
				var passes []time.Duration
				for b.Loop() {
					b.StopTimer()
					l := runLarge(structs.JobTypeService, count, 2000, &structs.Spread{Attribute: "${meta.rack}"})
					l.revise(edit)
					l.request.Effort = 2000
					b.StartTimer()
					for more := true; more; {
						start := time.Now()
						plan := l.pass()
						passes = append(passes, time.Since(start))
						l.stop(plan)
						more = plan.Unfinished || len(plan.Stop) == l.request.Limit
					}
				}
				slices.Sort(passes)
				b.ReportMetric(passes[len(passes)/2].Seconds()*1000, "ms/median-pass")
				b.ReportMetric(passes[len(passes)-1].Seconds()*1000, "ms/longest-pass")
			})
		}
	}
}
