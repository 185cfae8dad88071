package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/shoenig/test/must"
)

func TestContainersAreUpdatedAndDrainedWithoutAFailedRequest(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	server, drained, spared := c.servers[0], c.clients[0], c.clients[1]
	server.configure("dns", `dns { address = "0.0.0.0" }`)
	for _, client := range c.clients {
		daemon := client.withDocker("")
		daemon.Import("web:1")
		daemon.Import("web:2")
	}
	c.start()
	version := func(image, script, deadline string) string {
		return writeFile(t, server.path("web.nomad.hcl"), fmt.Sprintf(`job "web" {
		  group "g" {
		    count          = 2
		    shutdown_delay = "3s"
		    network {
		      mode = "bridge"
		      port "http" { to = 8080 }
		    }
		    update {
		      auto_revert       = true
		      min_healthy_time  = "200ms"
		      healthy_deadline  = %q
		      progress_deadline = "0s"
		    }
		    migrate { min_healthy_time = "200ms" }
		    %s
		  }
		}`, deadline, checkedService("web", "")+containerTask("web", image, script, "")))
	}
	runsOn := func(image string, clients ...*agent) {
		t.Helper()
		var want, got []string
		for i, alloc := range server.await("web", "running", 2) {
			answers(t, hostPort(alloc), image)
			want = append(want, clients[i].nodeID())
			got = append(got, alloc.NodeID)
		}
		must.SliceContainsAll(t, want, got)
		server.awaitInstances("web", "passing", "passing")
	}

	server.berth("job", "run", version("web:1", serveMark, "1m"))
	runsOn("web:1", drained, spared)
	endRequests := server.requestSteadily("web.service.berth")

	must.StrContains(t, server.berth("job", "run", version("web:2", serveMark, "1m")), "Deployment completed successfully")
	runsOn("web:2", drained, spared)

	// This one answers, but with 404, so a request that reached it would fail.
	output := server.exits(1, program("berth"), "job", "run", version("web:2", "rm /mark; "+serveMark, "3s"))
	must.StrContains(t, output, "is unhealthy")
	must.StrContains(t, output, "rolling back to job version 1")
	server.shows("3 successful", "deployment", "list", "-t", "{{range .}}{{.JobVersion}} {{.Status}}\n{{end}}")
	runsOn("web:2", drained, spared)

	output = server.berth("node", "drain", "-enable", "client1")
	must.StrContains(t, output, "has left")
	must.StrContains(t, output, "Drain complete")
	runsOn("web:2", spared, spared)

	pages := endRequests()
	t.Log("requests by the version that answered:", pages)
	must.Eq(t, []string{"web:1", "web:2"}, slices.Sorted(maps.Keys(pages)))
}
