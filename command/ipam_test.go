package command

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func poolFile(name, addresses string, prefix int) string {
	return fmt.Sprintf("pool %q {\nnetwork = \"cni/small\"\naddresses = [%q]\nprefix = %d\n}\n", name, addresses, prefix)
}

func TestApplyPools(t *testing.T) {
	startCluster(t)
	berth(t, 0, "ipam pool status", "No address pools")
	berthWithInput(t, poolFile("a", "10.60.0.1-10.60.0.9", 24)+"pool {}", 1, "ipam pool apply -", "<stdin>:6")
	berth(t, 1, "ipam pool status a", `pool "a" not found`)

	berthWithInput(t, poolFile("a", "10.60.0.1-10.60.0.9", 24)+poolFile("six", "fd00:60::/64", 64), 0, "ipam pool apply -",
		`"a": 9 addresses`, `"six": 2^63+ addresses`, "no node offers cni/small")
	berthWithInput(t, poolFile("b", "10.60.0.9", 24), 1, "ipam pool apply -", "<stdin>:1", `overlaps pool "a" at 10.60.0.9`)
	// b comes first, and fits only once a has shrunk.
	berthWithInput(t, poolFile("b", "10.60.0.9", 24)+poolFile("a", "10.60.0.1-10.60.0.8", 24), 0, "ipam pool apply -", `"b": 1 address on`)

	berthWithInput(t, berth(t, 0, "ipam pool status -json"), 0, "ipam pool apply -", `"a": 8 addresses`)
	must.Eq(t, "b\n", berth(t, 0, "ipam pool status -filter Free==1 -t {{range.}}{{.Name}}{{end}}"))
	berth(t, 0, "__complete ipam pool delete s", "six")
	berth(t, 0, "ipam pool delete b", "Deleted")
	berth(t, 1, "ipam pool delete b", "not found")
}

func TestListClaims(t *testing.T) {
	node := apitest.Node(0)
	*node.Network("cni/small") = structs.NodeNetwork{Mode: "cni/small", TakesAddresses: true, NeedsAddresses: true}
	startCluster(t).Add(t, node)
	must.StrNotContains(t, berthWithStderr(t, poolFile("a", "10.60.0.9-10.60.0.10", 24), "ipam pool apply -"), "Warning")
	berth(t, 0, "namespace apply prod")
	berthWithInput(t, webJob, 2, "job run -var count=4 -")
	berthWithInput(t, webJob, 2, "job run -namespace prod -")

	berth(t, 0, "ipam pool status a", "10.60.0.9", "held", "prod", "web.app in default: 2 claims not ready (PoolExhausted)")
	list := func(flags string) (claims []api.AddressClaim) {
		must.NoError(t, json.Unmarshal([]byte(berth(t, 0, "ipam claim list -json "+flags)), &claims))
		return claims
	}
	all := list("")
	must.Len(t, 5, all)
	must.Eq(t, []string{"10.60.0.9", "10.60.0.10"}, []string{all[0].Address, all[1].Address})
	must.Eq(t, all[2:], list("-waiting -pool a -job web"))
	must.Eq(t, all[4:], list("-namespace prod"))
	must.Eq(t, all[:2], list("-filter Ready.Status==true"))
	must.SliceEmpty(t, list("-job we"))
	berth(t, 1, "ipam claim list -pool b", "not found")

	client := apiclient.Client{Address: cli.Setting("ADDR"), Namespace: api.AllNamespaces}
	var paged []api.AddressClaim
	for token, more := "", true; more; more = token != "" {
		var page []api.AddressClaim
		meta, err := client.Get(t.Context(), "ipam/claims", url.Values{"per_page": {"1"}, "next_token": {token}}, &page)
		must.NoError(t, err)
		paged = append(paged, page...)
		token = meta.NextToken
	}
	must.Eq(t, all, paged)

	berth(t, 0, "alloc status "+all[0].AllocID, "10.60.0.9/24  a")
	berth(t, 0, "node status "+node.Name, "2 from pool a")
	berth(t, 1, "node purge "+node.Name, "10.60.0.9 (a)")
}

func berthWithStderr(t *testing.T, stdin, line string) string {
	var output strings.Builder
	must.Zero(t, Run(t.Context(), strings.Fields(line), strings.NewReader(stdin), &output, &output))
	return output.String()
}
