package e2e

import (
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestReservedCoreIsKeptFromRunningTasksAcrossARestart(t *testing.T) {
	if runtime.NumCPU() < 2 {
		testenv.Missing(t, "two cores")
	}
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-server", "-client", "-network-interface", "lo")
	a.configure("cores", `client { reservable_cores = "0-1" }`)
	a.start()
	runsOn := func(allocID, cores string) {
		t.Helper()
		eventuallyShows(t, "Cpus_allowed_list:\t"+cores+"\n", func() string {
			for pid, owner := range a.taskProcesses() {
				if owner == allocID {
					status, _ := a.try("cat", "/proc/"+strconv.Itoa(pid)+"/status")
					return status
				}
			}
			return ""
		})
	}
	a.submit(job{name: "plain"})
	plain := a.await("plain", "running", 1)[0]
	runsOn(plain.ID, "0-1")

	text := job{name: "pinned", script: "echo cores=$NOMAD_CPU_CORES; exec sleep 600"}.String()
	a.berth("job", "run", "-detach", writeFile(t, a.path("pinned.nomad.hcl"), strings.Replace(text, "cpu    = 20", "cores = 1", 1)))
	pinned := a.await("pinned", "running", 1)[0]
	must.Eq(t, 1, *pinned.Resources.Cores) //nolint:staticcheck // the api module has the count of cores only here
	a.shows("cores=0\n", "alloc", "logs", pinned.ID)
	runsOn(pinned.ID, "0")
	runsOn(plain.ID, "1")

	a.kill()
	a.start()
	runsOn(plain.ID, "1")
	a.stop("pinned")
	runsOn(plain.ID, "0-1")
}
