package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

// loseNode runs a job on one of two clients, cuts that one off, and waits for the replacement.
func loseNode(t *testing.T, group, status string) (c *cluster, original, replacement *api.Allocation) {
	c = newCluster(t, 1, 2)
	c.configure("loss", quickLoss)
	server := c.start().leader()
	server.submit(job{name: "web", group: group})
	original = server.await("web", "running", 1)[0]

	c.isolate(c.clientOf(original))
	must.Eq(t, original.ID, server.await("web", status, 1)[0].ID)
	replacement = server.await("web", "running", 1)[0]
	must.NotEq(t, original.NodeID, replacement.NodeID)
	return c, original, replacement
}

// mustKeepOnly waits until the servers and the kernel agree that one allocation runs.
func (c *cluster) mustKeepOnly(alloc *api.Allocation) {
	c.t.Helper()
	c.awaitTasks(alloc)
	c.leader().await("web", "unknown", 0)
	must.Eq(c.t, alloc.ID, c.leader().await("web", "running", 1)[0].ID)
	must.Len(c.t, 2, c.leader().allocs("web"))
}

func TestLostNodeIsReplacedAndLeavesNoDuplicate(t *testing.T) {
	if !isolated(t) {
		return
	}
	c, original, replacement := loseNode(t, onNetwork("bridge"), "lost")
	c.awaitTasks(original, replacement) // a silent node is not a dead one
	lost := c.clientOf(original)
	lost.kill()
	lost.heal()
	lost.start()
	c.mustKeepOnly(replacement)
}

func TestDisconnectBlockKeepsTheOriginal(t *testing.T) {
	if !isolated(t) {
		return
	}
	c, original, _ := loseNode(t, "disconnect {\nlost_after = \"1h\"\nreconcile = \"keep_original\"\n}", "unknown")
	c.clientOf(original).heal()
	c.mustKeepOnly(original)
}

func TestCutOffNodeStopsItsOwnTasks(t *testing.T) {
	if !isolated(t) {
		return
	}
	c, original, replacement := loseNode(t, `disconnect { stop_on_client_after = "1s" }`, "lost")
	must.SliceEmpty(t, c.clientOf(original).tasks()) // before the replacement was placed
	c.leader().berth("node", "purge", "-yes", original.NodeID)
	c.clientOf(original).heal()
	c.clientOf(original).awaitReady()
	c.mustKeepOnly(replacement)
}

// serverOf waits until a client has one connection, and returns the server at its other end.
func (c *cluster) serverOf(client *agent) (connected *agent) {
	c.t.Helper()
	eventually(c.t, func() error {
		sockets := client.succeed("ss", "-Htn", "state", "established", "dport", "=", ":4647")
		for _, connected = range c.servers {
			if strings.Count(sockets, "\n") == 1 && strings.Contains(sockets, connected.address+":4647") {
				return nil
			}
		}
		return fmt.Errorf("the client has these connections:\n%s", sockets)
	})
	return connected
}

func TestClientFailsOverAndServesLogsThroughAnyServer(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 1)
	c.configure("leases", `server { min_heartbeat_ttl = "2s" heartbeat_grace = "1m" }`)
	client := c.clients[0]
	// It is told of one server, and learns of the others.
	client.configure("cluster", fmt.Sprintf(`bind_addr = "0.0.0.0" insecure = true client { enabled = true servers = [%q] }`, c.servers[0].address))
	c.start()
	var allocs []*api.Allocation
	runAndRead := func(name string, through []*agent) {
		c.leader().submit(job{name: name, script: "echo this is " + name + "; exec sleep 600"})
		allocs = append(allocs, c.leader().await(name, "running", 1)...)
		for _, server := range through {
			server.shows("this is "+name, "alloc", "logs", allocs[len(allocs)-1].ID)
		}
	}
	runAndRead("first", c.servers)

	killed := c.serverOf(client)
	must.Eq(t, c.servers[0].address, killed.address)
	killed.kill()
	runAndRead("second", c.others(killed))
	killed.start()

	client.cutOff(c.serverOf(client).host) // this time no packet says that the connection is gone
	runAndRead("third", c.servers)
	c.awaitTasks(allocs...)
}
