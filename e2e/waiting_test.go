package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func TestReplicasWaitForAddresses(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addNetwork("small", "10.88.0.0/29")
	a.awaitNetwork("small")
	file := a.file(job{name: "ten", count: 10, group: onNetwork("cni/small")})

	must.StrContains(t, a.exits(1, program("berth"), "job", "plan", file), "PoolExhausted")
	must.StrContains(t, a.exits(2, program("berth"), "job", "run", file), "PoolExhausted")
	addresses := map[string]bool{}
	for _, alloc := range a.await("ten", "running", 5) {
		addresses[alloc.NetworkStatus.Address] = true
	}
	must.MapLen(t, 5, addresses)
	must.Len(t, 5, a.allocs("ten"))
	summary, _, err := a.api.Jobs().Summary("ten", nil)
	must.NoError(t, err)
	must.Eq(t, 5, summary.Summary["g"].Queued)
	a.shows("PoolExhausted", "job", "explain", "ten")
	a.shows("5/5", "node", "status", "-self")

	a.submit(job{name: "next", count: 5, group: onNetwork("cni/small")})
	a.shows("PoolExhausted", "job", "explain", "next")
	a.stop("ten")
	a.await("next", "running", 5)
	must.Len(t, 5, a.allocs("next"))
	a.await("ten", "failed", 0)
}

func TestWaitingReplicasTakeFreedAddresses(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addNetwork("small", "10.88.0.0/29")
	gate := a.path("finish")
	a.submit(job{name: "ten", kind: "batch", count: 10, group: onNetwork("cni/small"),
		script: "until [ -e " + gate + " ]; do sleep 0.2; done"})
	a.await("ten", "running", 5)
	a.shows("PoolExhausted", "job", "explain", "ten")
	must.Len(t, 5, a.allocs("ten"))

	writeFile(t, gate, "")
	a.await("ten", "complete", 10)
	must.Len(t, 10, a.allocs("ten"))
}

func TestJobStartsWhenItsNetworkAppears(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addNetwork("early", "10.87.0.0/24")
	a.submit(job{name: "early", group: onNetwork("cni/early"), script: "NOMAD_ALLOC_ADDR_http=:8080 " + serveWeb("Early")})
	early := a.await("early", "running", 1)[0]
	a.submit(job{name: "late", group: onNetwork("cni/late")})
	a.shows("blocked", "eval", "list", "-job", "late")
	a.shows("NetworkNotFound", "job", "explain", "late")

	writeFile(t, a.path("cni", "broken.conflist"), `{"name": "broken",`)
	a.addNetwork("late", "10.88.0.0/24")
	must.NoError(t, a.process.cmd.Process.Signal(syscall.SIGHUP))
	a.await("late", "running", 1)
	a.shows("broken.conflist", "node", "status", "-self")
	a.mustBeUntouched(early)
	answers(t, early.NetworkStatus.Address+":8080", "Early")
}

func TestJobWaitsForAMissingPlugin(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	for _, client := range c.clients {
		client.addNetwork("odd", "10.88.0.0/24", `{"type": "rare-plugin"}`)
	}
	a, equipped := c.start().servers[0], c.clients[1]
	a.submit(job{name: "odd", count: 4, group: onNetwork("cni/odd")})
	a.shows("NetworkNotReady", "job", "explain", "odd")
	a.shows("rare-plugin", "job", "explain", "odd")
	must.SliceEmpty(t, a.allocs("odd"))

	equipped.installPlugin("rare-plugin", "tuning")
	must.Eq(t, map[string]int{equipped.nodeID(): 4}, nodesOf(a.await("odd", "running", 4)))
	must.Len(t, 4, a.allocs("odd"))
}

func TestPortIsHeldUntilItsTaskHasExited(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-dev")
	a.configure("ports", "client {\nmin_dynamic_port = 25000\nmax_dynamic_port = 25000\n}")
	a.start()
	const onePort = "network {\nport \"http\" {}\n}\n"
	signalled, mayExit := a.path("signalled"), a.path("may-exit")
	// The server has a session of its own, where the stop signal does not reach it.
	slow := job{name: "slow", group: onePort, task: `kill_timeout = "30s"`, script: `trap 'touch ` + signalled + `' INT
		GREETING=Slow setsid ` + program("hello") + ` &
		until [ -e ` + mayExit + ` ]; do sleep 0.1; done`}
	a.submit(slow)
	answers(t, "127.0.0.1:25000", "Slow")

	a.berth("job", "stop", "-detach", "-yes", "slow")
	a.submit(job{name: "next", group: onePort + neverAgain, script: serveWeb("Next")})
	eventually(t, func() error { _, err := os.Stat(signalled); return err })
	a.shows("PortInUse", "job", "explain", "next")
	answers(t, "127.0.0.1:25000", "Slow")
	must.SliceEmpty(t, a.allocs("next"))

	writeFile(t, mayExit, "")
	answers(t, "127.0.0.1:25000", "Next")
	a.mustBeUntouched(a.await("next", "running", 1)[0])
}
