package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

// newPooledCluster has two clients, whose cni/backend is one link with the test.
func newPooledCluster(t *testing.T, servers int) *cluster {
	c, here := newCluster(t, servers, 2), localhost(t)
	ip := func(h *host, args string) { h.succeed("ip", strings.Fields(args)...) }
	ip(here, "link add pooled up type bridge")
	ip(here, "address add 10.60.0.254/24 dev pooled")
	ip(here, "address add fd00:60::fe/64 dev pooled nodad")
	// The test remembers where an address was until it is told otherwise.
	ip(here, "ntable change name arp_cache dev pooled base_reachable 3600000")
	ip(here, "ntable change name ndisc_cache dev pooled base_reachable 3600000")
	for i, client := range c.clients {
		client.addPooledNetwork()
		ip(here, fmt.Sprintf("link add pooled%d up master pooled type veth peer name uplink netns host%d", i, servers+i+1))
		ip(client.host, "link add br-backend up type bridge")
		ip(client.host, "link set uplink up master br-backend")
	}
	return c
}

// addPooledNetwork defines cni/backend, which has no addresses but those of pools.
func (a *agent) addPooledNetwork() { a.addIPsNetwork("backend", `{"type": "static"}`) }

func (a *agent) addIPsNetwork(name, ipam string) {
	writeFile(a.t, a.path("cni", name+".conflist"), fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [
		{"type": "bridge", "bridge": "br-%[1]s", "capabilities": {"ips": true}, "ipam": %s}]}`, name, ipam))
}

func onBackend(wish string) string { return "network {\nmode = \"cni/backend\"\n" + wish + "\n}\n" }

const overNodes = `spread { attribute = "${node.unique.id}" }`

func nodesOf(allocs []*api.Allocation) map[string]int {
	counts := map[string]int{}
	for _, alloc := range allocs {
		counts[alloc.NodeID]++
	}
	return counts
}

// pool describes an address pool in a /24 or, for IPv6, a /64.
type pool struct {
	name      string
	network   string // cni/backend
	addresses string
	more      string // of the pool block
}

func (a *agent) poolFile(pools ...pool) string {
	var text strings.Builder
	for _, p := range pools {
		prefix := 24
		if strings.Contains(p.addresses, ":") {
			prefix = 64
		}
		fmt.Fprintf(&text, "pool %q {\nnetwork = %q\naddresses = [%q]\nprefix = %d\n%s\n}\n",
			p.name, cmp.Or(p.network, "cni/backend"), p.addresses, prefix, p.more)
	}
	return writeFile(a.t, a.path("pools.hcl"), text.String())
}

func (a *agent) applyPools(pools ...pool) {
	a.t.Helper()
	a.berth("ipam", "pool", "apply", a.poolFile(pools...))
}

type usage struct{ Total, Used, Cooling, Stranded, Free int }

func (a *agent) usage(pool string) (u usage) {
	a.t.Helper()
	must.NoError(a.t, json.Unmarshal([]byte(a.berth("ipam", "pool", "status", "-json", pool)), &u))
	return u
}

func (a *agent) awaitUsage(pool string, want usage) {
	a.t.Helper()
	eventuallyShows(a.t, fmt.Sprintf("%+v", want), func() string { return fmt.Sprintf("%+v", a.usage(pool)) })
}

type claim struct {
	Ready struct{ Reason, Message string }
}

// awaitClaims waits until exactly count claims of a job are not ready, all for one reason.
func (a *agent) awaitClaims(job, reason string, count int) (claims []claim) {
	a.t.Helper()
	eventually(a.t, func() error {
		listed := a.berth("ipam", "claim", "list", "-waiting", "-job", job, "-json")
		must.NoError(a.t, json.Unmarshal([]byte(listed), &claims))
		if len(claims) != count || slices.ContainsFunc(claims, func(c claim) bool { return c.Ready.Reason != reason }) {
			return fmt.Errorf("not %d claims with the reason %s:\n%s", count, reason, listed)
		}
		return nil
	})
	return claims
}

func (a *agent) metrics(format string) string {
	a.t.Helper()
	response, err := http.Get(a.api.Address() + "/v1/metrics?format=" + format)
	must.NoError(a.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must.NoError(a.t, err)
	return string(body)
}

func (a *agent) awaitWaitingMetrics(exhausted, notReady, failed int) {
	a.t.Helper()
	const series = "berth_ipam_claims_waiting{reason=%q} %d\n"
	eventuallyShows(a.t, fmt.Sprintf(series+series+series, "AllocationFailed", failed, "PoolExhausted", exhausted, "PoolNotReady", notReady),
		func() string { return a.metrics("prometheus") })
}
