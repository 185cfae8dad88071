//go:build linux

package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

const (
	linesPerTask   = 20_000
	filesPerTask   = 20
	watchedService = 300 // instances
)

// taskSuite has more and more tasks on a real client, whose templates watch the same things.
// One further task's log and directory grow with them.
var taskSuite = suite{
	name: "tasks", small: 3, unit: "tasks on a real client",
	build: func(b *bench) {
		b.must(b.StartClient(b.ctx))
		b.names = b.makeNames(1)
		b.put("var/nomad/jobs", object{"Items": object{"value": b.name()}})

		writer := b.script(fmt.Sprintf("seq %d; cd local; seq %[1]d >numbers; mkdir many; cd many; touch $(seq %d)",
			linesPerTask*b.size, filesPerTask*b.size))
		b.keep(rig.Running, writer)
		b.keys["allocations"] = keysOf(b.live(writer.ID))

		b.addInstances(b.names[0], watchedService)
		watchers := b.newJob(b.size)
		watchers.Task = object{"Templates": []object{
			{"DestPath": "local/instances", "ChangeMode": "noop", "EmbeddedTmpl": fmt.Sprintf("{{range nomadService %q}}{{.Address}}:{{.Port}}\n{{end}}", b.names[0])},
			{"DestPath": "local/value", "ChangeMode": "noop", "EmbeddedTmpl": `{{with nomadVar "nomad/jobs"}}{{.value}}{{end}}`},
		}}
		b.keep(rig.Running, watchers)
		b.until("the task's output", func() bool {
			_, err := b.Get(b.ctx, b.onWriter("fs/stat/%s?path=app/local/many/"+fmt.Sprint(filesPerTask*b.size)), nil)
			return err == nil && bytes.HasSuffix(b.get(b.onWriter(logTail)).Body, []byte(b.lastLine()))
		})
	},
	clear: stopAll,
	rows: []row{
		{"http/logs", linear, func(b *bench) { b.hasAllLines(b.timeGet(b.onWriter(logs)).Body) }},
		{"web/logs-tail", 0, func(b *bench) { b.mentions(b.timeGet(b.onWriter(logTail)).Body, b.lastLine()) }},
		{"http/cat", linear, func(b *bench) { b.hasAllLines(b.timeGet(b.onWriter("fs/cat/%s?path=app/local/numbers")).Body) }},
		{"http/read-at", 0, func(b *bench) {
			same(b, "bytes", string(b.timeGet(b.onWriter("fs/readat/%s?path=app/local/numbers&offset=2&limit=4")).Body), "2\n3\n")
		}},
		{"http/ls", linear, func(b *bench) {
			same(b, "files", len(b.many(b.timeGet(b.onWriter("fs/ls/%s?path=app/local/many")))), filesPerTask*b.size)
		}},
		{"http/task-stats", 0, func(b *bench) { b.mentions(b.timeGet(b.onWriter("allocation/%s/stats")).Body, "MemoryStats") }},
		{"http/host-stats", 0, func(b *bench) { b.mentions(b.timeGet("client/stats?node_id="+b.anyAlloc().NodeID).Body, "Uptime") }},
		{"cli/alloc-status", 0, showOne("allocations", "alloc status")},
		{"cli/node-status", linear, func(b *bench) { b.mentions(b.timeCLI("node status %s", b.anyAlloc().NodeID), b.writer()[:8]) }},
		{"cli/logs", linear, func(b *bench) { b.hasAllLines(b.timeCLI("alloc logs %s", b.writer())) }},
		{"cli/fs", linear, func(b *bench) { b.hasAllLines(b.timeCLI("alloc fs %s app/local/numbers", b.writer())) }},
		{"cli/exec", 0, func(b *bench) {
			word := b.name()
			same(b, "output", string(b.timeCLI("alloc exec -i=false -t=false %s /bin/echo %s", b.writer(), word)), word+"\n")
		}},
		{"cli/exec-much-output", linear, func(b *bench) {
			b.hasAllLines(b.timeCLI("alloc exec -i=false -t=false %s /usr/bin/seq %d", b.writer(), linesPerTask*b.size))
		}},
		{"client/variable-to-templates", linear | few, func(b *bench) {
			value := b.name()
			b.time(func() {
				b.put("var/nomad/jobs", object{"Items": object{"value": value}})
				b.rendered("value", func(text string) bool { return text == value })
			})
		}},
		{"client/instance-to-templates", few, func(b *bench) {
			b.time(func() {
				b.addInstances(b.names[0], 1)
				b.rendered("instances", func(text string) bool { return strings.Count(text, "\n") == watchedService+b.round+1 })
			})
		}},
		{"client/node-meta", few, func(b *bench) {
			node, value := b.anyAlloc().NodeID, b.name()
			b.time(func() {
				b.call(http.MethodPost, "client/metadata?node_id="+node, object{"NodeID": node, "Meta": object{"mark": value}})
				watch(b, "node/"+node, func(n struct{ Meta map[string]string }) bool { return n.Meta["mark"] == value })
			})
		}},
		{"client/start-a-process", few, func(b *bench) {
			job := b.script("echo >>local/started")
			b.time(func() {
				b.submit(rig.Placed, job)
				b.started(b.live(job.ID)[0].ID, 1)
			})
			b.stopped(job)
		}},
		{"client/restart-a-process", few, func(b *bench) {
			job := b.script("echo >>local/started")
			b.submit(rig.Running, job)
			id := b.live(job.ID)[0].ID
			b.started(id, 1)
			b.time(func() {
				b.put("client/allocation/"+id+"/restart", object{"TaskName": "app"})
				b.started(id, 2)
			})
			b.stopped(job)
		}},
		{"client/start-as-many-again", linear | few, startAll(processJob)},
		{"client/stop-as-many", linear | few, stopAllOf(processJob)},
		{"client/rollout-of-three", once, func(b *bench) {
			job := b.newJob(3)
			job.Group = object{"Update": object{"MaxParallel": 1, "HealthCheck": "task_states", "MinHealthyTime": 1}}
			b.put("jobs", job.Request())
			b.deployed(job, 0, job.Count)
			job.Version = b.name()
			b.time(func() {
				b.put("jobs", job.Request())
				b.deployed(job, 1, job.Count)
			})
			b.stopped(job)
		}},
		{"client/batch-to-its-end", few, func(b *bench) {
			job := b.newJob(1)
			job.Type, job.Task = "batch", object{"Config": object{"command": "/bin/true"}}
			b.time(func() { b.submit(rig.Complete, job) })
		}},
	},
}

const (
	logs    = "fs/logs/%s?task=app&type=stdout&plain=true"
	logTail = logs + "&origin=end&offset=50000"
)

func processJob(b *bench) rig.Job { return b.newJob(b.size) }

// script returns a job whose task runs some commands, and then sleeps.
func (b *bench) script(commands string) rig.Job {
	job := b.newJob(1)
	job.MemoryMB = 256
	job.Task = object{"Config": object{"command": "/bin/sh", "args": []string{"-c", commands + "; exec sleep 3600"}}}
	return job
}

// writer is the allocation with the long log.
func (b *bench) writer() string { return b.keys["allocations"][0] }

func (b *bench) onWriter(route string) string { return "client/" + fmt.Sprintf(route, b.writer()) }

func (b *bench) lastLine() string { return fmt.Sprintf("\n%d\n", linesPerTask*b.size) }

func (b *bench) hasAllLines(output []byte) {
	same(b, "lines", bytes.Count(output, []byte("\n")), linesPerTask*b.size)
	b.mentions(output, b.lastLine())
}

// local returns the path of a file in a task's directory. Watching files shows a change sooner than the API would.
func (b *bench) local(alloc, file string) string {
	return filepath.Join(b.DataDir(1), "alloc", alloc, "app", "local", file)
}

// started waits until a task that adds a line to a file whenever it starts has done so a number of times.
func (b *bench) started(alloc string, times int) {
	b.until("the task to start", func() bool {
		text, _ := os.ReadFile(b.local(alloc, "started")) // it may not exist yet
		return len(text) == times
	})
}

// rendered waits until every watching task has a file that is right.
func (b *bench) rendered(file string, isRight func(string) bool) {
	paths, err := filepath.Glob(b.local("*", file))
	b.must(err)
	same(b, "watching tasks", len(paths), b.size)
	for _, path := range paths {
		b.until(path, func() bool {
			text, err := os.ReadFile(path)
			return err == nil && isRight(string(text))
		})
	}
}
