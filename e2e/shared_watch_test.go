package e2e

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"
)

func TestTasksThatWatchOneVariableKeepTheirOwnRights(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := startGuardedAgent(t)
	put := func(value string) { a.berth("var", "put", "-force", "shared/db", "k="+value) }
	put("first")
	policy := writeFile(t, a.path("shared.hcl"), `namespace "default" { variables { path "shared/*" { capabilities = ["read"] } } }`)
	for _, name := range []string{"stays", "loses"} {
		a.berth("acl", "policy", "apply", "-namespace", "default", "-job", name, name, policy)
		// Each job lists every value that its file has had.
		watcher := job{name: name, script: fmt.Sprintf("while :; do cat local/db >> %s; sleep 0.05; done", a.path(name)), task: `template {
		  destination = "local/db"
		  change_mode = "noop"
		  data        = "{{ (nomadVar \"shared/db\").k }} "
		}`}
		a.berth("job", "run", "-detach", writeFile(t, a.path(name+".nomad.hcl"), watcher.String()))
		a.awaitHostFile(a.path(name), "first")
	}

	// A rotation ends the node's key, and the node gets another.
	a.berth("operator", "root", "keyring", "rotate", "-now")
	put("second")
	a.awaitHostFile(a.path("stays"), "second")
	a.awaitHostFile(a.path("loses"), "second")

	a.berth("acl", "policy", "delete", "loses")
	put("secret")
	a.awaitHostFile(a.path("stays"), "secret")
	eventuallyShows(t, "permission denied", a.process.output)
	must.StrNotContains(t, a.awaitHostFile(a.path("loses"), "second"), "secret")
}
