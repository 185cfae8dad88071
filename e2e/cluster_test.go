package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

// cluster is servers and clients, each on a host of its own, without TLS or ACLs:
//
//	c := newCluster(t, 3, 2)
//	c.configure("more", `server { ... }`)
//	c.start()
//	c.leader().kill()
//
// A killed agent comes back with its start. Each agent's commands talk to itself.
type cluster struct {
	t                *testing.T
	servers, clients []*agent
	founders         int
	tidied           bool
}

// quickLoss makes servers miss a silent node within seconds.
const quickLoss = `server {
  min_heartbeat_ttl      = "1s"
  heartbeat_grace        = "4s"
  failover_heartbeat_ttl = "5s"
}`

func newCluster(t *testing.T, servers, clients int) *cluster {
	c := &cluster{t: t, founders: servers}
	for range servers {
		c.addServer()
	}
	for range clients {
		c.addClient()
	}
	return c
}

// addServer and addClient make an agent, which is yet to be started.
func (c *cluster) addServer() *agent {
	server := c.newMember(fmt.Sprintf("server%d", len(c.servers)+1),
		fmt.Sprintf("server {\nenabled = true\nbootstrap_expect = %d\n%s\n}", c.founders, c.joinBlock()))
	c.servers = append(c.servers, server)
	return server
}

func (c *cluster) addClient() *agent {
	client := c.newMember(fmt.Sprintf("client%d", len(c.clients)+1), "client {\nenabled = true\n"+c.joinBlock()+"\n}")
	c.clients = append(c.clients, client)
	return client
}

func (c *cluster) joinBlock() string {
	var addresses []string
	for n := range c.founders { // they have the first hosts
		addresses = append(addresses, fmt.Sprintf(`"10.99.0.%d"`, n+2))
	}
	return "server_join { retry_join = [" + strings.Join(addresses, ", ") + "] }"
}

func (c *cluster) newMember(name, role string) *agent {
	a := newAgent(newHost(c.t, len(c.agents())+1))
	a.cluster = c
	a.configure("cluster", fmt.Sprintf(`name = %q
		bind_addr = "0.0.0.0"
		insecure  = true
		advertise { rpc = %q }
		%s`, name, a.address, role))
	return a
}

func (c *cluster) agents() []*agent { return slices.Concat(c.servers, c.clients) }

// configure gives every agent the same file.
func (c *cluster) configure(name, text string) {
	for _, a := range c.agents() {
		a.configure(name, text)
	}
}

func (a *agent) running() bool { return a.process != nil && a.process.running() }

// start starts every agent that does not run, and waits until all can take work.
func (c *cluster) start() *cluster {
	c.t.Helper()
	for _, a := range c.agents() {
		if !a.running() {
			a.launch()
		}
	}
	for _, a := range c.agents() {
		a.awaitReady()
	}
	return c
}

// leader waits until the servers that run and are not cut off agree on one of themselves.
func (c *cluster) leader() (leader *agent) {
	c.t.Helper()
	eventually(c.t, func() error {
		live := slices.DeleteFunc(slices.Clone(c.servers), func(s *agent) bool { return !s.running() || s.partitioned })
		var named []string
		for _, server := range live {
			address, err := server.api.Status().Leader()
			if err != nil {
				return err
			}
			named = append(named, address)
		}
		named = slices.Compact(named)
		for _, leader = range live {
			if len(named) == 1 && (named[0] == leader.address+":4647" || named[0] == "["+leader.address6+"]:4647") {
				return nil
			}
		}
		return fmt.Errorf("the servers name these leaders: %q", named)
	})
	return leader
}

// others returns the servers but one.
func (c *cluster) others(server *agent) []*agent {
	return slices.DeleteFunc(slices.Clone(c.servers), func(s *agent) bool { return s == server })
}

// isolate cuts an agent off from all others until its heal.
func (c *cluster) isolate(a *agent) {
	c.t.Helper()
	var others []*host
	for _, other := range c.agents() {
		if other != a {
			others = append(others, other.host)
		}
	}
	a.cutOff(others...)
}

// nodeID returns the ID of the agent's node.
func (a *agent) nodeID() string {
	a.t.Helper()
	_, rest, found := strings.Cut(a.process.output(), "Client   node ")
	must.True(a.t, found, must.Sprint("the banner names no node"))
	return strings.Fields(rest)[0]
}

// clientOf returns the client that an allocation was placed on.
func (c *cluster) clientOf(alloc *api.Allocation) *agent {
	c.t.Helper()
	i := slices.IndexFunc(c.clients, func(a *agent) bool { return a.process != nil && a.nodeID() == alloc.NodeID })
	must.NonNegative(c.t, i)
	return c.clients[i]
}

// tidy brings back what the test ended, so that no task is left behind, and stops all.
func (c *cluster) tidy() {
	if c.tidied {
		return
	}
	c.tidied = true
	if len(c.clients) > 0 {
		for _, a := range c.agents() {
			a.heal()
		}
		c.start()
		c.purgeJobs()
		for _, client := range c.clients {
			client.awaitNoTasks()
			client.awaitNothingLeft()
		}
	}
	for _, a := range slices.Backward(c.agents()) {
		if a.running() {
			must.Zero(c.t, a.process.end(syscall.SIGTERM))
		}
	}
}

func (c *cluster) purgeJobs() {
	eventually(c.t, func() error {
		jobs := c.leader().api.Jobs()
		listed, _, err := jobs.List(&api.QueryOptions{Namespace: "*"})
		for _, job := range listed {
			_, _, errStop := jobs.Deregister(job.ID, true, &api.WriteOptions{Namespace: job.Namespace})
			err = errors.Join(err, errStop)
		}
		return err
	})
}
