package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

// job describes a job file with one group, "g", of one task, "t".
type job struct {
	name   string
	kind   string // service
	count  int    // 1
	group  string // more of the group block
	task   string // more of the task block
	script string // for /bin/sh; sleeps
}

// serveWeb is a script that serves the port labelled http.
func serveWeb(greeting string) string { return "GREETING=" + greeting + " exec " + program("hello") }

func onNetwork(mode string) string { return fmt.Sprintf("network { mode = %q }", mode) }

const neverAgain = `restart {
	  attempts = 0
	  mode     = "fail"
	}
	reschedule {
	  attempts  = 0
	  unlimited = false
	}`

func (j job) String() string {
	update := `update { min_healthy_time = "100ms" }`
	if strings.HasSuffix(j.kind, "batch") {
		update = ""
	}
	return fmt.Sprintf(`job %q {
	  type = %q
	  %s
	  group "g" {
	    count = %d
	    %s
	    task "t" {
	      driver = "raw_exec"
	      %s
	      config {
	        command = "/bin/sh"
	        args    = ["-c", %q]
	      }
	      resources {
	        cpu    = 20
	        memory = 16
	      }
	    }
	  }
	}`, j.name, cmp.Or(j.kind, "service"), update, cmp.Or(j.count, 1), j.group, j.task, cmp.Or(j.script, "exec sleep 600"))
}

func (a *agent) file(j job) string { return writeFile(a.t, a.path(j.name+".nomad.hcl"), j.String()) }

func (a *agent) submit(j job) {
	a.t.Helper()
	a.berth("job", "run", "-detach", a.file(j))
}

// stop stops a job and waits until its tasks have ended.
func (a *agent) stop(id string) {
	a.t.Helper()
	a.berth("job", "stop", "-detach", "-yes", id)
	a.await(id, "pending", 0)
	a.await(id, "running", 0)
}

// allocs returns a job's allocations, oldest first.
func (a *agent) allocs(id string) []*api.AllocationListStub {
	a.t.Helper()
	allocs, _, err := a.api.Jobs().Allocations(id, true, nil)
	must.NoError(a.t, err)
	slices.SortFunc(allocs, func(x, y *api.AllocationListStub) int { return cmp.Compare(x.CreateIndex, y.CreateIndex) })
	return allocs
}

// await waits until exactly count allocations of a job have a status, and returns them.
func (a *agent) await(id, status string, count int) []*api.Allocation {
	a.t.Helper()
	var matching []string
	eventually(a.t, func() error {
		matching = nil
		seen := ""
		for _, alloc := range a.allocs(id) {
			seen += fmt.Sprintf("\n%s %s: %s", alloc.Name, alloc.ClientStatus, alloc.ClientDescription)
			if alloc.ClientStatus == status {
				matching = append(matching, alloc.ID)
			}
		}
		if len(matching) != count {
			return fmt.Errorf("job %s has %d allocations %s, not %d:%s", id, len(matching), status, count, seen)
		}
		return nil
	})
	allocs := make([]*api.Allocation, count)
	for i, allocID := range matching {
		var err error
		allocs[i], _, err = a.api.Allocations().Info(allocID, nil)
		must.NoError(a.t, err)
	}
	return allocs
}

// mustBeUntouched checks that an allocation is its job's only one, and runs without ever having restarted.
func (a *agent) mustBeUntouched(alloc *api.Allocation) {
	a.t.Helper()
	all := a.allocs(alloc.JobID)
	must.Len(a.t, 1, all)
	must.Eq(a.t, alloc.ID, all[0].ID)
	must.Eq(a.t, "running", all[0].ClientStatus)
	must.Zero(a.t, all[0].TaskStates["t"].Restarts)
}

// hostPort returns the host's side of an allocation's first port.
func hostPort(alloc *api.Allocation) string {
	port := alloc.AllocatedResources.Shared.Ports[0]
	return fmt.Sprintf("%s:%d", port.HostIP, port.Value)
}
