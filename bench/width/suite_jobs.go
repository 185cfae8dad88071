//go:build linux

package main

import (
	"net/http"
	"slices"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// replicaSuite has one job grow, on the same nodes.
var replicaSuite = suite{
	name: "replicas", small: 200, unit: "replicas of one job",
	build: func(b *bench) {
		b.addNodes(200 + b.size/50)
		b.keep(rig.Placed, b.newJob(b.size))
	},
	rows: []row{
		{"http/allocations", linear, func(b *bench) {
			same(b, "allocations", len(b.many(b.timeGet("job/"+b.jobs[0].ID+"/allocations"))), b.size)
		}},
		{"http/scale-status", 0, func(b *bench) {
			status := decode[struct {
				TaskGroups map[string]struct{ Desired int }
			}](b, b.timeGet("job/"+b.jobs[0].ID+"/scale"))
			same(b, "count", status.TaskGroups["app"].Desired, b.size)
		}},
		{"http/explain", berthOnly, func(b *bench) {
			same(b, "waiting", b.waiting(b.timeGet("job/"+b.jobs[0].ID+"/explain?room=true")), 0)
		}},
		{"web/allocations-page", berthOnly, func(b *bench) {
			page := b.timeGet("job/" + b.jobs[0].ID + "/allocations?resources=true&task_states=false&reverse=true&per_page=20")
			same(b, "allocations", len(b.many(page)), min(20, b.size))
		}},
		{"cli/job-status", linear, func(b *bench) { b.mentions(b.timeCLI("job status %s", b.jobs[0].ID), b.jobs[0].ID, "pending") }},
		{"http/plan-new", linear, func(b *bench) { b.timePlan(b.newJob(b.size), b.size) }},
		{"http/plan-one-more", 0, func(b *bench) {
			job := b.jobs[0]
			job.Count++
			b.timePlan(job, 1)
		}},
		{"http/evaluate", 0, func(b *bench) {
			b.time(func() { b.evaluated(b.put("job/"+b.jobs[0].ID+"/evaluate", object{"JobID": b.jobs[0].ID})) })
			same(b, "allocations", len(b.live(b.jobs[0].ID)), b.size)
		}},
		{"http/stop-one", 0, stopOne},
		{"http/scale-by-one", 0, scaleByOne},
		{"http/revert", linear | few, func(b *bench) {
			job := b.jobs[0]
			route := "job/" + job.ID
			version := b.version(job.ID)
			job.Count++
			b.evaluated(b.put("jobs", job.Request()))
			b.time(func() { b.evaluated(b.put(route+"/revert", object{"JobID": job.ID, "JobVersion": version})) })
			same(b, "allocations", len(b.live(job.ID)), job.Count-1)
		}},
		{"http/register", linear | few, func(b *bench) { b.timePlacing(b.newJob(b.size)) }},
		{"http/small-job-behind", few, func(b *bench) { b.behind(b.placing(b.newJob(b.size))) }},
		{"http/stop", linear | once, stopJob},
	},
}

func stopOne(b *bench) {
	job := b.jobs[0]
	alloc := pick(b, b.live(job.ID))
	b.time(func() { b.evaluated(b.put("allocation/"+alloc.ID+"/stop", nil)) })
	live := keysOf(b.live(job.ID))
	same(b, "allocations", len(live), job.Allocs())
	same(b, "the allocation runs", slices.Contains(live, alloc.ID), false)
}

func scaleByOne(b *bench) {
	job := b.jobs[0]
	scale := func(count int) {
		b.evaluated(b.put("job/"+job.ID+"/scale", object{"Count": count, "Target": object{"Group": "app"}}))
	}
	b.time(func() { scale(job.Count + 1) })
	same(b, "allocations", len(b.live(job.ID)), job.Allocs()+1)
	scale(job.Count)
}

func stopJob(b *bench) {
	id := b.jobs[0].ID
	b.time(func() { b.evaluated(b.call(http.MethodDelete, "job/"+id, nil)) })
	same(b, "allocations", len(b.live(id)), 0)
}

// groupSuite has a job grow in groups, whose allocations share a node.
var groupSuite = suite{
	name: "groups", small: 20, unit: "groups of one job",
	build: func(b *bench) {
		b.addNodes(1 + b.size/50)
		b.keep(rig.Placed, b.manyGroups())
	},
	rows: []row{
		{"http/job", linear, func(b *bench) { b.hasAllGroups(b.timeGet("job/" + b.jobs[0].ID)) }},
		{"http/versions", linear, func(b *bench) {
			b.mentions(b.timeGet("job/"+b.jobs[0].ID+"/versions?diffs=true").Body, b.jobs[0].Version)
		}},
		{"http/parse", linear, func(b *bench) {
			b.hasAllGroups(b.timePut("jobs/parse", object{"JobHCL": jobFile(b.manyGroups()), "Canonicalize": true}))
		}},
		{"http/validate", linear, func(b *bench) {
			same(b, "error", decode[struct{ Error string }](b, b.timePut("validate/job", b.manyGroups().Request())).Error, "")
		}},
		{"http/plan", linear, func(b *bench) { b.timePlan(b.manyGroups(), b.size) }},
		{"http/node-allocations", linear, func(b *bench) {
			alloc := pick(b, b.live(b.jobs[0].ID))
			b.mentions(b.timeGet("node/"+alloc.NodeID+"/allocations").Body, alloc.ID)
		}},
		{"cli/node-status", linear | berthOnly, func(b *bench) { // Nomad's needs a real node
			alloc := pick(b, b.live(b.jobs[0].ID))
			b.mentions(b.timeCLI("node status %s", alloc.NodeID), alloc.ID[:8])
		}},
		{"cli/job-status", linear, func(b *bench) { b.mentions(b.timeCLI("job status %s", b.jobs[0].ID), b.jobs[0].ID, "pending") }},
		{"cli/job-validate", linear, func(b *bench) { b.timeCLI("job validate %s", b.writeJobFile(b.manyGroups())) }},
		{"cli/job-plan", linear, func(b *bench) {
			job := b.manyGroups()
			b.mentions(b.timeExit(1, "job", "plan", b.writeJobFile(job)), job.ID, "1 create")
		}},
		{"http/stop-one", 0, stopOne},
		{"http/scale-by-one", linear | few, scaleByOne},
		{"http/register", linear | once, func(b *bench) { b.timePlacing(b.manyGroups()) }},
		{"http/stop", linear | once, stopJob},
	},
}

func (b *bench) manyGroups() rig.Job {
	job := b.newJob(1)
	job.Groups = b.size
	return job
}

func (b *bench) hasAllGroups(job rig.Response) {
	same(b, "groups", len(decode[struct{ TaskGroups []struct{} }](b, job).TaskGroups), b.size)
}

// systemSuite has a job on every node of a growing cluster.
var systemSuite = suite{
	name: "system", small: 100, unit: "nodes with a system job",
	build: func(b *bench) {
		b.addNodes(b.size)
		b.keep(rig.Placed, b.systemJob())
	},
	rows: []row{
		{"http/plan", linear, func(b *bench) { b.timePlan(b.systemJob(), b.size) }},
		{"http/stop-one", berthOnly, stopOne}, // Nomad does not replace it on a node that reports nothing
		{"http/node-returns", 0, func(b *bench) {
			route := "node/" + pick(b, b.nodes).ID
			b.put(route+"/drain", object{"DrainSpec": object{"Deadline": -1}})
			watch(b, route+"/allocations", func(allocs []entry) bool { return len(wanted(allocs)) == 0 })
			b.put(route+"/drain", object{"MarkEligible": false})
			b.time(func() {
				b.put(route+"/eligibility", object{"Eligibility": "eligible"})
				watch(b, route+"/allocations", func(allocs []entry) bool { return len(wanted(allocs)) == 1 })
			})
		}},
		{"http/register", linear | few, func(b *bench) { b.timePlacing(b.systemJob()) }},
		{"http/stop", linear | once, stopJob},
	},
}

// systemJob counts the nodes as its replicas, though it asks for one on each.
func (b *bench) systemJob() rig.Job {
	job := b.newJob(b.size)
	job.Type, job.Group = "system", object{"Count": 1, "Update": object{"MaxParallel": 0}}
	return job
}

func (b *bench) version(job string) int {
	return decode[struct{ Version int }](b, b.get("job/"+job)).Version
}
