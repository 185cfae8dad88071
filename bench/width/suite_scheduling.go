//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// placing returns the work of placing a job, for a small one to wait behind.
func (b *bench) placing(job rig.Job) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := b.Submit(ctx, rig.Placed, job)
		return err
	}
}

// waitingSuite has jobs wait that no node can take, in a growing cluster.
var waitingSuite = suite{
	name: "waiting", small: 200, unit: "nodes, with the same jobs waiting",
	build: func(b *bench) {
		b.addNodes(b.size)
		jobs := make([]rig.Job, max(1, int(300*b.options.scale)))
		for i := range jobs {
			jobs[i] = b.newJob(1)
			jobs[i].Type, jobs[i].MemoryMB = "batch", fitsNowhere+i
		}
		b.keep(rig.Queued, jobs...)
	},
	rows: []row{
		{"http/explain", berthOnly, func(b *bench) { same(b, "waiting", b.waiting(b.timeGet("job/"+pick(b, b.jobs).ID+"/explain")), 1) }},
		{"cli/job-explain", berthOnly, func(b *bench) { b.mentions(b.timeCLI("job explain %s", pick(b, b.jobs).ID), "memory") }},
		{"http/register-one-more", 0, func(b *bench) {
			job := b.newJob(1)
			job.MemoryMB = fitsNowhere
			b.time(func() { b.submit(rig.Queued, job) })
			same(b, "allocations", len(b.live(job.ID)), 0)
			b.delete("job/" + job.ID + "?purge=true")
		}},
		// Nothing outside shows when the server has dealt with the node, so this is its CPU time until it is idle again.
		{"client/node-joins-cpu", few, func(b *bench) {
			node, before := b.nextNode(), b.CPU()
			b.must(b.AddPassive(b.ctx, node))
			b.Settle(b.ctx, patience)
			b.samples = append(b.samples, (b.CPU() - before).Seconds())
			b.must(b.CheckNodes(b.ctx, len(b.nodes)))
		}},
		{"http/small-job-after-a-join", few, func(b *bench) {
			b.must(b.AddPassive(b.ctx, b.nextNode()))
			b.timePlacing(b.newJob(1))
			b.Settle(b.ctx, patience)
		}},
	},
}

func (b *bench) nextNode() []rig.Node {
	b.nodes = rig.Nodes(len(b.nodes)+1, b.options.seed)
	return b.nodes[len(b.nodes)-1:]
}

const (
	denseNodes = 20
	victimMB   = 100
)

// preemptionSuite has nodes that are full of more and more allocations of a low priority.
var preemptionSuite = suite{
	name: "preemption", small: 10, unit: "allocations on each of 20 full nodes",
	build: func(b *bench) {
		b.nodes = rig.Nodes(denseNodes+1, b.options.seed)
		for i := range b.nodes {
			b.nodes[i].NodeResources.Memory.MemoryMB = b.size * victimMB
		}
		b.must(b.AddPassive(b.ctx, b.nodes[1:]))
		b.must(b.AllowPreemption(b.ctx))
		b.keep(rig.Placed, b.victimSized(denseNodes*b.size, 10))

		// Small jobs have the first node to themselves.
		b.nodes[0].NodeResources.Memory.MemoryMB = 100_000
		b.nodes[0].NodeResources.Disk.DiskMB = 10_000_000
		b.must(b.AddPassive(b.ctx, b.nodes[:1]))
	},
	rows: []row{
		{"http/plan-ten", linear, func(b *bench) { b.timePlan(b.victimSized(10, 90), 10) }},
		{"http/small-job-behind-a-plan", few, func(b *bench) {
			job := b.victimSized(2*b.size, 90)
			b.behind(func(ctx context.Context) error { return b.send(ctx, "job/"+job.ID+"/plan", job.Request()) })
		}},
		{"http/preempt-five", linear | few, func(b *bench) {
			// These nodes never confirm that a victim has ended. Nomad then evicts again for the room that it
			// still takes, so each round keeps off the nodes of earlier ones.
			job := b.victimSized(5, 90)
			job.Group = object{"Constraints": avoiding(b.names...)}
			before := len(b.live(b.jobs[0].ID))
			b.timePlacing(job)
			same(b, "victims", before-len(b.live(b.jobs[0].ID)), 5)
			for _, alloc := range b.live(job.ID) {
				b.names = append(b.names, alloc.NodeID)
			}
			b.Settle(b.ctx, patience)
		}},
	},
}

func (b *bench) victimSized(count, priority int) rig.Job {
	job := b.newJob(count)
	job.MemoryMB, job.Priority = victimMB, priority
	job.Top = object{"Constraints": avoiding(b.nodes[0].ID)}
	return job
}

func avoiding(nodes ...string) (constraints []object) {
	for _, id := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		constraints = append(constraints, object{"LTarget": "${node.unique.id}", "Operand": "!=", "RTarget": id})
	}
	return constraints
}

// activeSuite has simulated nodes report what they run. Nomad has no such nodes.
var activeSuite = suite{
	name: "active", small: 1000, unit: "replicas on nodes that report", traits: berthOnly,
	build: func(b *bench) {
		b.must(b.AddActive(b.ctx, 200+b.size/100))
		job := b.newJob(b.size)
		job.Deploys, job.CPU = true, 200
		b.jobs = []rig.Job{job}
		b.put("jobs", job.Request())
		b.deployed(job, 0, b.size)
	},
	rows: []row{
		{"http/drain", few, func(b *bench) {
			const moved = 20
			job := b.newJob(moved)
			job.Group = object{"Migrate": object{"MaxParallel": moved, "MinHealthyTime": 1}}
			b.submit(rig.Running, job)
			route := "node/" + pick(b, b.live(job.ID)).NodeID
			b.time(func() {
				b.put(route+"/drain", object{"DrainSpec": object{"Deadline": 0}})
				watch(b, route, func(node struct{ DrainStrategy *struct{} }) bool { return node.DrainStrategy == nil })
			})
			same(b, "allocations left", len(wanted(b.many(b.get(route+"/allocations")))), 0)
			same(b, "allocations", len(b.live(b.jobs[0].ID)), b.size)
		}},
		{"http/rollout-20-steps", once, func(b *bench) {
			job, version := b.nextVersion(object{"MaxParallel": 1})
			b.time(func() {
				b.put("jobs", job.Request())
				b.deployed(job, version, min(20, b.size))
			})
			id := b.one(b.get("job/" + job.ID + "/deployment")).ID
			_ = b.send(b.ctx, "deployment/pause/"+id, object{"DeploymentID": id, "Pause": true}) // it may have ended
		}},
		{"http/canary-and-rollout", linear | once, func(b *bench) {
			job, version := b.nextVersion(object{"MaxParallel": b.size/10 + 1, "Canary": 1})
			b.time(func() {
				b.put("jobs", job.Request())
				b.deployed(job, version, 1)
				id := b.one(b.get("job/" + job.ID + "/deployment")).ID
				b.put("deployment/promote/"+id, object{"DeploymentID": id, "All": true})
				b.deployed(job, version, b.size)
			})
			live := b.live(job.ID)
			same(b, "allocations", len(live), b.size)
			same(b, "old ones run", slices.ContainsFunc(live, func(a entry) bool { return a.JobVersion != version }), false)
		}},
		{"http/run", linear | few, func(b *bench) {
			job := b.newJob(b.size)
			b.time(func() { b.submit(rig.Running, job) })
			b.stopped(job)
		}},
		{"http/stop", linear | few, func(b *bench) {
			job := b.newJob(b.size)
			b.submit(rig.Running, job)
			b.time(func() { b.stopped(job) })
		}},
		{"http/batch-to-its-end", linear | few, func(b *bench) {
			job := b.newJob(b.size)
			job.Type = "batch"
			b.time(func() { b.submit(rig.Complete, job) })
		}},
		{"cli/job-run", linear | few, func(b *bench) {
			job := b.newJob(b.size)
			b.timeCLI("job run %s", b.writeJobFile(job))
			same(b, "allocations", len(b.live(job.ID)), b.size)
			b.stopped(job)
		}},
	},
}

// nextVersion returns the suite's job with other tasks and an update block, and the version that it will get.
func (b *bench) nextVersion(update object) (rig.Job, int) {
	job := b.jobs[0]
	job.Version, job.Group = b.name(), object{"Update": update}
	return job, b.version(job.ID) + 1
}

// deployed waits until some replicas of a version are healthy.
func (b *bench) deployed(job rig.Job, version, healthy int) {
	watch(b, fmt.Sprintf("job/%s/deployment", job.ID), func(d rig.Deployment) bool {
		return d.JobVersion == version && d.TaskGroups["app"].HealthyAllocs >= healthy
	})
}

// stopped stops a job, and waits until its nodes have reported every allocation as ended.
func (b *bench) stopped(job rig.Job) {
	b.call(http.MethodDelete, "job/"+job.ID, nil)
	watch(b, "job/"+job.ID+"/summary", func(s rig.Summary) bool { return rig.Placed(s.Total()) == 0 })
}
