package command

import (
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
