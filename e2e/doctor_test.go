package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/ops/doctor"
)

// examine runs the doctor with an agent's configuration, and returns each check's status and message.
func (a *agent) examine(exitCode int, flags ...string) map[string]string {
	a.t.Helper()
	var report doctor.Report
	args := append([]string{"-u", "DOCKER_HOST", program("berth"), "doctor", "-json", "-config", a.path("conf")}, flags...)
	must.NoError(a.t, json.Unmarshal([]byte(a.exits(exitCode, "env", args...)), &report))
	found := map[string]string{}
	for _, finding := range report {
		found[finding.Check] += fmt.Sprintf("%s: %s\n", finding.Status, finding.Message)
	}
	return found
}

func TestDoctor(t *testing.T) {
	if !isolated(t) {
		return
	}
	server, host := devAgent(t), newAgent(localhost(t))
	host.configure("join", `client {
		  enabled           = true
		  network_interface = "lo"
		  servers           = ["127.0.0.1:4647", "127.0.0.1:4999"]
		}`)
	host.addNetwork("good", "10.88.0.0/29")
	found := host.examine(0)
	must.StrContains(t, found["server 127.0.0.1:4647"], "ok: it answers")
	must.StrContains(t, found["server 127.0.0.1:4999"], "warning: ")
	must.StrContains(t, found["http port"], "warning: 127.0.0.1:4646 is in use")
	must.StrContains(t, found["network cni/good"], "ok: ready, with 5 addresses")
	must.StrContains(t, found["driver docker"], "skipped: ")

	host.addNetwork("odd", "10.89.0.0/24", `{"type": "rare-plugin"}`)
	writeFile(t, host.path("cni", "broken.conflist"), "{")
	host.configure("faults", fmt.Sprintf(`region = "elsewhere"
		client { alloc_dir = %q }
		plugin "docker" { config { endpoint = %q } }
		plugin "exec" { config { runtime = "rare-runtime" } }`, host.path("cni", "broken.conflist", "alloc"), "unix://"+host.path("none.sock")))
	must.StrContains(t, host.examine(1)["alloc_dir"], "is not a directory")
	found = host.examine(1, "-alloc-dir", host.path("alloc"))
	for check, want := range map[string]string{
		"server 127.0.0.1:4647": "change region", "network cni/odd": "rare-plugin", "CNI file": "broken.conflist",
		"driver docker": "start it, or set endpoint", "driver exec": "rare-runtime",
	} {
		must.StrHasPrefix(t, "failure: ", found[check], must.Sprint(check))
		must.StrContains(t, found[check], want)
	}

	host.configure("cores", `client { reservable_cores = "4000" }`)
	must.StrHasPrefix(t, "failure: reservable_cores", host.examine(1, "-alloc-dir", host.path("alloc"))["cores"])

	host.configure("typo", `datacentre = "a"`)
	must.StrContains(t, host.examine(1)["configuration"], "typo.hcl:1")

	for _, dir := range []string{"data", "alloc"} {
		_, err := os.Stat(host.path(dir))
		must.ErrorIs(t, err, os.ErrNotExist)
	}
	nodes, _, err := server.api.Nodes().List(nil)
	must.NoError(t, err)
	must.Len(t, 1, nodes)
}
