package e2e

import (
	"bytes"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func (c *cluster) withDisks() *cluster {
	for _, server := range c.servers {
		server.mountDisk()
	}
	return c
}

func (a *agent) awaitRefusal(want string) {
	a.t.Helper()
	eventuallyShows(a.t, want, func() string { return fmt.Sprint(a.putLarge(patience / 6)) })
}

func TestFullLeaderGivesWay(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 0).withDisks().start()
	full := c.leader()
	w := startWriters(t, c.others(full))
	free := full.fillDisk()
	c.exhaustLog(full)
	w.await(t, time.Now(), 50)
	for range 10 {
		eventually(t, func() error { return full.putLarge(patience) }) // it still forwards
	}

	seen := len(full.process.output())
	// With the others far slower to stand, it is the first candidate of the next election.
	for _, other := range c.others(full) {
		other.kill()
		other.configure("slow", "server { raft_multiplier = 4 }")
	}
	c.start()
	w.await(t, time.Now(), 50)
	must.StrNotContains(t, full.process.output()[seen:], "pre-vote successful")

	free()
	w.finish(t, c.servers)
	eventuallyShows(t, "the disk has room again", full.process.output)
}

func TestFullFollowersGetWritesRefused(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 0).withDisks()
	c.configure("steady", "server { raft_multiplier = 10 }")
	leader := c.start().leader()
	leader.submit(job{name: "kept"})
	eventually(t, func() error { return leader.putLarge(patience) }) // once there is a key for variables
	first, second := c.others(leader)[0], c.others(leader)[1]
	free := first.fillDisk()
	second.fillDisk()
	c.exhaustLog(first)
	c.exhaustLog(second)
	leader.awaitRefusal("see whether the disk is full at")
	first.shows("kept", "job", "status")

	free()
	eventually(t, func() error { return second.putLarge(patience) })
}

func TestOnlyServerOutlastsAFullDisk(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1).withDisks().start()
	server := c.servers[0]
	server.submit(job{name: "kept"})
	kept := server.await("kept", "running", 1)[0]
	free := server.fillDisk()
	server.awaitRefusal("is full: free at least")
	server.awaitOwnJobs("kept")
	server.kill()
	server.launch()
	server.shows("kept", "job", "status")
	server.awaitRefusal("is full: free at least")

	free()
	eventually(t, func() error { return server.putLarge(patience) })
	server.submit(job{name: "later"})
	c.awaitTasks(kept, server.await("later", "running", 1)[0])
}

func TestOnlyServerIsSalvagedAsDocumented(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1).start()
	server, client := c.servers[0], c.clients[0]
	server.submit(job{name: "kept"})
	kept := server.await("kept", "running", 1)[0]
	server.submit(job{name: "forgotten", group: staticPort, script: serveWeb("Forgotten")})
	answers(t, client.address+":9090", "Forgotten")
	server.kill()
	server.damageLog(func(file, _ []byte, _ int) []byte {
		return bytes.ReplaceAll(file, []byte("forgotten"), []byte("forgottem"))
	})
	server.launch()
	must.Eq(t, 1, server.process.wait())
	must.StrContains(t, server.process.output(), "peers.json can save")

	id := regexp.MustCompile(`"ID":"(.*?)"`).FindStringSubmatch(server.succeed("cat", server.path("data", "server", "server.json")))[1]
	writeFile(t, server.path("data", "server", "peers.json"), fmt.Sprintf(`[{"id": %q, "address": "%s:4647"}]`, id, server.address))
	client.cutOff(server.host)
	server.start()
	must.StrContains(t, server.process.output(), "later writes are lost")

	// The state has lost the port's holder, so the node gets no work until it has been heard.
	server.submit(job{name: "web", group: staticPort, script: serveWeb("Web")})
	server.shows("NodeInitializing", "job", "explain", "web")
	client.heal()
	answers(t, client.address+":9090", "Web")
	web := server.await("web", "running", 1)[0]
	must.Zero(t, web.TaskStates["t"].Restarts)
	c.awaitTasks(kept, web)
}

func TestDeadServerIsRemovedOnceReplaced(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 0).start()
	dead := c.leader()
	dead.submit(job{name: "kept"})
	rest := c.others(dead)
	dead.kill()
	died := time.Now()
	newcomer := c.addServer().start()
	c.awaitVoters(rest[0], rest[1], newcomer)
	must.GreaterEq(t, 30*time.Second, time.Since(died))

	// Two of the three are a majority, where two of four were not.
	rest[0].kill()
	c.leader().submit(job{name: "later"})
	dead.start().awaitOwnJobs("kept", "later")
	c.awaitVoters(c.servers...)
}
