package e2e

import (
	"testing"
	"time"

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
	a.submit(job{name: "late", group: onNetwork("cni/late")})
	a.shows("blocked", "eval", "list", "-job", "late")
	a.shows("NetworkNotFound", "job", "explain", "late")

	appeared := time.Now()
	a.addNetwork("late", "10.88.0.0/24")
	a.await("late", "running", 1)
	t.Logf("running %s after the conflist appeared", time.Since(appeared).Round(time.Millisecond))
}

func TestJobWaitsForAMissingPlugin(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := devAgent(t)
	a.addNetwork("odd", "10.88.0.0/24", `{"type": "rare-plugin"}`)
	a.submit(job{name: "odd", group: onNetwork("cni/odd")})
	a.shows("NetworkNotReady", "job", "explain", "odd")
	a.shows("rare-plugin", "job", "explain", "odd")
	must.SliceEmpty(t, a.allocs("odd"))

	a.installPlugin("rare-plugin", "tuning")
	a.await("odd", "running", 1)
}
