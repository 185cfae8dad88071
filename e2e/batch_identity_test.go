package e2e

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestLaunchesOfADispatchedJobHaveItsVariablesAndPolicies(t *testing.T) {
	if !isolated(t) {
		return
	}
	a, berth := startGuardedAgent(t), program("berth")
	for _, path := range []string{"nomad/jobs/report", "nomad/jobs/other", "shared/db"} {
		a.berth("var", "put", path, "k=hunter2")
	}
	policy := writeFile(t, a.path("shared.hcl"), `namespace "default" { variables { path "shared/*" { capabilities = ["read"] } } }`)
	a.as(a.root, 0, berth, "acl policy apply -namespace default -job report shared", policy)
	report := job{
		name: "report", kind: "batch", task: "identity { env = true }",
		script: "echo $NOMAD_TOKEN > " + a.path("token") + "; exec sleep 600",
	}.String()
	report = strings.Replace(report, `group "g"`, `parameterized {}
	periodic {
	  crons            = ["* * * * * * *"]
	  prohibit_overlap = true
	}
	group "g"`, 1)
	a.berth("job", "run", "-detach", writeFile(t, a.path("report.nomad.hcl"), report))
	a.berth("job", "dispatch", "-detach", "report")
	task := strings.TrimSpace(a.awaitHostFile(a.path("token"), "\n"))

	must.StrContains(t, a.as(task, 0, berth, "var get nomad/jobs/report"), "hunter2")
	must.StrContains(t, a.as(task, 0, berth, "var get shared/db"), "hunter2")
	must.StrContains(t, a.as(task, 1, berth, "var get nomad/jobs/other"), "Permission denied")
}
