package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"syscall"

	"github.com/shoenig/test/must"
)

// A fault's inflict returns what ends it. Agents that it leaves dead are started afterwards.
type serverFault struct {
	name       string
	ofFollower bool // otherwise it strikes the leader
	fatal      bool // otherwise the cluster must go on taking writes
	inflict    func(*chaos, *agent, *rand.Rand) (end func())
}

type clientFault struct {
	name    string
	inflict func(*chaos, *agent) (end func())
}

var serverFaults = []serverFault{
	{name: "kill the leader", inflict: func(c *chaos, leader *agent, _ *rand.Rand) func() { return c.kill(leader) }},
	{name: "kill every server", fatal: true, inflict: func(c *chaos, _ *agent, random *rand.Rand) func() {
		for _, server := range shuffled(random, c.servers) {
			server.kill()
		}
		return func() {}
	}},
	{name: "pause the leader", inflict: func(c *chaos, leader *agent, _ *rand.Rand) func() { return c.pause(leader) }},
	{name: "isolate the leader", inflict: func(c *chaos, leader *agent, _ *rand.Rand) func() {
		others := c.others(leader) // the clients still reach it
		leader.cutOff(others[0].host, others[1].host)
		return leader.heal
	}},
	{name: "cut the leader off one way", inflict: func(c *chaos, leader *agent, random *rand.Rand) func() {
		// It hears nothing, it cannot call, or it cannot be called.
		rule := pick(random, []string{"in ip saddr %s", "out ip daddr %s tcp dport 4647", "in ip saddr %s tcp dport 4647"})
		var rules []string
		for _, other := range c.others(leader)[random.IntN(2):] {
			rules = append(rules, fmt.Sprintf(rule, other.address))
		}
		leader.drop(rules...)
		return leader.heal
	}},
	{name: "fill the leader's disk", inflict: (*chaos).starve},
	{name: "fill a follower's disk", ofFollower: true, inflict: (*chaos).starve},
	{name: "damage the leader's log", inflict: func(c *chaos, leader *agent, random *rand.Rand) func() {
		leader.kill()
		leader.damageLog(pick(random, logDamages))
		leader.launch()
		must.Eq(c.t, 1, leader.process.wait())
		must.StrContains(c.t, leader.process.output(), "raft.db is damaged")
		return func() { must.NoError(c.t, os.RemoveAll(leader.path("data", "server"))) }
	}},
}

var clientFaults = []clientFault{
	{"kill a client", (*chaos).kill},
	{"pause a client", (*chaos).pause},
	{"isolate a client", func(c *chaos, client *agent) func() {
		c.isolate(client)
		return client.heal
	}},
	{"fill a client's disk", func(_ *chaos, client *agent) func() { return client.fillDisk() }},
}

func (c *chaos) kill(a *agent) func() {
	a.kill()
	return func() {}
}

func (c *chaos) pause(a *agent) func() {
	must.NoError(c.t, a.process.cmd.Process.Signal(syscall.SIGSTOP))
	return func() { must.NoError(c.t, a.process.cmd.Process.Signal(syscall.SIGCONT)) }
}

func (c *chaos) starve(server *agent, _ *rand.Rand) func() {
	free := server.fillDisk()
	c.exhaustLog(server)
	return func() {
		must.True(c.t, server.running(), must.Sprint("a full disk ended the server"))
		free()
	}
}
