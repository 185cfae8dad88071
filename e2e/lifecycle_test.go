package e2e

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestStaticPortJobIsReplacedOnItsNode(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	for _, mode := range []string{"host", "bridge"} {
		group := "network {\nmode = \"" + mode + "\"\nport \"http\" { static = 9090 }\n}"
		for _, greeting := range []string{"Old", "New"} {
			a.berth("job", "run", a.file(job{name: "web", group: group, script: serveWeb(greeting + "-" + mode)}))
			answers(t, "127.0.0.1:9090", greeting+"-"+mode)
		}
	}
	a.await("web", "complete", 3)
	must.Zero(t, a.await("web", "running", 1)[0].TaskStates["t"].Restarts)
	must.Len(t, 4, a.allocs("web"))

	a.submit(job{name: "rival", group: "network {\nport \"http\" { static = 9090 }\n}"})
	a.shows("PortInUse", "job", "explain", "rival")
	a.stop("web")
	a.await("rival", "running", 1)
}

func TestScalingKeepsWhatRuns(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.submit(job{name: "pool"})
	first := a.await("pool", "running", 1)[0]
	a.berth("job", "scale", "pool", "g", "3")
	a.await("pool", "running", 3)
	a.berth("job", "scale", "pool", "g", "1")
	a.await("pool", "complete", 2)
	must.Eq(t, first.ID, a.await("pool", "running", 1)[0].ID)
}

func TestJobTypes(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.submit(job{name: "batch", kind: "batch", count: 2, script: "echo ran $NOMAD_ALLOC_NAME"})
	for _, alloc := range a.await("batch", "complete", 2) {
		must.Eq(t, "ran "+alloc.Name+"\n", a.berth("alloc", "logs", alloc.ID))
	}
	a.shows("dead", "job", "status", "batch")

	a.submit(job{name: "system", kind: "system"})
	a.submit(job{name: "sysbatch", kind: "sysbatch", script: "true"})
	a.await("system", "running", 1)
	a.await("sysbatch", "complete", 1)

	a.spawn(program("berth"), "node", "simulate", "-count", "3")
	a.await("system", "running", 4)
	a.stop("system")
}

func TestFailingTaskIsRestartedThenRescheduled(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	runs := a.path("runs")
	a.submit(job{name: "shaky", script: "echo >>" + runs + "; [ $(wc -l <" + runs + ") -gt 2 ] && exec sleep 600; exit 7",
		group: `restart {
		  attempts = 1
		  delay    = "100ms"
		  mode     = "fail"
		}
		reschedule {
		  delay          = "5s"
		  delay_function = "constant"
		}`})
	failed := a.await("shaky", "failed", 1)[0]
	must.Eq(t, 1, failed.TaskStates["t"].Restarts)
	must.Eq(t, failed.ID, a.await("shaky", "running", 1)[0].PreviousAllocation)
}
