//go:build linux

package main

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// clusterSuite has a cluster grow in everything, while each job and each node stays the same.
var clusterSuite = suite{
	name: "cluster", small: 50, unit: "jobs of about 10, on twice as many nodes",
	build: func(b *bench) {
		b.addNodes(2 * b.size)
		var jobs []rig.Job
		allocs := 0
		for range b.size {
			job := b.newJob(5 + b.rand.IntN(11))
			job.Deploys = true
			job.Group = object{"Constraints": []object{{"Operand": "distinct_hosts", "RTarget": "true"}}}
			job.Count = min(job.Count, b.size)
			job.CPU *= 50 // or all would share a few nodes
			jobs, allocs = append(jobs, job), allocs+job.Count
		}
		b.keep(rig.Placed, jobs...)
		b.Settle(b.ctx, patience)
		b.expect("jobs", b.size)
		b.expect("nodes", 2*b.size)
		b.expect("allocations", allocs)
		b.expect("deployments", b.size)
		b.keys["evaluations"] = keysOf(b.many(b.get("evaluations")))
		b.check(len(b.keys["evaluations"]) >= b.size, "a job has no evaluation")
	},
	rows: slices.Concat(
		list{name: "jobs", route: "jobs", field: "ID"}.rows(),
		list{name: "allocations", route: "allocations", field: "ID"}.rows(),
		list{name: "nodes", route: "nodes", field: "ID"}.rows(),
		list{name: "evaluations", route: "evaluations", field: "ID"}.rows(),
		list{name: "deployments", route: "deployments", field: "ID"}.rows(),
		clusterReads, webPages, clusterCommands, clusterWrites,
	),
}

var clusterReads = []row{
	{"http/job", 0, readOne("jobs", "job/")},
	{"http/allocation", 0, readOne("allocations", "allocation/")},
	{"http/node", 0, readOne("nodes", "node/")},
	{"http/evaluation", 0, readOne("evaluations", "evaluation/")},
	{"http/deployment", 0, readOne("deployments", "deployment/")},
	{"http/job-allocations", 0, func(b *bench) {
		job := pick(b, b.jobs)
		same(b, "allocations", len(b.many(b.timeGet("job/"+job.ID+"/allocations"))), job.Count)
	}},
	{"http/job-summary", 0, func(b *bench) {
		job := pick(b, b.jobs)
		same(b, "placed", rig.Placed(decode[rig.Summary](b, b.timeGet("job/"+job.ID+"/summary")).Total()), job.Count)
	}},
	{"http/job-evaluations", 0, func(b *bench) {
		job := pick(b, b.jobs)
		b.mentions(b.timeGet("job/"+job.ID+"/evaluations").Body, job.ID)
	}},
	{"http/node-allocations", 0, func(b *bench) {
		alloc := b.anyAlloc()
		b.mentions(b.timeGet("node/"+alloc.NodeID+"/allocations").Body, alloc.ID)
	}},
	{"http/node-pool-nodes", linear, func(b *bench) {
		same(b, "nodes", len(b.many(b.timeGet("node/pool/default/nodes"))), len(b.nodes))
	}},
	{"http/search", 0, func(b *bench) {
		id := pick(b, b.keys["allocations"])
		b.mentions(b.timePut("search", object{"Prefix": id[:8], "Context": "all"}).Body, id)
	}},
	{"http/metrics", 0, func(b *bench) { b.mentions(b.timeGet("metrics").Body, "Gauges", "goroutines") }},
	{"http/health", 0, func(b *bench) { b.mentions(b.timeGet("agent/health").Body, `"ok":true`) }},
	{"http/snapshot", linear, func(b *bench) {
		r := b.timeGet("operator/snapshot")
		sum := sha256.Sum256(r.Body)
		same(b, "digest", r.Header.Get("Digest"), "sha-256="+base64.StdEncoding.EncodeToString(sum[:]))
	}},
}

func (b *bench) anyAlloc() entry { return b.one(b.get("allocation/" + pick(b, b.keys["allocations"]))) }

// webPages has the requests of each page. Nomad's pages make others, so it answers only those that it has.
var webPages = []row{
	{"web/assets", berthOnly, func(b *bench) { b.mentions(b.timeGet("/ui/").Body, "<html") }},
	{"web/capacity", berthOnly, func(b *bench) { b.mentions(b.timeGet("capacity?per_page=25").Body, b.nodes[0].ID) }},
	{"web/capacity-fullest", berthOnly, func(b *bench) { b.mentions(b.timeGet("capacity?per_page=25&sort=fullest").Body, "node-0") }},
	{"web/find-a-job", linear, func(b *bench) {
		id := pick(b, b.jobs).ID
		filter := fmt.Sprintf("ID contains %q or Namespace contains %[1]q", id[1:])
		b.sameKeys(b.timeGet(rig.With("jobs?namespace=*&per_page=500", "filter", filter)), []string{id})
	}},
	{"web/job", 0, func(b *bench) {
		id := pick(b, b.jobs).ID
		b.timePage(id, "job/"+id+"/summary", "job/"+id, "job/"+id+"/deployment",
			"job/"+id+"/allocations?resources=true&task_states=false&reverse=true&per_page=500")
	}},
	{"web/node", berthOnly, func(b *bench) {
		id := b.anyAlloc().NodeID
		b.timePage(id, "node/"+id, "capacity?search="+id, rig.With("node/"+id+"/allocations?task_groups=false&per_page=500", "filter", "Released == false"))
	}},
	{"web/blocked-evaluations", 0, func(b *bench) { b.sameKeys(b.timeGet("evaluations?namespace=*&status=blocked"), nil) }},
}

// timePage times a page's requests together. Each answer must mention the page's subject.
func (b *bench) timePage(subject string, routes ...string) {
	b.time(func() {
		for _, route := range routes {
			b.mentions(b.get(route).Body, subject)
		}
	})
}

var clusterCommands = []row{
	{"cli/job-status-all", linear, showAll("jobs", "job status")},
	{"cli/job-status", 0, showOne("jobs", "job status")},
	{"cli/job-inspect", 0, showOne("jobs", "job inspect")},
	{"cli/node-status-all", linear, showAll("nodes", "node status")},
	{"cli/eval-status", 0, showOne("evaluations", "eval status")},
	{"cli/deployment-list", linear, showAll("deployments", "deployment list")},
	{"cli/deployment-status", 0, showOne("deployments", "deployment status")},
	{"cli/status", 0, showOne("jobs", "status")},
	{"cli/server-members", 0, func(b *bench) { b.mentions(b.timeCLI("server members"), "agent-0") }},
	{"cli/snapshot-save", linear, func(b *bench) {
		path := filepath.Join(b.Dir, b.name())
		b.mentions(b.timeCLI("operator snapshot save %s", path), path)
	}},
}

var clusterWrites = []row{
	{"http/plan", 0, func(b *bench) { b.timePlan(b.newJob(3), 3) }},
	{"http/explain", berthOnly, func(b *bench) {
		job := b.newJob(3)
		job.MemoryMB = fitsNowhere
		same(b, "waiting", b.waiting(b.timePut("job/"+job.ID+"/explain", job.Request())), 3)
	}},
	{"http/register", 0, func(b *bench) { b.timePlacing(b.newJob(3)) }},
	{"http/register-spread", 0, func(b *bench) {
		job := b.newJob(6)
		job.Group = object{
			"Spreads":  []object{{"Attribute": "${meta.zone}", "Weight": 100}},
			"Networks": []object{{"Mode": "host", "DynamicPorts": []object{{"Label": "http"}}}},
		}
		b.timePlacing(job)
	}},
	{"http/dispatch", 0, func(b *bench) {
		b.timeChild(object{"ParameterizedJob": object{"Payload": "optional"}}, "dispatch", object{"Payload": []byte(b.name())})
	}},
	{"http/periodic-force", 0, func(b *bench) {
		b.timeChild(object{"Periodic": object{"Enabled": true, "SpecType": "cron", "Spec": "0 0 29 2 *"}}, "periodic/force", nil)
	}},
	{"http/purge", 0, func(b *bench) {
		job := b.newJob(3)
		b.submit(rig.Placed, job)
		b.timeCall(http.MethodDelete, "job/"+job.ID+"?purge=true", nil)
		b.gone("job/" + job.ID)
	}},
	{"http/eligibility", 0, func(b *bench) {
		route := "node/" + pick(b, b.nodes).ID
		b.timePut(route+"/eligibility", object{"Eligibility": "ineligible"})
		b.mentions(b.get(route).Body, `"ineligible"`)
		b.put(route+"/eligibility", object{"Eligibility": "eligible"})
	}},
	{"http/drain-at-once", few, func(b *bench) {
		job := b.newJob(3)
		b.submit(rig.Placed, job)
		node := pick(b, b.live(job.ID)).NodeID
		b.time(func() {
			b.put("node/"+node+"/drain", object{"DrainSpec": object{"Deadline": -1}})
			watch(b, "job/"+job.ID+"/allocations", func(allocs []entry) bool {
				allocs = wanted(allocs)
				return len(allocs) == job.Count && !slices.ContainsFunc(allocs, func(a entry) bool { return a.NodeID == node })
			})
		})
	}},
	{"cli/job-run", 0, func(b *bench) {
		job := b.newJob(3)
		b.timeCLI("job run -detach %s", b.writeJobFile(job))
		_, err := b.Await(b.ctx, rig.Placed, job)
		b.must(err)
	}},
	{"http/gc", linear, func(b *bench) {
		job := b.newJob(0)
		job.Type = "batch"
		b.evaluated(b.put("jobs", job.Request()))
		b.evaluated(b.call(http.MethodDelete, "job/"+job.ID, nil))
		b.time(func() {
			// Nomad answers before it collects, and at times passes over a job that has just ended.
			b.until("the job to be collected", func() bool {
				b.put("system/gc", nil)
				route := "jobs?prefix=" + job.ID
				r := b.get(route)
				for before := ""; len(b.many(r)) > 0 && r.Index() != before; {
					before = r.Index()
					r = b.get(route + "&wait=1s&index=" + before)
				}
				return len(b.many(r)) == 0
			})
		})
	}},
	{"http/restore", linear | once, func(b *bench) {
		snapshot, job := b.get("operator/snapshot").Body, b.newJob(1)
		b.submit(rig.Placed, job)
		b.time(func() { b.put("operator/snapshot", snapshot) })
		b.gone("job/" + job.ID)
		same(b, "allocations", len(b.live(b.jobs[0].ID)), b.jobs[0].Count)
	}},
}

// fitsNowhere is more memory than any node has.
const fitsNowhere = 500_000

// timePlacing times from the request until every allocation is placed.
func (b *bench) timePlacing(job rig.Job) {
	b.time(func() { b.submit(rig.Placed, job) })
	same(b, "allocations", len(b.live(job.ID)), job.Allocs())
}

// timeChild times from asking a new parent for a child until that is placed.
func (b *bench) timeChild(fields object, route string, in any) {
	parent := b.newJob(1)
	parent.Type, parent.Top = "batch", fields
	b.put("jobs", parent.Request())
	var r rig.Response
	b.time(func() {
		r = b.put("job/"+parent.ID+"/"+route, in)
		b.evaluated(r)
	})
	same(b, "allocations", len(b.many(b.get("evaluation/"+b.one(r).EvalID+"/allocations"))), 1)
}

// timePlan times a dry run, which must place some allocations.
func (b *bench) timePlan(job rig.Job, places int) {
	request := job.Request()
	request["Diff"] = true
	plan := decode[struct {
		Annotations struct {
			DesiredTGUpdates map[string]struct{ Place int }
		}
		FailedTGAllocs map[string]struct{}
	}](b, b.timePut("job/"+job.ID+"/plan", request))
	placed := 0
	for _, group := range plan.Annotations.DesiredTGUpdates {
		placed += group.Place
	}
	same(b, "planned placements", placed, places)
	same(b, "groups that do not fit", len(plan.FailedTGAllocs), 0)
}

// waiting returns how many replicas an explanation says wait.
func (b *bench) waiting(r rig.Response) (count int) {
	for _, group := range decode[struct{ Groups []struct{ Waiting int } }](b, r).Groups {
		count += group.Waiting
	}
	return count
}
