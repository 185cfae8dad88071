package e2e

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// Deployments, drains, children, variables, policies and tokens have tests of their own with ACLs on.
func TestNomadCLICommandsWithACLs(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	a := startGuardedAgent(t)
	developer := a.tokenWith("developer", `namespace "default" {
		policy       = "write"
		capabilities = ["alloc-node-exec"]
	}`)
	operator := a.tokenWith("operator", `namespace "default" { policy = "read" }
		node { policy = "write" }
		agent { policy = "read" }
		operator { policy = "write" }
		plugin { policy = "read" }`)
	file := a.file(job{name: "web", script: "echo noted >local/note; echo complaint >&2; " + serveWeb("Hello"),
		group: dynamicHTTP + checkedService("web", "") + "scaling {\nmin = 1\nmax = 2\npolicy {\ncheck \"load\" { target = 10 }\n}\n}"})
	must.StrContains(t, a.as(developer, 0, nomad, "job validate", file), "Berth has no autoscaler")
	a.as(developer, 0, nomad, "job run", file)
	alloc := a.await("web", "running", 1)[0]
	expand := strings.NewReplacer("ALLOC", alloc.ID[:8], "EVAL", alloc.EvalID[:8], "NODE", alloc.NodeID[:8],
		"ENDPOINT", hostPort(alloc), "DIR", a.dir).Replace

	for _, step := range []struct{ token, line, want string }{
		{developer, "job inspect -hcl web", "echo noted"},
		{developer, "job inspect web", `"target": 10`},
		{developer, "status web", "ALLOC"},
		{developer, "status ALLOC", "ENDPOINT"},
		{developer, "eval list", "EVAL"},
		{developer, "eval status EVAL", "job-register"},
		{developer, "service info web", "ENDPOINT"},
		{developer, "alloc logs -stderr -tail -n 1 ALLOC", "complaint"},
		{developer, "alloc fs ALLOC t/local", "note"},
		{developer, "alloc fs ALLOC t/local/note", "noted"},
		{developer, "alloc exec ALLOC printenv NOMAD_JOB_NAME", "web"},
		{developer, "alloc signal -s SIGCONT ALLOC", ""},
		{developer, "alloc restart ALLOC", ""},
		{developer, "alloc status ALLOC", "Signaling"},
		{operator, "node status", "NODE"},
		{operator, "node status -verbose -self", "Host Resource Utilization"},
		{operator, "status NODE", "ALLOC"},
		{operator, "node meta apply -node-id NODE rack=r7", ""},
		{operator, "node meta read -node-id NODE", "rack = r7"},
		{operator, "server members", "alive"},
		{operator, "volume status", "No CSI volumes"},
		{operator, "plugin status", "No CSI plugins"},
		{operator, "operator snapshot save DIR/saved.snap", "written"},
		{a.root, "operator raft list-peers", "leader"},
		{a.root, "namespace apply -description Production prod", "applied"},
		{a.root, "namespace status prod", "Production"},
		{a.root, "namespace delete prod", "deleted"},
		{developer, "job scale -detach web 2", "Evaluation ID"},
		{developer, "job scaling-events web", "2      1"},
		{developer, "alloc stop ALLOC", `finished with status "complete"`},
		{a.root, "system gc", ""},
	} {
		line := expand(step.line)
		denied, code := a.try("env", append([]string{"NOMAD_TOKEN=", nomad}, strings.Fields(line)...)...)
		must.NonZero(t, code, must.Sprintf("%s without a token:\n%s", line, denied))
		must.StrContains(t, a.as(step.token, 0, nomad, line), expand(step.want), must.Sprint(line))
	}
	a.await("web", "running", 2)

	a.berth("namespace", "apply", "-description", "Staging", "stage")
	must.StrContains(t, a.berth("namespace", "status", "stage"), "Description = Staging")
	must.StrContains(t, a.as(a.root, 0, nomad, "namespace list"), "stage")
	must.StrNotContains(t, a.as(developer, 0, nomad, "namespace list"), "stage")

	writeFile(t, a.path("volume.hcl"), "type = \"host\"\nname = \"v\"\nplugin_id = \"mkdir\"\n")
	for line, refusal := range map[string]string{
		"volume create DIR/volume.hcl": "declare a host_volume",
		"job tag apply -name good web": "no version tags",
		"job tag unset -name good web": "no version tags",
		"scaling policy list":          "berth job scale",
	} {
		must.StrContains(t, a.as(a.root, 1, nomad, expand(line)), refusal)
	}
}
