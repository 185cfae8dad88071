package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

func TestPoolAddressesStayUniqueThroughALeaderKill(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newPooledCluster(t, 3).start()
	a, watch := c.clients[0], newAddressWatch(t)
	a.applyPools(pool{name: "backend", addresses: "10.60.0.10-10.60.0.25"})
	submit := func(name string, count int) {
		a.submit(job{name: name, count: count, group: onBackend("") + overNodes, script: watch.script()})
	}
	submit("before", 6)
	must.MapLen(t, 2, nodesOf(a.await("before", "running", 6)))

	leader := c.leader()
	submit("during", 8)
	leader.kill()
	c.leader()
	a.await("during", "running", 8)
	submit("after", 6)
	a.await("after", "running", 2)
	a.awaitClaims("after", "PoolExhausted", 4)
	a.awaitUsage("backend", usage{Total: 16, Used: 16})
	watch.awaitHolders(16)

	a.stop("before")
	a.await("after", "running", 6)
	a.awaitUsage("backend", usage{Total: 16, Used: 14, Free: 2})
	watch.awaitHolders(20)
}

func TestEachClaimReasonIsListedAndCounted(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addPooledNetwork()
	a.awaitWaitingMetrics(0, 0, 0)

	a.submit(job{name: "three", count: 3, group: onBackend("")})
	a.awaitClaims("three", "PoolNotReady", 3)
	a.shows("berth ipam pool apply", "ipam", "claim", "list", "-waiting")
	a.awaitWaitingMetrics(0, 3, 0)

	a.applyPools(pool{name: "backend", addresses: "10.60.0.10-10.60.0.11"})
	a.await("three", "running", 2)
	a.awaitClaims("three", "PoolExhausted", 1)
	a.awaitWaitingMetrics(1, 0, 0)
	must.StrContains(t, a.metrics("prometheus"), `berth_ipam_pool_addresses{network="cni/backend",pool="backend",state="used"} 2`)
	must.StrContains(t, a.metrics(""), `{"Name":"berth_ipam_claims_waiting","Value":1,"Labels":{"reason":"PoolExhausted"}}`)

	a.submit(job{name: "taken", group: onBackend(`address = "10.60.0.10"`)})
	must.StrContains(t, a.awaitClaims("taken", "AllocationFailed", 1)[0].Ready.Message, `10.60.0.10 is taken by job "three"`)
	a.awaitWaitingMetrics(1, 0, 1)

	// host-local refuses an address outside its own range.
	a.addIPsNetwork("picky", `{"type": "host-local", "ranges": [[{"subnet": "10.70.0.0/24"}]]}`)
	a.applyPools(pool{name: "picky", network: "cni/picky", addresses: "10.71.0.10"})
	a.submit(job{name: "refused", group: onNetwork("cni/picky") + "\n" + neverAgain})
	failed := a.await("refused", "failed", 1)[0]
	a.awaitUsage("picky", usage{Total: 1, Free: 1})
	must.StrContains(t, a.awaitClaims("refused", "AllocationFailed", 1)[0].Ready.Message, "10.71.0.10")
	a.shows("Failed to set up the network", "alloc", "status", failed.ID)
	a.awaitWaitingMetrics(1, 0, 2)
}

func TestPoolGrowsButDoesNotDropAHolder(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addPooledNetwork()
	a.applyPools(pool{name: "backend", addresses: "10.60.0.10"})
	a.submit(job{name: "web", count: 3, group: onBackend("")})
	first := a.await("web", "running", 1)[0]
	a.awaitClaims("web", "PoolExhausted", 2)

	a.applyPools(pool{name: "backend", addresses: "10.60.0.10-10.60.0.13"})
	a.await("web", "running", 3)
	must.Len(t, 3, a.allocs("web"))
	a.shows("eth0       10.60.0.10/24  backend", "alloc", "status", first.ID)

	refused := func(args ...string) string {
		return a.exits(1, program("berth"), append([]string{"ipam", "pool"}, args...)...)
	}
	holder := "10.60.0.10 is held by allocation " + first.ID + ` of job "web"`
	must.StrContains(t, refused("delete", "backend"), holder)
	must.StrContains(t, refused("apply", a.poolFile(pool{name: "backend", addresses: "10.60.0.11-10.60.0.13"})), holder)
	must.StrContains(t, refused("apply", a.poolFile(pool{name: "other", addresses: "10.60.0.13-10.60.0.20"})), `overlaps pool "backend" at 10.60.0.13`)
	a.awaitUsage("backend", usage{Total: 4, Used: 3, Free: 1})

	a.stop("web")
	a.awaitUsage("backend", usage{Total: 4, Free: 4})
	a.berth("ipam", "pool", "delete", "backend")
}

func TestStickyAddressMovesWithItsReplica(t *testing.T) { testAddressMoves(t, "sticky = true") }

func TestFixedAddressMovesWithItsReplica(t *testing.T) { testAddressMoves(t, `address = "10.60.0.12"`) }

func testAddressMoves(t *testing.T, wish string) {
	if !isolated(t) {
		return
	}
	c := newPooledCluster(t, 1).start()
	a, watch := c.servers[0], newAddressWatch(t)
	a.applyPools(pool{name: "backend", addresses: "10.60.0.10-10.60.0.20"}, pool{name: "six", addresses: "fd00:60::/64"})
	a.submit(job{name: "db", group: onBackend(wish), script: watch.script()})
	old := a.await("db", "running", 1)[0]
	address := old.NetworkStatus.Address
	reach := func(alloc *api.Allocation) {
		t.Helper()
		answers(t, address+":8080", alloc.ID)
		answers(t, "["+alloc.NetworkStatus.AddressIPv6+"]:8080", alloc.ID)
	}
	reach(old)
	a.submit(job{name: "rival", group: onBackend(fmt.Sprintf("address = %q", address)), script: watch.script()})
	a.awaitClaims("rival", "AllocationFailed", 1)

	if strings.HasPrefix(wish, "sticky") {
		a.berth("node", "eligibility", "-disable", old.NodeID)
		a.berth("alloc", "stop", "-detach", old.ID)
	} else {
		a.berth("node", "drain", "-enable", "-detach", "-yes", old.NodeID)
	}
	a.await("db", "complete", 1)
	moved := a.await("db", "running", 1)[0]
	must.NotEq(t, old.NodeID, moved.NodeID)
	must.Eq(t, address, moved.NetworkStatus.Address)
	if strings.HasPrefix(wish, "sticky") {
		must.Eq(t, old.NetworkStatus.AddressIPv6, moved.NetworkStatus.AddressIPv6)
	}
	reach(moved)
	must.SliceEmpty(t, a.allocs("rival"))

	a.berth("job", "stop", "-purge", "-detach", "db")
	reach(a.await("rival", "running", 1)[0])
	watch.awaitHolders(3)
}

func TestAddressOfALostNodeWaitsForItsPurge(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newPooledCluster(t, 1)
	c.configure("loss", quickLoss)
	a := c.start().servers[0]
	a.applyPools(pool{name: "backend", addresses: "10.60.0.10-10.60.0.12"})
	a.submit(job{name: "db", group: onBackend(`address = "10.60.0.11"`)})
	old := a.await("db", "running", 1)[0]
	lost := c.clientOf(old)
	lost.kill()

	a.shows("HeldByLostNode", "job", "explain", "db")
	must.StrContains(t, a.awaitClaims("db", "AllocationFailed", 1)[0].Ready.Message, "node purge")
	a.shows("10.60.0.11 (backend)", "node", "status", old.NodeID)
	a.shows("stranded", "alloc", "status", old.ID)
	a.berth("system", "gc")
	must.StrContains(t, a.exits(1, program("berth"), "node", "purge", old.NodeID), "10.60.0.11 (backend)")
	a.awaitUsage("backend", usage{Total: 3, Stranded: 1, Free: 2})
	must.Len(t, 1, a.allocs("db"))

	// The purge was premature: the lost node's task still answers for the address.
	a.berth("node", "purge", "-yes", old.NodeID)
	a.shows("10.60.0.11 is in use by", "alloc", "status", a.await("db", "failed", 1)[0].ID)
	lost.start().awaitNothingLeft()
	moved := a.await("db", "running", 1)[0]
	must.NotEq(t, old.ID, moved.ID)
	must.Eq(t, "10.60.0.11", moved.NetworkStatus.Address)
	a.awaitUsage("backend", usage{Total: 3, Used: 1, Free: 2})
}

func TestTwelveAllocationsOnTwoNodesOfFiveAddresses(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newPooledCluster(t, 1)
	for i, client := range c.clients {
		client.configure("zone", fmt.Sprintf(`client { zone = "z%d" }`, i))
	}
	a, watch := c.start().servers[0], newAddressWatch(t)
	a.applyPools(pool{name: "z0", addresses: "10.60.0.10-10.60.0.14", more: `zone = "z0"`},
		pool{name: "z1", addresses: "10.60.0.20-10.60.0.24", more: `zone = "z1"`})
	a.submit(job{name: "two", count: 2, group: onBackend(""), script: watch.script()})
	a.await("two", "running", 2)
	a.submit(job{name: "ten", count: 10, group: onBackend(""), script: watch.script()})
	a.await("ten", "running", 8)
	a.awaitClaims("ten", "PoolExhausted", 2)
	a.shows("PoolExhausted", "job", "explain", "ten")

	a.stop("two")
	running := a.await("ten", "running", 10)
	must.Len(t, 10, a.allocs("ten"))
	must.Eq(t, []int{5, 5}, slices.Collect(maps.Values(nodesOf(running))))
	for _, alloc := range running {
		inFirstPool := netip.MustParseAddr(alloc.NetworkStatus.Address).Less(netip.MustParseAddr("10.60.0.20"))
		must.Eq(t, inFirstPool, c.clientOf(alloc) == c.clients[0])
	}
	watch.awaitHolders(12)
}

func TestThirtyAllocationsAtOnceOnPoolsOfTwentyAndEighteen(t *testing.T) {
	if !isolated(t) {
		return
	}
	a, watch := devAgent(t), newAddressWatch(t)
	a.addPooledNetwork()
	a.applyPools(pool{name: "twenty", addresses: "10.60.0.11-10.60.0.30"}, pool{name: "eighteen", addresses: "10.60.1.11-10.60.1.28"})
	names := []string{"a", "b", "c"}
	var submissions []*process
	for _, name := range names {
		file := a.file(job{name: name, count: 10, group: onBackend("") + neverAgain, script: watch.script()})
		submissions = append(submissions, a.spawn(program("berth"), "job", "run", "-detach", file))
	}
	for i, name := range names {
		must.Zero(t, submissions[i].wait())
		a.await(name, "running", 10)
		must.Len(t, 10, a.allocs(name))
	}
	watch.awaitHolders(30)
	must.Eq(t, 30, a.usage("twenty").Used+a.usage("eighteen").Used)
	a.awaitWaitingMetrics(0, 0, 0)
}

func TestAddressInItsReuseDelayIsNotCapacity(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addPooledNetwork()
	a.applyPools(pool{name: "slow", addresses: "10.60.0.10", more: `reuse_delay = "1h"`})
	a.submit(job{name: "first", group: onBackend("")})
	a.await("first", "running", 1)
	a.stop("first")
	a.submit(job{name: "second", group: onBackend("")})
	a.awaitUsage("slow", usage{Total: 1, Cooling: 1})
	a.awaitClaims("second", "PoolExhausted", 1)

	const delay = 2 * time.Second
	a.applyPools(pool{name: "quick", addresses: "10.60.0.20", more: fmt.Sprintf("reuse_delay = %q", delay)})
	must.Eq(t, "10.60.0.20", a.await("second", "running", 1)[0].NetworkStatus.Address)
	a.stop("second")
	a.submit(job{name: "third", group: onBackend("")})
	third := a.await("third", "running", 1)[0]
	must.Eq(t, "10.60.0.20", third.NetworkStatus.Address)
	ended := a.await("second", "complete", 1)[0].TaskStates["t"].FinishedAt
	must.GreaterEq(t, delay, time.Unix(0, third.CreateTime).Sub(ended))
}

// addressWatch finds out from inside the tasks whether two ever have one address.
type addressWatch struct {
	t   *testing.T
	dir string
}

func newAddressWatch(t *testing.T) addressWatch { return addressWatch{t, t.TempDir()} }

// script locks a file named for the address that the kernel shows, and serves the
// allocation's ID there. It is slow to stop, so that a hasty successor would meet it.
func (w addressWatch) script() string {
	return `cd ` + w.dir + `
		set -- $(ip -o -4 address show eth0); address=$(dirname $4)
		exec 9>$address.lock
		if flock -n 9; then echo alone $address; else echo shared $address; fi >>log
		trap 'sleep 1; exit' INT TERM
		GREETING=$NOMAD_ALLOC_ID NOMAD_ALLOC_ADDR_http=:8080 ` + program("hello") + ` 9>&- &
		wait`
}

// awaitHolders waits until that many tasks have started, each alone on its address.
func (w addressWatch) awaitHolders(count int) {
	w.t.Helper()
	eventually(w.t, func() error {
		log, _ := os.ReadFile(filepath.Join(w.dir, "log")) // the first task makes it
		must.StrNotContains(w.t, string(log), "shared")
		if strings.Count(string(log), "alone 10.") != count {
			return fmt.Errorf("not %d holders:\n%s", count, log)
		}
		return nil
	})
}
