package command

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
)

func TestExplainRoomAndOneNode(t *testing.T) {
	node := apitest.Node(3)
	startCluster(t).Add(t, node)
	writeFile(t, "web.hcl", webJob)

	berth(t, 0, "job explain web.hcl", "nothing waits (1 replica)", "Room for 2 more replicas", "PoolExhausted", "Remedy:")
	berth(t, 0, "job run web.hcl")
	berth(t, 0, "job explain -json web", `"More": 2`)
	berth(t, 0, "job explain -node "+node.Name+" web", "has 1 replica, and passes every check")
	berth(t, 0, "job scale web 3")
	berth(t, 0, "job explain web", "No room for another replica")
	berth(t, 0, "job explain -node "+node.ID[:6]+" -var count=4 web.hcl", "would have 3 replicas, and cannot take another", "PoolExhausted")
	berth(t, 0, "node eligibility -disable "+node.Name)
	berth(t, 0, "job explain -node "+node.Name+" web", "NodeIneligible", "berth node eligibility -enable")
	berth(t, 1, "job explain -node nowhere web", `no node matches "nowhere"`)
}

func TestExplainNamesARemovedGroupThatRunsOn(t *testing.T) {
	const withWorker = `job "web" {
  update { canary = 1 }
  group "app" {
    task "main" {
      driver = "raw_exec"
      config { command = "/bin/old" }
    }
  }
  group "worker" {
    task "main" {
      driver = "raw_exec"
      config { command = "/bin/work" }
    }
  }
}`
	app, _, _ := strings.Cut(withWorker, `group "worker"`)
	startCluster(t).Add(t, apitest.Node(3))
	berthWithInput(t, withWorker, 0, "job run -")

	// Without a trial the group stops at once, so nothing of it waits.
	writeFile(t, "same.hcl", app+"}")
	must.StrNotContains(t, berth(t, 0, "job explain same.hcl"), "worker")

	berthWithInput(t, strings.Replace(app, "/bin/old", "/bin/new", 1)+"}", 0, "job run -")
	berth(t, 0, "job explain web", `Group "worker"`, "CountDeferred: 1 replica")
}
