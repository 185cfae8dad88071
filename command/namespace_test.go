package command

import (
	"fmt"
	"testing"
)

func TestAMistypedNamespaceIsNamed(t *testing.T) {
	startCluster(t)
	t.Setenv("BERTH_NAMESPACE", "staging")
	berth(t, 0, "namespace apply staging")
	for _, line := range []string{
		"job status", "job status -json", "job stop web", "job history web", "job dispatch web", "status web", "alloc status 12",
		"eval list", "deployment list", "service list", "service info web", "var list", "var get a", "volume status",
		"ipam claim list", "event stream",
	} {
		berth(t, 1, line+" -namespace stagign", `namespace "stagign" does not exist: did you mean "staging"?`)
	}
	berth(t, 0, "job status", "No running jobs")
	berth(t, 0, "node status -namespace stagign")
}

func TestJobsOfADeletedNamespaceCanBePurged(t *testing.T) {
	startCluster(t)
	t.Setenv("BERTH_NAMESPACE", "old")
	berth(t, 0, "namespace apply old")
	berthWithInput(t, `job "nightly" {
	  type = "batch"
	  periodic { crons = ["@yearly"] }
	  group "g" {
	    task "t" {
	      driver = "raw_exec"
	      config { command = "true" }
	    }
	  }
	}`, 0, "job run -detach -")
	berth(t, 0, "job stop -detach nightly")
	berth(t, 0, "namespace delete old")
	berth(t, 0, "job status", "nightly")
	berth(t, 0, "job stop -purge -detach nightly")
	berth(t, 1, "job status", `namespace "old" does not exist`)
}

func TestANamespaceFileLimitsItsJobs(t *testing.T) {
	startCluster(t)
	berth(t, 0, "node pool apply team-1")
	berthWithInput(t, `name = "team"
	capabilities { disabled_network_modes = ["host"] }
	node_pool_config {
	  default = "team-1"
	  allowed = []
	}`, 0, "namespace apply -")
	berth(t, 0, "namespace apply -description Team team") // by name, it keeps its rules
	berth(t, 0, "namespace status team", "Disabled Network Modes", "Allowed Node Pools")
	job := func(head, mode string) string {
		return fmt.Sprintf(`job "j" {
		  %s
		  group "g" {
		    network { mode = %q }
		    task "t" {
		      driver = "raw_exec"
		      config { command = "true" }
		    }
		  }
		}`, head, mode)
	}
	for _, verb := range []string{"validate", "plan", "run -detach"} {
		code := map[bool]int{true: 255, false: 1}[verb == "plan"]
		berthWithInput(t, job("", "host"), code, "job "+verb+" -namespace team -", `does not allow network mode "host"`)
		berthWithInput(t, job(`node_pool = "default"`, "bridge"), code, "job "+verb+" -namespace team -", `does not allow node pool "default"`)
	}
	berthWithInput(t, job("", "bridge"), 0, "job run -detach -namespace team -")
	berth(t, 0, "job status -namespace team j", "team-1")

	for block, complaint := range map[string]string{
		`capabilities { disabled_task_drivers = ["raw-exec"] }`:  `did you mean "raw_exec"?`,
		`capabilities { disabled_task_drivers = ["exec,java"] }`: "list each by itself",
		`capabilities { disabled_network_modes = ["cni/*"] }`:    `no network mode "cni/*"`,
		`node_pool_config { denied = ["def*"] }`:                 `default node pool, "default", is denied`,
		`node_pool_config { denied = ["[a]"] }`:                  "matches no node pool",
		"node_pool_config {\nallowed = []\ndenied = [\"a\"]\n}":  "keep one list",
	} {
		berthWithInput(t, "name = \"bad\"\n"+block, 1, "namespace apply -", complaint)
	}
}
