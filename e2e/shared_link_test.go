package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestOneRangeOnOneLinkSkipsOtherMachines(t *testing.T) {
	if !isolated(t) {
		return
	}
	c, here := newPooledCluster(t, 1), localhost(t)
	here.succeed("ip", "address", "add", "10.60.0.10/24", "dev", "pooled")
	for _, client := range c.clients {
		writeFile(t, client.path("cni", "lan.conflist"), `{"cniVersion": "1.0.0", "name": "lan", "plugins": [
			{"type": "macvlan", "master": "br-backend", "ipam": {"type": "host-local",
			"subnet": "10.60.0.0/24", "rangeStart": "10.60.0.10", "rangeEnd": "10.60.0.12"}}]}`)
	}
	a := c.start().clients[0]
	const apart = "\nconstraint { distinct_hosts = true }\n"
	a.submit(job{name: "web", count: 2, group: onNetwork("cni/lan") + apart + neverAgain})
	running := a.await("web", "running", 2)
	addresses := []string{running[0].NetworkStatus.Address, running[1].NetworkStatus.Address}
	slices.Sort(addresses)
	must.Eq(t, []string{"10.60.0.11", "10.60.0.12"}, addresses)

	a.submit(job{name: "late", group: onNetwork("cni/lan")})
	must.StrContains(t, a.awaitClaims("late", "PoolExhausted", 1)[0].Ready.Message, "10.60.0.10-10.60.0.12, which all nodes")

	// A node is given an address that an allocation has.
	conflicts := func(n int) {
		eventuallyShows(t, fmt.Sprintf("berth_ipam_address_conflicts %d\n", n), func() string { return c.leader().metrics("prometheus") })
	}
	conflicts(0)
	address := running[0].NetworkStatus.Address
	c.clientOf(running[1]).succeed("ip", strings.Fields("address add "+address+"/32 dev br-backend")...)
	conflicts(1)
	a.shows("Address conflict: "+address+" on network cni/lan", "alloc", "status", running[0].ID)
	a.shows("Address conflict: "+address+" on network cni/lan", "node", "status", running[0].NodeID)
}

func TestNoPoolHandsOutAServersAddress(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newPooledCluster(t, 1).start()
	a, server := c.clients[0], c.servers[0].address
	a.applyPools(pool{name: "backend", addresses: server})
	a.submit(job{name: "web", group: onBackend("")})
	a.awaitClaims("web", "PoolExhausted", 1)
	must.Eq(t, usage{Total: 1, Used: 1}, a.usage("backend"))

	// Nor does it hand out a client's.
	c.clients[1].succeed("ip", "address", "add", "10.60.0.10/24", "dev", "br-backend")
	a.stop("web")
	a.applyPools(pool{name: "backend", addresses: "10.60.0.10-10.60.0.11"})
	a.awaitUsage("backend", usage{Total: 2, Used: 1, Free: 1})
	a.submit(job{name: "next", group: onBackend("")})
	must.Eq(t, "10.60.0.11", a.await("next", "running", 1)[0].NetworkStatus.Address)
}
