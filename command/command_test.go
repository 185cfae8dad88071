package command

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/job"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
)

// berth runs a command line, checks its exit code and that its output has each
// of the wanted texts, and returns its stdout.
func berth(t *testing.T, code int, line string, wanted ...string) string {
	t.Helper()
	return berthWithInput(t, "", code, line, wanted...)
}

func berthWithInput(t *testing.T, stdin string, code int, line string, wanted ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	got := Run(t.Context(), strings.Fields(line), strings.NewReader(stdin), &stdout, &stderr)
	output := stdout.String() + stderr.String()
	must.Eq(t, code, got, must.Sprintf("berth %s\n%s", line, output))
	for _, text := range wanted {
		must.StrContains(t, output, text)
	}
	return stdout.String()
}

// isolate gives a test its own directory, and an address at which nothing can listen.
func isolate(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"NAMESPACE", "REGION", "CLI_FORCE_COLOR"} {
		t.Setenv("BERTH_"+name, "")
		t.Setenv("NOMAD_"+name, "")
	}
	t.Setenv("BERTH_ADDR", "")
	t.Setenv("NOMAD_ADDR", "http://127.0.0.1:0")
}

func startCluster(t *testing.T) *apitest.Cluster {
	isolate(t)
	cluster := apitest.Start(t)
	t.Setenv("BERTH_ADDR", cluster.URL)
	return cluster
}

func writeFile(t *testing.T, name, text string) {
	must.NoError(t, os.WriteFile(name, []byte(text), 0o600))
}

const webJob = `variable "count" { default = 1 }
job "web" {
  group "app" {
    count = var.count
    network {
      mode = "cni/small"
      port "http" { to = 80 }
    }
    task "main" {
      driver = "raw_exec"
      config { command = "/bin/true" }
    }
  }
}
`

func TestCommandLine(t *testing.T) {
	isolate(t)
	berth(t, 0, "version", "Berth v")
	berth(t, 0, "-v", "Berth v")
	berth(t, 0, "job run -help", "-check-index index", "Examples:")
	berth(t, 1, "job", "explain")
	berth(t, 1, "job staus -json", `did you mean "status"?`)
	berth(t, 1, "job run -detatch x", "did you mean -detach?")
	berth(t, 1, "job run", "needs FILE")
	berth(t, 255, "plan", "needs FILE")
	berth(t, 1, "job status", "no agent answers at http://127.0.0.1:0", "berth agent -dev")
	berth(t, 0, "__complete job run -det", "-detach")
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		must.NotEq(t, "", cmd.Short, must.Sprint(cmd.CommandPath()))
		if !cmd.HasSubCommands() {
			must.StrContains(t, cmd.Example, cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRootCommand())
}

func TestJobFilesWithoutACluster(t *testing.T) {
	isolate(t)
	berth(t, 0, "job init")
	berth(t, 1, "job init", "already exists")
	berth(t, 0, "job init -short short.hcl")
	berth(t, 0, "validate example.nomad.hcl", "successful", "No agent answers")
	berth(t, 0, "validate short.hcl", "successful")

	writeFile(t, "bad.hcl", strings.Replace(webJob, "var.count", "-1", 1))
	berth(t, 1, "job validate bad.hcl", "bad.hcl:4")
	berth(t, 1, "job run bad.hcl", "bad.hcl:4")
	berth(t, 255, "job plan bad.hcl", "bad.hcl:4")
	berth(t, 0, "job run -output bad.hcl", `"Count": -1`, `"Type": ""`)

	t.Setenv("NOMAD_VAR_count", "7")
	berthWithInput(t, webJob, 0, "job run -output -", `"Count": 7`)
	asJSON := berthWithInput(t, webJob, 0, "job run -output -var count=3 -", `"Count": 3`)
	berthWithInput(t, asJSON, 0, "job validate -json -", "successful")
	berth(t, 1, "job run -var count bad.hcl", "count=VALUE")
}

func TestLifeOfAJob(t *testing.T) {
	node := apitest.Node(2)
	startCluster(t).Add(t, node)
	writeFile(t, "web.hcl", webJob)

	berth(t, 1, "job plan -var count=3 web.hcl", "(3 create)", "1 replica waiting", "PoolExhausted", "-check-index 0 -var count=3 web.hcl")
	berth(t, 0, "job explain -var count=3 web.hcl", "PoolExhausted", "Remedy:")
	berth(t, 2, "job run -var count=3 web.hcl", "web.app[1] placed on "+node.Name, "web.app[1] started", "-> 80", "2 running, 1 waiting")
	berth(t, 0, "job explain we", "1 replica waiting", "1 ruled out, 0 left")
	berth(t, 0, "status web", "Placement Failure", "PoolExhausted", "running")
	berth(t, 0, "node status "+node.Name, "cni/small", "full", "2/2")
	berth(t, 0, "node status -allocs", "cni/small 2/2")
	berth(t, 0, "eval list -status blocked", "queued-allocs")
	berth(t, 0, "eval list -per-page 1", "-page-token")

	var reports []job.Report
	must.NoError(t, json.Unmarshal([]byte(berth(t, 0, "job status -json web")), &reports))
	alloc := reports[0].Allocations[0]
	berth(t, 0, "alloc status "+alloc.ID[:7], alloc.Name, `Task "main" is "running"`)
	must.Eq(t, "web\n", berth(t, 0, "alloc status -t {{.JobID}} "+alloc.ID))
	berth(t, 0, "alloc status -json", alloc.ID)
	berth(t, 0, "status "+alloc.EvalID, "job-register", "Failed Placements")
	berth(t, 1, "alloc logs "+alloc.ID+" other", "name one of main")
	berth(t, 1, "alloc logs web", "add -job")
	berth(t, 0, "__complete alloc status "+alloc.ID[:3], alloc.ID)

	berth(t, 0, "job scale web 2", "scaled to 2")
	berth(t, 0, "job explain web", "nothing waits (2 replicas)")
	berth(t, 0, "job plan -var count=2 web.hcl", "All replicas fit")
	berth(t, 1, "job plan web.hcl", `Count: "2" => "1" (forces destroy)`)
	berth(t, 1, "job run -check-index 1 web.hcl", "was not updated")
	must.Eq(t, webJob, berth(t, 0, "job inspect -hcl -with-vars -version 0 web", "-var count=3"))
	berth(t, 1, "job inspect -version 9 web", "has no version 9")

	berth(t, 1, "job stop we", "-yes")
	berthWithInput(t, "n\n", 0, "job stop we", "was not stopped")
	berthWithInput(t, "y\n", 0, "job stop we", `Job "web" stopped`)
	berth(t, 0, "job status", "(stopped)")
	berth(t, 0, "job stop -purge web")
	berth(t, 1, "job status web", `no job matches "web"`)
}

func TestRunStopsWatchingWhatStaysPending(t *testing.T) {
	node := apitest.Node(100)
	startCluster(t).AddPassive(t, node)
	berthWithInput(t, webJob, 0, fmt.Sprintf("job run -wait 1ms -var count=%d -", progress.MaxReported+1), "21 pending", "Stopped watching after 1ms")

	berth(t, 0, "node eligibility -disable "+node.ID[:5], "ineligible")
	berth(t, 2, "job scale -wait 1ms web app 22", "NodeIneligible")
}

func TestNamespacesAndNodePools(t *testing.T) {
	startCluster(t)
	writeFile(t, "ns.hcl", "name = \"prod\"\nmeta { owner = \"ops\" }\n")
	berth(t, 0, "namespace apply ns.hcl")
	berth(t, 0, "namespace apply -description \x1b[2Jgone prod")
	berth(t, 0, "namespace list", `\x1b[2Jgone`)
	berth(t, 0, "namespace list -json", `"owner": "ops"`)

	berthWithInput(t, webJob, 2, "job run -namespace prod -", "NoNodes", "berth job explain -namespace prod web")
	berth(t, 0, "job status", "No running jobs")
	berth(t, 0, "job status -namespace "+api.AllNamespaces, "prod")
	berth(t, 1, "namespace delete prod", "web")
	berthWithInput(t, webJob, 1, "job validate -namespace none -", "none")

	berthWithInput(t, `node_pool "gpu" { description = "Fast" }`, 0, "node pool apply -")
	berth(t, 0, "node pool list", "Fast")
	berth(t, 0, "node pool delete gpu")
	berth(t, 1, "node pool status gpu", "berth node pool list")
	berth(t, 1, "node pool apply missing.hcl", "no such file")

	berthWithInput(t, `{"Name": "test"}`, 0, "namespace apply -", `Applied namespace "test"`)
	berthWithInput(t, "name = "+strings.Repeat("(", 1000), 1, "namespace apply -", "<stdin>:1: the file is too complex")
}

func TestANodesNameOutranksTheStartOfAnothersID(t *testing.T) {
	nodes := simnode.Generate(2)
	nodes[0].Name = nodes[1].ID[:2]
	startCluster(t).AddPassive(t, nodes...)
	must.Eq(t, nodes[0].ID+"\n", berth(t, 0, "node status -t {{.ID}} "+nodes[0].Name))
	must.Eq(t, nodes[1].ID+"\n", berth(t, 0, "node status -t {{.ID}} "+nodes[1].ID))
}

func TestNodeStatusShowsADrain(t *testing.T) {
	node := apitest.Node(1)
	startCluster(t).AddPassive(t, node)
	berthWithInput(t, webJob, 0, "job run -wait 1ms -")
	berth(t, 0, "node status", "false  eligible")
	berth(t, 0, "node drain -enable -detach "+node.Name)
	berth(t, 0, "node status", "true   ineligible")
	berth(t, 0, "node status "+node.Name, "true, with its deadline at", "The Drain Waits For", "web.")
}
