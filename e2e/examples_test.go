package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// checkout makes the working directory look like the checkout after `make build`.
func checkout(t *testing.T) {
	dir := t.TempDir()
	must.NoError(t, os.CopyFS(dir+"/examples", os.DirFS("../examples")))
	must.NoError(t, os.CopyFS(dir+"/scripts", os.DirFS("../scripts")))
	must.NoError(t, os.Chdir(dir)) // the test has its process to itself
	must.NoError(t, os.Mkdir(".build", 0o755))
	must.NoError(t, os.Symlink(program("hello"), ".build/hello"))
	must.NoError(t, os.Symlink(program("berth"), "berth"))
	must.NoError(t, os.Symlink(testenv.CNIPlugins(t), ".build/cni"))
}

func TestExamples(t *testing.T) {
	if !isolated(t) {
		return
	}
	checkout(t)
	a := devAgent(t)
	a.berth("job", "run", "examples/web.nomad.hcl")
	a.shows("Listening on http://172.26.64.", "alloc", "logs", "-job", "web")
	address := strings.TrimPrefix(strings.TrimSpace(a.berth("alloc", "logs", "-job", "web")), "Listening on http://")
	answers(t, address, "Hello from web.web[0] at "+address)

	must.StrContains(t, a.exits(2, program("berth"), "job", "run", "examples/waiting.nomad.hcl"), "NetworkNotFound")
	a.succeed("cp", "examples/backend.conflist", a.path("cni"))
	a.await("waiting", "running", 5)
	a.shows("PoolExhausted", "job", "explain", "waiting")
}

func TestDemo(t *testing.T) {
	if !isolated(t) {
		return
	}
	checkout(t)
	here, scratch := localhost(t), t.TempDir()
	here.env = []string{"TMPDIR=" + scratch}
	demo := here.spawn("scripts/demo")
	eventuallyShows(t, "Press Ctrl-C", demo.output)
	for _, want := range []string{"in network mode bridge", "Hello from web.web[0] at 172.26.64.", "NetworkNotFound"} {
		must.StrContains(t, demo.output(), want)
	}
	must.Zero(t, demo.end(os.Interrupt))
	left, err := os.ReadDir(scratch)
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}
