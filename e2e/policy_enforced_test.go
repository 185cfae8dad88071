package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// Without a cluster network, the db's node sees the same address for both callers, and for their node, which the policy admits.
func TestPolicyHoldsBehindANodeWhoseAgentIsDown(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	c.start()
	server, near, far := c.servers[0], c.clients[0], c.clients[1]
	start := func(client *agent, j job) peer {
		j.group += fmt.Sprintf("\nconstraint {\nattribute = \"${node.unique.id}\"\nvalue = %q\n}", client.nodeID())
		j.group += "\ndisconnect {\nlost_after = \"1h\"\nreplace = false\n}"
		server.submit(j)
		return peer{id: server.await(j.name, "running", 1)[0].ID, client: client}
	}
	policy := fmt.Sprintf("policy \"db\" {\njob = \"db\"\ningress { job = \"api\" }\ningress { cidrs = [\"%s/32\"] }\n}", far.address)
	server.berth("network", "policy", "apply", writeFile(t, server.path("db.hcl"), policy))
	api, stranger := start(far, job{name: "api", group: onNetwork("bridge")}), start(far, job{name: "stranger", group: onNetwork("bridge")})
	far.kill()

	const staticPort = "network {\nmode = \"bridge\"\nport \"http\" { static = 9090 }\n}\n"
	db := start(near, job{name: "db", script: serveWeb("db"), group: staticPort + checkedService("db", "")})
	server.awaitInstances("db", "passing")
	mapped := near.address + ":9090"
	const virtual, patience = "245.66.0.1:80", 200 * time.Millisecond
	eventuallyShows(t, "Dropped by Network Policy", func() string {
		must.False(t, stranger.connects(mapped, patience))
		return server.berth("alloc", "status", db.id)
	})
	answers(t, near.address+":4646/v1/metrics?format=prometheus", fmt.Sprintf(`{alloc_id=%q,direction="ingress"`, db.id))

	far.start()
	for _, address := range []string{mapped, virtual} {
		eventuallyShows(t, "true", func() string { return fmt.Sprint(api.connects(address, time.Second)) })
		must.False(t, stranger.connects(address, patience))
	}
	eventuallyShows(t, "Dropped by Network Policy", func() string {
		must.False(t, stranger.connects(mapped, patience))
		return server.berth("alloc", "status", stranger.id)
	})
}
