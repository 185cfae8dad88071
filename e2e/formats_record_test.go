package e2e

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

var recordFormat = flag.String("record-format", "", "write a fixture of today's formats under this `number`")

// recordFormatVariable carries the flag into the test's namespaces.
const recordFormatVariable = "BERTH_E2E_RECORD_FORMAT"

// TestRecordFixture fills a real agent with a bit of everything, and keeps what it wrote.
func TestRecordFixture(t *testing.T) {
	number := cmp.Or(*recordFormat, os.Getenv(recordFormatVariable))
	if number == "" {
		t.Skip("it runs only with -record-format")
	}
	must.NoError(t, os.Setenv(recordFormatVariable, number)) //nolint:usetesting // t.Setenv cannot be used in a parallel test
	if !isolated(t) {
		return
	}
	dir := filepath.Join(fixtures, number)
	must.NoError(t, os.Mkdir(dir, 0o755), must.Sprint("a released format's fixture is never made again"))

	a := fixtureAgent(t, "-server", "-client")
	a.disguiseMachine()
	a.equipFixtureClient()
	a.start().bootstrapFixtureToken()
	a.fill()

	a.kill()
	a.pack(filepath.Join(dir, "client.tar.gz"), "data/client", "data/alloc", "volumes")
	server := fixtureAgent(t, "-server").start()
	answers := server.answersToRecord()
	server.berth("operator", "snapshot", "save", filepath.Join(dir, "state.snap"))
	must.Zero(t, server.process.end(syscall.SIGTERM))
	a.pack(filepath.Join(dir, "server.tar.gz"), "data/server")
	must.NoError(t, os.WriteFile(filepath.Join(dir, "answers.json"), answers, 0o644))
	a.start().stopEveryJob()
}

// disguiseMachine keeps the host's name, processor, kernel and resolver out of the fixture.
func (a *agent) disguiseMachine() {
	a.wrapper = []string{"unshare", "--uts", "sh", "-c", `echo one >/proc/sys/kernel/hostname && exec "$@"`, "-"}
	for path, text := range map[string]string{
		"/proc/cpuinfo":              "processor : 0\nmodel name : Example\ncpu MHz : 1000\n",
		"/proc/sys/kernel/osrelease": "6.1.0\n",
		"/etc/resolv.conf":           "nameserver 192.0.2.53\n",
		"/etc/hosts":                 "127.0.0.1 localhost\n",
	} {
		a.succeed("mount", "--bind", writeFile(a.t, a.path(filepath.Base(path)), text), path)
	}
}

func (a *agent) fill() {
	run := func(line string, args ...string) { a.berth(append(strings.Fields(line), args...)...) }
	run("namespace apply -description Staging staging")
	run("node pool apply", writeFile(a.t, a.path("spare.hcl"), `node_pool "spare" { description = "Spare machines" }`))
	run("acl policy apply readers", writeFile(a.t, a.path("readers.hcl"), `namespace "*" { policy = "read" }`))
	run("acl token create -name reader -policy readers")
	run("var put nomad/jobs/web password=opensesame")
	run("var put -namespace staging app/settings greeting=grüezi")
	a.applyPools(pool{name: "backend", addresses: "10.60.0.10-10.60.0.19"})
	a.awaitNetwork("backend")
	a.shows("Nodes Healthy       = 1/1", "plugin", "status", "dirs")
	run("volume create", a.volumeFile("data", soleWriter, `zones = ["a"]`))

	const lasting, restart = "echo started; exec sleep 600", "\nrestart { delay = \"10ms\" }\n"
	web := job{name: "web", script: lasting, group: onBackend("") + restart + `update { canary = 1 }
		service {
		  name     = "web"
		  provider = "nomad"
		  tags     = ["public"]
		}`}
	run("job run", a.file(web))
	web.script += " # the second version"
	run("job run", a.file(web))
	run("job run", a.file(job{name: "db", script: lasting, group: csiVolume("data", "data", soleWriter, "") + restart + `network {
		  port "sql" {}
		}`}))
	a.submit(job{name: "report", kind: "batch", script: "echo started"})
	a.submit(job{name: "waiting", kind: "batch", group: onNetwork("cni/absent")})
	a.await("report", "complete", 1)
	a.awaitInstances("web", "passing", "passing")
	a.awaitUsage("backend", usage{Total: 10, Used: 2, Free: 8})
}

// pack leaves out what a reboot would take: sockets, and the contents of mounts.
func (a *agent) pack(archive string, paths ...string) {
	a.succeed("tar", slices.Concat([]string{
		"-czf", archive, "-C", a.dir, "--sort=name", "--numeric-owner", "--one-file-system", "--exclude=*.sock", "--exclude=netns",
	}, paths)...)
}

// answersToRecord returns a JSON object with a line for each path's answer.
func (a *agent) answersToRecord() []byte {
	answers := map[string]any{}
	for path := range strings.FieldsSeq(`/v1/job/web/versions /v1/job/web/submission?version=1 /v1/service/web /v1/ipam/pool/backend
		/v1/var/nomad/jobs/web /v1/var/app/settings?namespace=staging /v1/volume/csi/data /v1/acl/policy/readers /v1/ipam/claims
		/v1/evaluations /v1/deployments /v1/namespaces /v1/node/pools /v1/acl/tokens /v1/operator/keyring/keys`) {
		answers[path] = a.answer(path)
	}
	for list, one := range map[string]string{"/v1/jobs": "/v1/job/", "/v1/allocations": "/v1/allocation/", "/v1/nodes": "/v1/node/"} {
		answers[list] = a.answer(list)
		for _, item := range answers[list].([]any) {
			path := fmt.Sprint(one, item.(map[string]any)["ID"])
			answers[path] = a.answer(path)
		}
	}
	var lines []string
	for _, path := range slices.Sorted(maps.Keys(answers)) {
		text, err := json.Marshal(answers[path])
		must.NoError(a.t, err)
		must.NotEq(a.t, "[]", string(text), must.Sprint(path))
		lines = append(lines, fmt.Sprintf("%q: %s", path, text))
	}
	return []byte("{\n" + strings.Join(lines, ",\n") + "\n}\n")
}
