package e2e

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// enableACLs gives a server the key file that they need, too.
func (a *agent) enableACLs() {
	key := writeFile(a.t, a.path("keyring.key"), base64.StdEncoding.EncodeToString(make([]byte, 32)))
	a.configure("acl", fmt.Sprintf("acl { enabled = true }\nserver { keyring_key_file = %q }", key))
}

func TestACLsFromBothCLIs(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev", "-log-level", "debug")
	a.enableACLs()
	a.start()
	field := func(output, name string) string {
		match := regexp.MustCompile(name + ` += (\S+)`).FindStringSubmatch(output)
		must.NotNil(t, match, must.Sprint(output))
		return match[1]
	}
	policy := writeFile(t, a.path("developers.hcl"), `namespace "default" { policy = "write" }`)
	var secrets []string
	var root string

	for i, cli := range []string{nomad, program("berth")} {
		as := func(secret string, code int, line string, args ...string) string {
			t.Helper()
			a.env = []string{"NOMAD_TOKEN=" + secret}
			return a.exits(code, cli, slices.Concat(strings.Fields(line), args)...)
		}
		if i > 0 {
			index := regexp.MustCompile(`reset index: (\d+)`).FindStringSubmatch(as("", 1, "acl bootstrap"))[1]
			writeFile(t, a.path("data", "server", "acl-bootstrap-reset"), index)
		}
		root = field(as("", 0, "acl bootstrap"), "Secret ID")
		a.api.SetSecretID(root)
		as(root, 0, "acl policy apply -description Developers developers", policy)
		must.StrContains(t, as(root, 0, "acl policy list"), "Developers")
		must.StrContains(t, as(root, 0, "acl policy info developers"), `policy = "write"`)

		created := as(root, 0, "acl token create -name deploy -policy nothing -ttl 1h")
		accessor, secret := field(created, "Accessor ID"), field(created, "Secret ID")
		secrets = append(secrets, root, secret)
		name := []string{"first", "second"}[i]
		file := a.file(job{name: name, script: "echo greetings; exec sleep 600"})
		must.StrContains(t, as("", 1, "job run", file), "Permission denied")
		must.StrContains(t, as(secret, 1, "job run", file), "Permission denied")

		as(root, 0, "acl token update -policy developers", accessor)
		must.Eq(t, accessor, field(as(secret, 0, "acl token self"), "Accessor ID"))
		as(secret, 0, "job run", file)
		alloc := a.await(name, "running", 1)[0]
		must.StrContains(t, as(secret, 0, "job status", name), alloc.ID[:8])
		must.StrContains(t, as(secret, 0, "alloc status", alloc.ID), "running")
		eventuallyShows(t, "greetings", func() string { return as(secret, 0, "alloc logs", alloc.ID) })
		must.StrContains(t, as(secret, 1, "node status"), "Permission denied")
		as(secret, 0, "job stop", name)

		must.StrContains(t, as(root, 0, "acl token list"), accessor)
		must.StrNotContains(t, as(root, 0, "acl token info", accessor), secret)
		as(root, 1, "acl token info", secret)
		must.StrContains(t, as(root, 1, "acl token create -role-name ops"), "no ACL roles")
		as(root, 0, "acl token delete", accessor)
		as(root, 0, "acl policy delete developers")
		must.StrContains(t, as(secret, 1, "job status"), "Permission denied")
	}

	a.env = []string{"NOMAD_TOKEN=" + root} // for the clean-up
	log := a.process.output()
	must.StrContains(t, log, "[DEBUG]")
	for _, secret := range secrets {
		must.StrNotContains(t, log, secret)
	}
}
