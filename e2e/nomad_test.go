package e2e

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

func bridgedWeb() job {
	return job{name: "web", script: serveWeb("Hello"), group: `network {
	  mode = "bridge"
	  port "http" { to = 8080 }
	}`}
}

// mustServe checks that bridgedWeb answers on both of its addresses, and that
// holdings sees each kind of thing that must be gone afterwards.
func (a *agent) mustServe(alloc *api.Allocation) {
	a.t.Helper()
	answers(a.t, alloc.NetworkStatus.Address+":8080", "Hello from web.g[0]")
	answers(a.t, hostPort(alloc), "Hello from web.g[0]")
	held := strings.Join(a.holdings(), "\n")
	for _, kind := range []string{"lease ", "namespace ", "link ", "rule "} {
		must.StrContains(a.t, held, kind)
	}
}

func TestNomadCLIRunsAJob(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	file := a.file(bridgedWeb())

	must.StrContains(t, a.succeed(nomad, "job", "validate", file), "Job validation successful")
	must.StrContains(t, a.exits(1, nomad, "job", "plan", file), "All tasks successfully allocated")
	a.succeed(nomad, "job", "run", file)
	alloc := a.await("web", "running", 1)[0]
	a.mustServe(alloc)

	a.succeed(nomad, "job", "plan", file)
	must.StrContains(t, a.succeed(nomad, "job", "inspect", "web"), `"Mode": "bridge"`)
	must.StrContains(t, a.succeed(nomad, "job", "status", "web"), alloc.ID[:8])
	must.StrContains(t, a.succeed(nomad, "alloc", "status", alloc.ID), hostPort(alloc))
	must.StrContains(t, a.succeed(nomad, "node", "status", "-verbose", "-self"), alloc.ID)
	eventuallyShows(t, "Listening on http://"+alloc.NetworkStatus.Address, func() string {
		return a.succeed(nomad, "alloc", "logs", alloc.ID[:8])
	})

	a.succeed(nomad, "job", "stop", "web")
	a.await("web", "complete", 1)
	a.awaitNothingLeft()
}

func TestNomadGoClientRunsAJob(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	jobs := a.api.Jobs()
	web, err := jobs.ParseHCL(bridgedWeb().String(), true)
	must.NoError(t, err)

	validation, _, err := jobs.Validate(web, nil)
	must.NoError(t, err)
	must.SliceEmpty(t, validation.ValidationErrors)
	plan, _, err := jobs.Plan(web, true, nil)
	must.NoError(t, err)
	must.Eq(t, 1, plan.Annotations.DesiredTGUpdates["g"].Place)
	must.MapEmpty(t, plan.FailedTGAllocs)

	_, _, err = jobs.Register(web, nil)
	must.NoError(t, err)
	alloc := a.await("web", "running", 1)[0]
	a.mustServe(alloc)

	stored, _, err := jobs.Info("web", nil)
	must.NoError(t, err)
	must.Eq(t, "running", *stored.Status)
	must.Eq(t, web.TaskGroups[0].Tasks[0].Config, stored.TaskGroups[0].Tasks[0].Config)
	eventuallyShows(t, "Listening on", func() string { return a.stdout(alloc) })

	_, _, err = jobs.Deregister("web", false, nil)
	must.NoError(t, err)
	a.await("web", "complete", 1)
	a.awaitNothingLeft()
}

// stdout reads a task's log with Nomad's client.
func (a *agent) stdout(alloc *api.Allocation) (text string) {
	frames, failures := a.api.AllocFS().Logs(alloc, false, "t", "stdout", "start", 0, nil, nil)
	for {
		select {
		case frame, open := <-frames:
			if !open {
				return text
			}
			text += string(frame.Data)
		case err := <-failures:
			return err.Error()
		}
	}
}
