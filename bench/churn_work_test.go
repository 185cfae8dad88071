//go:build linux

package bench

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// churnService is replaced by each new value of ROUND.
const churnService = `
job %q {
  datacenters = [%q]
  group "app" {
    count = %d
    update {
      max_parallel     = 100
      min_healthy_time = "1ms"
      health_check     = "task_states"
    }
    network {
      mode = %q
      port "http" {}
    }
    service {
      name     = "app"
      provider = "nomad"
      port     = "http"
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "cat local/setting; exec sleep 3600"]
      }
      env { ROUND = "%d" }
      template {
        destination = "local/setting"
        data        = "{{ with nomadVar \"nomad/jobs\" }}{{ .round }}{{ end }}"
        change_mode = "noop"
      }
      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}`

// churn is the work of BenchmarkChurn. Every step waits for its effect, so a
// cluster that does nothing cannot pass for one that leaks nothing.
type churn struct{ cluster }

func startChurn(b *testing.B) *churn {
	c := &churn{cluster{b: b}}
	c.until(func() bool {
		var nodes []struct{}
		return c.try(http.MethodGet, `/v1/nodes?filter=Status=="ready"`, nil, &nodes) == nil && len(nodes) == simulatedNodes+1
	})
	parent := briefJob("parent", "real", 1)
	parent.ParameterizedJob = &structs.ParameterizedJobConfig{}
	c.submit(parent)
	return c
}

// round spreads the steps that start real processes over several rounds.
func (c *churn) round(n int) {
	c.writeVariables(n)
	c.update("simulated", "dc1", 40, "host", n)
	c.run(complete, briefJob(fmt.Sprint("batch-", n), "dc1", 20))
	switch n % 5 {
	case 0:
		c.update("real", "real", 1, []string{"host", "bridge"}[n/5%2], n)
	case 1:
		c.run(complete, briefJob(fmt.Sprint("real-batch-", n), "real", 1))
	case 2:
		var child api.JobDispatchResponse
		c.call(http.MethodPut, "/v1/job/parent/dispatch", api.JobDispatchRequest{Payload: []byte("payload")}, &child)
		c.await(complete, briefJob(child.DispatchedJobID, "real", 1))
	case 3:
		c.purge(fmt.Sprint("purged-", n), n)
	case 4:
		c.dropStreams()
	}
}

func complete(counts structs.TaskGroupSummary) int { return counts.Complete }

func briefJob(id, datacenter string, count int) *structs.Job {
	job := jobOf(id, count)
	job.Type, job.Datacenters = structs.JobTypeBatch, []string{datacenter}
	job.TaskGroups[0].Tasks[0].Config = map[string]any{"command": "/bin/echo", "args": []string{id}}
	return job
}

func (c *churn) writeVariables(n int) {
	variable := api.Variable{Items: map[string]string{"round": fmt.Sprint(n), "filler": strings.Repeat("x", 1000)}}
	c.call(http.MethodPut, "/v1/var/nomad/jobs", variable, nil)
	c.call(http.MethodPut, fmt.Sprint("/v1/var/brief/", n), variable, nil)
	must.NoError(c.b, apiclient.Client{Address: "http://127.0.0.1:4646", HTTP: web}.Delete(c.b.Context(), fmt.Sprint("var/brief/", n), nil, nil))
}

func (c *churn) update(id, datacenter string, count int, mode string, n int) {
	var job structs.Job
	c.call(http.MethodPut, "/v1/jobs/parse", api.JobParseRequest{JobHCL: fmt.Sprintf(churnService, id, datacenter, count, mode, n)}, &job)
	var written api.JobWriteResponse
	c.call(http.MethodPut, "/v1/jobs", api.JobRegisterRequest{Job: &job}, &written)
	var latest struct {
		Status                   string
		CreateIndex, ModifyIndex uint64
	}
	c.until(func() bool {
		c.call(http.MethodGet, fmt.Sprintf("/v1/job/%s/deployment?wait=5s&index=%d", id, latest.ModifyIndex), nil, &latest)
		return latest.CreateIndex > written.Index && latest.Status == "successful"
	})
}

// stop returns once the job's tasks have ended, unless the server is past asking.
func (c *churn) stop(id string) {
	if c.try(http.MethodDelete, "/v1/job/"+id, nil, nil) == nil {
		c.await(placed, jobOf(id, 0))
	}
}

// purge removes one job while it runs, and another while it waits for a node that never comes.
func (c *churn) purge(id string, n int) {
	c.update(id, "dc1", 10, "host", n)
	waiting := briefJob(id+"-waiting", "nowhere", 1)
	c.run(func(counts structs.TaskGroupSummary) int { return counts.Queued }, waiting)
	c.call(http.MethodDelete, "/v1/job/"+id+"?purge=true", nil, nil)
	c.call(http.MethodDelete, "/v1/job/"+waiting.ID+"?purge=true", nil, nil)
}

// dropStreams leaves in the middle of each kind of long request, at either agent.
func (c *churn) dropStreams() {
	type alloc struct{ ID, ClientStatus string }
	var allocs []alloc
	c.call(http.MethodGet, "/v1/job/real/allocations", nil, &allocs)
	i := slices.IndexFunc(allocs, func(a alloc) bool { return a.ClientStatus == structs.AllocClientRunning })
	must.NonNegative(c.b, i, must.Sprint("the real service does not run"))
	for _, agent := range []string{"http://127.0.0.1:4646", "http://127.0.0.1:4656"} {
		for _, path := range []string{"/v1/event/stream", "/v1/client/fs/logs/" + allocs[i].ID + "?task=app&type=stdout&follow=true"} {
			stream, err := web.Get(agent + path)
			must.NoError(c.b, err)
			must.Eq(c.b, http.StatusOK, stream.StatusCode, must.Sprint(path))
			stream.Body.Close()
		}
		impatient := http.Client{Timeout: 50 * time.Millisecond}
		_, err := impatient.Get(agent + "/v1/jobs?index=1000000000") //nolint:bodyclose // there is no answer
		must.ErrorIs(c.b, err, context.DeadlineExceeded)
	}
}
