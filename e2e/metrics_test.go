package e2e

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/cloud/aws/ec2fake"
	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestMetricsServeTheAlertRules(t *testing.T) {
	if !isolated(t) {
		return
	}
	promtool := testenv.Program(t, "promtool")
	a := newAgent(localhost(t), "-dev")
	a.succeed("env", "-C", a.dir, program("berth"), "tls", "ca", "create")
	a.succeed("env", "-C", a.dir, program("berth"), "tls", "cert", "create", "-server")
	_, cloudBlock := serveEC2(t, "127.0.0.1", ec2fake.Options{})
	a.configure("cloud", cloudBlock)
	a.configure("more", `client { attachment_slots = 4 }
		tls {
		  rpc       = true
		  ca_file   = "`+a.path("nomad-agent-ca.pem")+`"
		  cert_file = "`+a.path("global-server-nomad.pem")+`"
		  key_file  = "`+a.path("global-server-nomad-key.pem")+`"
		}`)
	a.addNetwork("small", "10.88.0.0/30")
	a.start()
	a.berth("ipam", "pool", "apply", writeFile(t, a.path("pool.hcl"), `pool "spare" {
		  network   = "cni/spare"
		  addresses = ["10.60.0.0/28"]
		  prefix    = 24
		}`))
	a.submit(job{name: "three", count: 3, group: onNetwork("cni/small")})

	var served string
	scrape := func() string {
		response, err := http.Get("http://127.0.0.1:4646/v1/metrics?format=prometheus")
		must.NoError(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		must.NoError(t, err)
		served = string(text)
		return served
	}
	for _, line := range []string{
		`berth_scheduler_replicas_waiting{reason="PoolExhausted"} 2`, "berth_scheduler_jobs_blocked 1", "berth_scheduler_queue_depth 0",
		"berth_scheduler_placements_total 1", "berth_raft_leader 1", "berth_raft_voters 1",
		`berth_nodes{status="ready"} 1`, `berth_nodes_attachment_slots{state="free",zone=""} 4`, `berth_nodes_cpu_mhz{state="used",zone=""} 20`,
	} {
		eventuallyShows(t, "\n"+line+"\n", scrape)
	}
	must.RegexMatch(t, regexp.MustCompile("berth_scheduler_placement_seconds_count [1-9]"), served)
	a.succeed("sh", "-c", `grep berth_ "$1" | "$0" check metrics`, promtool, writeFile(t, a.path("metrics"), served))

	names := regexp.MustCompile(`\bberth_[a-z_]+`)
	rules, err := os.ReadFile("../examples/prometheus/alerts.yml")
	must.NoError(t, err)
	for _, name := range names.FindAllString(string(rules), -1) {
		must.RegexMatch(t, regexp.MustCompile("(?m)^"+name+"[ {]"), served)
	}
	manual, err := os.ReadFile("../docs/monitoring.md")
	must.NoError(t, err)
	for line := range strings.Lines(served) {
		if name := names.FindString(line); name != "" && strings.HasPrefix(line, "# TYPE") {
			must.StrContains(t, string(manual), "`"+name+"`")
		}
	}
}
