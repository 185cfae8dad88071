package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// parentFile writes a batch job with more in its job block and in its task.
func (a *agent) parentFile(name, inJob, inTask, script string) string {
	text := job{name: name, kind: "batch", script: script}.String()
	text = strings.NewReplacer(`group "g" {`, inJob+"\n"+`group "g" {`, "resources {", inTask+"\nresources {").Replace(text)
	return writeFile(a.t, a.path(name+".nomad.hcl"), text)
}

func (a *agent) awaitChildren(parent string, running, dead int64) {
	a.t.Helper()
	eventually(a.t, func() error {
		summary, _, err := a.api.Jobs().Summary(parent, nil)
		must.NoError(a.t, err)
		if got := *summary.Children; got.Pending != 0 || got.Running != running || got.Dead != dead {
			return fmt.Errorf("the children of %s are %+v", parent, got)
		}
		return nil
	})
}

func TestDispatchFromBothCLIs(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := startGuardedAgent(t)
	sender := a.tokenWith("sender", `namespace "default" { capabilities = ["dispatch-job"] }`)
	reader := a.tokenWith("reader", `namespace "default" { policy = "read" }`)
	a.berth("var", "put", "nomad/jobs/invoice", "rate=19")
	a.succeed(nomad, "job", "run", a.parentFile("invoice", `parameterized {
		  payload       = "required"
		  meta_required = ["customer"]
		}`, `dispatch_payload { file = "input" }
		template {
		  data        = "{{ with nomadVar \"nomad/jobs/invoice\" }} at {{ .rate }}{{ end }}"
		  destination = "local/rate"
		}`, "cat $NOMAD_TASK_DIR/input $NOMAD_TASK_DIR/rate > "+a.path("out-")+"$NOMAD_META_customer"))
	events := a.spawn(program("berth"), "event", "stream", "-token", reader, "-topic", "Job", "-topic", "Allocation", "-index", "1")
	payload := writeFile(t, a.path("payload"), "\xff\x00raw")

	for i, cli := range []string{nomad, program("berth")} {
		line := fmt.Sprintf("job dispatch -detach -meta customer=%d -idempotency-token t%[1]d -id-prefix-template may invoice", i)
		must.StrContains(t, a.as(reader, 1, cli, line, payload), "Permission denied")
		must.StrContains(t, a.as(sender, 1, cli, line), "requires a payload")
		child := regexp.MustCompile(`invoice/dispatch-may-\S+`).FindString(a.as(sender, 0, cli, line, payload))
		a.awaitHostFile(a.path(fmt.Sprint("out-", i)), "\xff\x00raw at 19")
		must.StrContains(t, a.as(a.root, 0, cli, line, payload), child)
		a.awaitChildren("invoice", 0, int64(i+1))

		must.StrContains(t, a.as(reader, 0, cli, "job status invoice"), child)
		must.StrContains(t, a.as(reader, 0, cli, "job status"), "batch/parameterized")
		must.StrContains(t, a.as(reader, 0, cli, "job inspect", child), `"Payload": "/wByYXc="`)
		eventuallyShows(t, child+" DesiredStatus=run ClientStatus=complete", events.output)
	}

	eventuallyShows(t, "[invoice]", func() string {
		a.berth("system", "gc")
		return "[" + strings.TrimSpace(a.berth("job", "status", "-t", "{{range .}}{{.ID}} {{end}}")) + "]"
	})
	a.awaitChildren("invoice", 0, 2)
}

func TestPeriodicJobsFromBothCLIs(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := startGuardedAgent(t)
	file := a.parentFile("backup", `periodic {
		  crons            = ["* * * * * * *"]
		  time_zone        = "Asia/Kathmandu"
		  prohibit_overlap = true
		}`, "", "exec sleep 600")
	must.StrContains(t, a.exits(1, nomad, "job", "plan", file), "next periodic launch")
	a.succeed(nomad, "job", "run", file)
	eventuallyShows(t, "skipped a periodic launch", a.process.output)
	a.awaitChildren("backup", 1, 0)

	forcer := a.tokenWith("forcer", `namespace "default" { capabilities = ["force-periodic-job", "list-jobs", "read-job"] }`)
	for i, cli := range []string{nomad, program("berth")} {
		must.StrContains(t, a.as("", 1, cli, "job periodic force backup"), "Permission denied")
		a.as(forcer, 0, cli, "job periodic force back")
		a.awaitChildren("backup", int64(i+2), 0)
		status := a.as(forcer, 0, cli, "job status backup")
		must.Eq(t, i+2, strings.Count(status, "backup/periodic-"))
		must.StrContains(t, status, "+05:45")
	}
	a.succeed(nomad, "job", "stop", "backup")
	a.awaitChildren("backup", 3, 0)
}
