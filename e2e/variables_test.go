package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// guardedAgent is a dev agent with ACLs on. Its commands and its api carry the management token.
type guardedAgent struct {
	*agent
	root string
}

func startGuardedAgent(t *testing.T) *guardedAgent {
	a := newAgent(localhost(t), "-dev", "-log-level", "debug")
	a.enableACLs()
	a.start()
	root := strings.TrimSpace(a.berth("acl", "bootstrap", "-t", "{{.SecretID}}"))
	a.api.SetSecretID(root)
	a.env = []string{"NOMAD_TOKEN=" + root}
	a.awaitReady()
	return &guardedAgent{a, root}
}

// as runs a command line of a CLI with a token, and checks its exit code.
func (a *guardedAgent) as(secret string, code int, cli, line string, args ...string) string {
	a.t.Helper()
	a.env = []string{"NOMAD_TOKEN=" + secret}
	defer func() { a.env = []string{"NOMAD_TOKEN=" + a.root} }()
	return a.exits(code, cli, slices.Concat(strings.Fields(line), args)...)
}

// tokenWith returns the secret of a new token with a policy of its own.
func (a *guardedAgent) tokenWith(name, rules string) string {
	a.t.Helper()
	a.berth("acl", "policy", "apply", name, writeFile(a.t, a.path(name+".policy.hcl"), rules))
	return strings.TrimSpace(a.berth("acl", "token", "create", "-policy", name, "-t", "{{.SecretID}}"))
}

// awaitHostFile waits until a file that a task writes has some text, and returns all of it.
func (a *agent) awaitHostFile(path, want string) (text string) {
	a.t.Helper()
	eventuallyShows(a.t, want, func() string {
		content, _ := os.ReadFile(path) // it may not be there yet
		text = string(content)
		return text
	})
	return text
}

func TestVariablesFromBothCLIs(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := startGuardedAgent(t)
	dev := a.tokenWith("dev", `namespace "default" { variables { path "app/*" { capabilities = ["read", "write", "destroy"] } } }`)
	a.berth("var", "put", "ops/key", "k=hunter2")

	clis := []string{nomad, program("berth")}
	for i, cli := range clis {
		must.StrContains(t, a.as(dev, 0, cli, "var put -out json app/db password=hunter2"), `"password": "hunter2"`)
		a.as(dev, 1, cli, "var put app/db password=other")
		must.StrContains(t, a.as(dev, 1, cli, "var put ops/key k=v"), "Permission denied")
		must.StrContains(t, a.as(dev, 1, cli, "var get ops/key"), "Permission denied")
		must.StrContains(t, a.as("", 1, cli, "var list"), "Permission denied")
		listed := a.as(dev, 0, cli, "var list -out table")
		must.StrContains(t, listed, "app/db")
		must.StrNotContains(t, listed, "ops/key")

		// Each CLI reads the specification that the other writes.
		spec := regexp.MustCompile(`(?s)namespace .*\}\n`).FindString(a.as(dev, 0, clis[1-i], "var get -out hcl app/db"))
		a.as(dev, 0, cli, "var put", "@"+writeFile(t, a.path("db.nv.hcl"), spec), "user=shop")

		a.as(a.root, 0, cli, "operator root keyring rotate -now -full")
		eventually(t, func() error {
			if keys := a.berth("operator", "root", "keyring", "list", "-t", "{{range .}}{{.Variables}} {{end}}"); !strings.HasPrefix(keys, "2 0") {
				return fmt.Errorf("the keys, newest first, encrypt %s", keys)
			}
			return nil
		})
		must.StrContains(t, a.as(dev, 0, cli, "var get -item password app/db"), "hunter2")
		other := clis[1-i] + " var put -force app/lock k=v"
		must.StrContains(t, a.as(dev, 0, cli, "var lock app/lock", other+" || echo shut out"), "shut out")
		a.as(dev, 0, cli, "var purge app/lock")
		a.as(dev, 1, cli, "var purge -check-index 1 app/db")
		a.as(dev, 0, cli, "var purge app/db")
		a.as(dev, 1, cli, "var get app/db")
	}
	must.StrNotContains(t, a.process.output(), "hunter2")
}

func TestATaskCallsTheAPIWithItsIdentity(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := startGuardedAgent(t)
	for _, path := range []string{"nomad/jobs/web", "nomad/jobs/api", "shared/db"} {
		a.berth("var", "put", path, "k=hunter2")
	}
	events, err := a.api.EventStream().Stream(t.Context(), map[api.Topic][]string{api.TopicService: {"shop"}}, 0, nil)
	must.NoError(t, err)
	awaitEvent := func(wanted string) {
		for got := ""; got != wanted; {
			select {
			case frame := <-events:
				must.NoError(t, frame.Err)
				service, err := frame.Events[0].Service()
				must.NoError(t, err)
				must.Eq(t, "web", service.JobID)
				got = frame.Events[0].Type
			case <-time.After(patience):
				t.Fatalf("no %s came", wanted)
			}
		}
	}
	const service = `network {
	  port "http" {}
	}
	service {
	  name     = "shop"
	  port     = "http"
	  provider = "nomad"
	}`
	web := job{name: "web", group: service, script: "echo $NOMAD_TOKEN > " + a.path("token") + "; exec sleep 600"}.String()
	web = strings.Replace(web, "resources {", "identity { env = true }\nresources {", 1)
	a.berth("job", "run", "-detach", writeFile(t, a.path("web.nomad.hcl"), web))
	task := strings.TrimSpace(a.awaitHostFile(a.path("token"), "\n"))

	must.StrContains(t, a.as(task, 0, nomad, "var get nomad/jobs/web"), "hunter2")
	awaitEvent("ServiceRegistration")
	must.StrContains(t, a.as(task, 0, nomad, "service list -namespace *"), "shop")
	must.StrContains(t, a.as(task, 0, nomad, "service info shop"), "web")
	for _, line := range []string{"var get nomad/jobs/api", "var get shared/db", "var put -force nomad/jobs/web k=v", "eval list", "service delete web 1"} {
		must.StrContains(t, a.as(task, 1, nomad, line), "Permission denied")
	}
	policy := writeFile(t, a.path("shared.hcl"), `namespace "default" { variables { path "shared/*" { capabilities = ["read"] } } }`)
	a.as(a.root, 0, program("berth"), "acl policy apply -namespace default -job web -group other shared", policy)
	a.as(task, 1, nomad, "var get shared/db")
	a.as(a.root, 0, nomad, "acl policy apply -namespace default -job web -group g -task t shared", policy)
	must.StrContains(t, a.as(task, 0, nomad, "var get shared/db"), "hunter2")

	a.stop("web")
	awaitEvent("ServiceDeregistration")
	must.StrContains(t, a.as(task, 1, nomad, "var get nomad/jobs/web"), "its allocation has ended")
}
