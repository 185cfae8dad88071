package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// checkedWeb is a service that is healthy if its script serves.
func checkedWeb(script, update string) job {
	return job{name: "web", count: 2, script: script, group: fmt.Sprintf(`network {
	  port "http" {}
	}
	service {
	  name     = "web"
	  provider = "nomad"
	  port     = "http"
	  check {
	    type     = "http"
	    path     = "/"
	    interval = "1s"
	    timeout  = "1s"
	  }
	}
	migrate { min_healthy_time = "200ms" }
	update {
	  min_healthy_time = "200ms"
	  %s
	}`, update)}
}

// mustAllSay checks that exactly a job's replicas run, and that each gives a greeting.
func (a *agent) mustAllSay(id string, count int, greeting string) {
	a.t.Helper()
	for _, alloc := range a.await(id, "running", count) {
		answers(a.t, hostPort(alloc), greeting+" from")
	}
}

func TestCanaryIsPromotedAndABadVersionFails(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	must.StrContains(t, a.berth("job", "run", a.file(checkedWeb(serveWeb("One"), "canary = 1"))), "Deployment completed successfully")
	must.StrContains(t, a.berth("job", "run", a.file(checkedWeb(serveWeb("Two"), "canary = 1"))), "berth deployment promote")
	a.await("web", "running", 3)
	must.StrContains(t, a.berth("job", "status", "web"), "requires manual promotion")
	must.StrContains(t, a.berth("job", "explain", "web"), "AwaitingPromotion: 2 replicas")
	must.StrContains(t, a.exits(1, program("berth"), "job", "scale", "web", "3"), "job scaling blocked due to active deployment")
	must.StrContains(t, a.berth("job", "promote", "web"), "Deployment completed successfully")
	a.mustAllSay("web", 2, "Two")

	deaf := checkedWeb("exec sleep 600", "healthy_deadline = \"2s\"\nprogress_deadline = \"0s\"")
	output := a.exits(1, program("berth"), "job", "run", a.file(deaf))
	must.StrContains(t, output, "is unhealthy")
	must.StrContains(t, output, "Failed due to unhealthy allocations")
	must.StrContains(t, a.berth("job", "explain", "web"), "DeploymentFailed: 1 replica")

	must.StrContains(t, a.berth("job", "history", "-p", "web"), "sleep 600")
	a.berth("job", "revert", "web", "0")
	a.berth("job", "promote", "web")
	a.mustAllSay("web", 2, "One")
	must.Eq(t, 3, strings.Count(a.berth("deployment", "list"), "Deployment completed successfully"))
}

func TestNomadCLISteersDeploymentsAndDrains(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev", "-acl-enabled", "-insecure").start()
	token, _, err := a.api.ACLTokens().Bootstrap(nil)
	must.NoError(t, err)
	a.api.SetSecretID(token.SecretID)
	run := func(args ...string) string {
		return a.succeed("env", append([]string{"NOMAD_TOKEN=" + token.SecretID, nomad}, args...)...)
	}
	must.StrContains(t, a.exits(1, nomad, "deployment", "list"), "Permission denied")

	must.StrContains(t, run("job", "run", a.file(checkedWeb(serveWeb("One"), ""))), "Deployment completed successfully")
	second := a.file(checkedWeb(serveWeb("Two"), "canary = 1"))
	run("job", "run", "-detach", second)
	var id string
	eventually(t, func() error {
		d, _, err := a.api.Jobs().LatestDeployment("web", nil)
		if err != nil || d.JobVersion != 1 || d.TaskGroups["g"].HealthyAllocs != 1 {
			return fmt.Errorf("the canary is not healthy: %+v, %w", d, err)
		}
		id = d.ID
		return nil
	})
	must.StrContains(t, run("deployment", "list"), id[:8])
	run("deployment", "pause", id[:8])
	must.StrContains(t, run("deployment", "status", id), "Deployment is paused")
	run("deployment", "resume", "-detach", id)
	must.StrContains(t, run("deployment", "promote", id), "Deployment completed successfully")
	a.mustAllSay("web", 2, "Two")
	must.StrContains(t, run("job", "status", "web"), "Latest Deployment")
	must.StrContains(t, run("job", "history", "-p", "web"), "Stable      = true")
	must.StrContains(t, run("job", "revert", "web", "0"), "Deployment completed successfully")
	must.StrContains(t, run("job", "deployments", "web"), id[:8])

	run("operator", "scheduler", "set-config", "-preempt-service-scheduler=true")
	must.StrContains(t, run("operator", "scheduler", "get-config", "-json"), `"ServiceSchedulerEnabled": true`)

	must.StrContains(t, run("node", "drain", "-enable", "-self", "-yes", "-deadline", "1s"), "Drain complete")
	a.await("web", "running", 0)
	run("node", "eligibility", "-enable", "-self")
	a.mustAllSay("web", 2, "One")
	run("job", "stop", "-detach", "-purge", "web")
	a.await("web", "running", 0)
}

func TestDrainSaysWhyAServiceStays(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.berth("job", "run", a.file(job{name: "web"}))
	drain := a.spawn(program("berth"), "node", "drain", "-enable", "-self")
	eventuallyShows(t, `Job "web" stays until there is room`, drain.output)
	a.berth("node", "drain", "-enable", "-self", "-force")
	must.Zero(t, drain.wait())
	must.StrContains(t, drain.output(), "NodeIneligible")
	must.StrContains(t, drain.output(), "Drain complete")
}

func TestSystemJobPreemptsForItsPort(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	const port = "network {\nport \"http\" { static = 8080 }\n}"
	a.submit(job{name: "lesser", group: port, script: serveWeb("Lesser")})
	answers(t, hostPort(a.await("lesser", "running", 1)[0]), "Lesser")

	greater := job{name: "greater", kind: "system", group: port + "\n" + `restart { attempts = 0 }`, script: serveWeb("Greater")}
	file := writeFile(t, a.path("greater.hcl"), strings.Replace(greater.String(), "type =", "priority = 90\ntype =", 1))
	must.StrContains(t, a.exits(1, program("berth"), "job", "plan", file), "would preempt 1 allocation")
	a.berth("job", "run", "-detach", file)
	a.mustAllSay("greater", 1, "Greater")
	a.shows("PortInUse", "job", "status", "lesser")
}
