package command

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const onBridge = `network { mode = "bridge" }`

// jobOf returns a job file. Its groups are given as pairs of a name and settings.
func jobOf(id string, groups ...string) string {
	text := fmt.Sprintf("job %q {\n", id)
	for i := 0; i < len(groups); i += 2 {
		text += fmt.Sprintf("group %q {\n%s\n", groups[i], groups[i+1]) + `task "main" {
			driver = "raw_exec"
			config { command = "/bin/true" }
		}` + "\n}\n"
	}
	return text + "}\n"
}

var dbJob = jobOf("db", "main", "network {\nmode = \"bridge\"\nport \"sql\" { to = 5432 }\n}", "backup", onBridge)

const dbPolicy = `policy "db" {
  job = "db"
  ingress {
    job   = "api"
    group = "web"
    ports = [5432]
  }
}
`

func TestNetworkPolicies(t *testing.T) {
	startCluster(t)
	const run, apply = "job run -detach -", "network policy apply -"
	berth(t, 0, "namespace apply other")
	berthWithInput(t, dbJob, 0, run)
	berthWithInput(t, jobOf("api", "web", onBridge), 0, "job run -detach -namespace other -")

	berth(t, 0, "network check db db 9090", "open to itself")
	berth(t, 0, "network check -from-namespace other api db sql", "Allowed: api.web in other to db.main in default, port 5432", "declares")
	berth(t, 2, "network check -namespace other -to-namespace default api db 9090", "db.backup", "only the ports that")
	berth(t, 1, "network check api db 5432", `job "api" not found in namespace "default"`)
	berth(t, 1, "network check db db 0", "no number from 1 to 65535")
	berth(t, 1, "network check -to-group x db db 1", `has no group "x"`)

	berthWithInput(t, dbPolicy+"policy \"b\" {\nnamespace = \"prd\"\ningress {}\n}", 1, apply, ":9: ", `"prd": that namespace does not exist`)
	berthWithInput(t, dbPolicy+"policy \"db\" {\nnamespace = \"default\"\ningress {}\n}", 1, apply, ":9: ", "defined twice")
	berth(t, 0, "network policy list", "No network policies")

	berthWithInput(t, dbPolicy, 0, apply, "covers 2 groups", `:1: policy "db": ingress rule 1 names job "api", which does not exist`)
	berthWithInput(t, jobOf("api", "web", onBridge, "worker", onBridge), 0, run)
	berth(t, 2, "network check api db 5432", "Allowed: api.web", "Denied: api.worker", `no ingress rule of policy "db"`)
	berth(t, 0, "network check -from-group web api db 5432", `ingress rule 1 of policy "db"`)
	berth(t, 2, "network check -from-group web api db 9090", "only [5432]")
	berth(t, 2, "network check -json -from-namespace other api db 5432", `"Allowed": false`)
	berth(t, 0, "network policy status db", "job api, group web", "backup")
	berth(t, 0, "job status db", "Covered by policy db")

	listed := berth(t, 0, "network policy list -json")
	berthWithInput(t, listed, 0, apply)
	must.Eq(t, listed, berth(t, 0, "network policy list -json"), must.Sprint("applying it again changes nothing"))

	berthWithInput(t, "policy \"quiet\" {\negress {}\n}", 0, "network policy apply -namespace other -", `in namespace "other"`)
	berth(t, 2, "network check -from-namespace other api db 5432", "Out of the caller, denied")
	berth(t, 0, "job stop -detach -purge -namespace other api")
	berth(t, 1, "namespace delete other", `still has network policy "quiet"`)
	berth(t, 0, "network policy delete db")
	berth(t, 1, "network policy delete db", "not found")
	berth(t, 0, "network check api db 9090")
}

func TestJobsThatPoliciesCannotReachAreTold(t *testing.T) {
	old := apitest.Node(1)
	delete(old.Attributes, structs.AttrNetworkPolicy)
	startCluster(t).Add(t, old)
	const notLimited, notRecognized = `so network policy "db" does not protect`, "cannot tell it from its node"
	api := jobOf("api", "web", "")
	berthWithInput(t, dbJob, 0, "job run -wait 1ms -")
	berthWithInput(t, api, 0, "job run -wait 1ms -")
	berthWithInput(t, dbPolicy, 0, "network policy apply -", notRecognized, "enforces no network policy", old.Name)
	berth(t, 0, "network policy status db", "Where It Is Not Enforced", "older release")
	berth(t, 0, "job status db", "enforces no network policy")
	berth(t, 0, "job status api", notRecognized)
	berthWithInput(t, api, 0, "job run -detach -", notRecognized)
	berth(t, 2, "network check api db sql", notRecognized, "enforces no network policy")

	nodeAddress := old.Attributes["unique.network.ip-address"]
	berthWithInput(t, fmt.Sprintf("policy \"nodes\" {\njob = \"db\"\ningress { cidrs = [%q] }\n}", nodeAddress), 0, "network policy apply -")
	berth(t, 0, "network check api db sql", "(as "+nodeAddress+")")

	onHost := jobOf("db", "main", "")
	berthWithInput(t, onHost, 1, "job plan -", notLimited)
	berthWithInput(t, onHost, 0, "job run -detach -", notLimited)
	berth(t, 0, "job status db", notLimited)
	berthWithInput(t, dbPolicy, 0, "network policy apply -", notLimited)
	berth(t, 0, "network check api db 5432", notLimited)

	connect := onBridge + "\nservice {\nconnect {\nsidecar_service {}\n}\n}"
	berthWithInput(t, jobOf("mesh", "g", connect), 0, "job run -detach -", `backend = "wireguard"`)
	berth(t, 0, "network check mesh mesh 80", `backend = "wireguard"`)
}

func TestNetworkCheckKnowsThePortsOfAllocations(t *testing.T) {
	startCluster(t).Add(t, apitest.Node(1))
	const ports = "network {\nmode = \"bridge\"\nport \"http\" {}\nport \"tls\" {\nstatic = 443\nto = 8443\n}\n}"
	berthWithInput(t, jobOf("idle", "g", "count = 0\n"+ports), 0, "job run -detach -")
	berth(t, 1, "network check idle idle http", "check again once it runs")

	berthWithInput(t, jobOf("web", "g", ports), 0, "job run -wait 1ms -")
	number := strings.TrimSpace(berth(t, 0, "network check -t {{range.Calls}}{{.Port}}{{end}} idle web http"))
	const policy = "policy \"web\" {\njob = \"web\"\ningress { ports = [%s] }\n}"
	berthWithInput(t, fmt.Sprintf(policy, number), 0, "network policy apply -")
	berth(t, 0, "network check idle web http", "ingress rule 1")
	berthWithInput(t, fmt.Sprintf(policy, "8443"), 0, "network policy apply -")
	berth(t, 2, "network check idle web http", "port "+number, "only [8443]")
	berth(t, 2, "network check idle web 443", "judged as one to 8443")

	berthWithInput(t, "policy \"out\" {\negress { cidrs = [\"245.66.0.7\"] }\n}", 0, "network policy apply -", "of the virtual addresses")
}

func TestNetworkPoliciesUnderACLs(t *testing.T) {
	isolate(t)
	t.Setenv("BERTH_ADDR", apitest.StartWith(t, httpapi.Config{ACLEnabled: true}).URL)
	t.Setenv("BERTH_TOKEN", "")
	root := strings.TrimSpace(berth(t, 0, "acl bootstrap -t {{.SecretID}}"))
	token := func(name, rules string) string {
		berthWithInput(t, rules, 0, "acl policy apply "+name+" -")
		return strings.TrimSpace(berth(t, 0, "acl token create -policy "+name+" -t {{.SecretID}}"))
	}
	t.Setenv("BERTH_TOKEN", root+"\r\n")
	submitter := token("submitter", `namespace "default" { policy = "write" }`)
	guard := token("guard", `namespace "default" { capabilities = ["read-job", "write-network-policy"] }`)
	berth(t, 0, "namespace apply hidden")
	berthWithInput(t, jobOf("secret", "g", ""), 0, "job run -detach -namespace hidden -")
	berthWithInput(t, "policy \"theirs\" {\nnamespace = \"hidden\"\ningress { namespace = \"default\" }\n}", 0, "network policy apply -")

	t.Setenv("BERTH_TOKEN", guard)
	naming := func(namespace string) string {
		return fmt.Sprintf("policy \"p\" {\ningress { namespace = %q }\n}\n", namespace)
	}
	berthWithInput(t, naming("default")+"policy \"q\" {\nnamespace = \"hidden\"\negress {}\n}", 1, "network policy apply -", "Permission denied")
	berth(t, 0, "network policy list -namespace *", "No network policies")
	for _, namespace := range []string{"hidden", "absent"} {
		berthWithInput(t, naming(namespace), 0, "network policy apply -")
		must.Eq(t, "[]", strings.TrimSpace(berth(t, 0, "network policy status -t {{.Warnings}} p")))
		berth(t, 1, "network check -to-namespace "+namespace+" api secret 80", "Permission denied")
		berth(t, 1, "network check -from-namespace "+namespace+" nobody api 80", "Permission denied")
	}

	t.Setenv("BERTH_TOKEN", submitter)
	berthWithInput(t, jobOf("api", "web", ""), 0, "job run -detach -")
	must.StrNotContains(t, berth(t, 0, "job status api", `policy "p"`), "hidden")
	berthWithInput(t, naming("default"), 1, "network policy apply -", "needs write-network-policy")
	berth(t, 1, "network policy delete p", "needs write-network-policy")
}
