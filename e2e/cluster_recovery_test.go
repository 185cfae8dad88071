package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

const staticPort = "network {\nport \"http\" { static = 9090 }\n}"

func TestRestoreStopsWhatTheSnapshotLacks(t *testing.T) {
	nomad := testenv.Program(t, "nomad")
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 1).start()
	follower, client := c.others(c.leader())[0], c.clients[0]
	members := follower.succeed(nomad, "server", "members")
	must.Eq(t, 3, strings.Count(members, " alive "), must.Sprint(members))
	must.Eq(t, 1, strings.Count(members, " true "), must.Sprint(members))

	follower.submit(job{name: "kept"})
	follower.submit(job{name: "web", group: staticPort, script: serveWeb("Saved")})
	kept := follower.await("kept", "running", 1)[0]
	answers(t, client.address+":9090", "Saved")
	backup := follower.path("backup.snap")
	follower.succeed(nomad, "operator", "snapshot", "save", backup)
	follower.berth("operator", "snapshot", "inspect", backup)

	// The port that the snapshot gives to web now belongs to a job that it lacks.
	follower.stop("web")
	follower.submit(job{name: "usurper", group: staticPort, script: serveWeb("Unsaved")})
	answers(t, client.address+":9090", "Unsaved")

	whole, err := os.ReadFile(backup)
	must.NoError(t, err)
	follower.exits(1, nomad, "operator", "snapshot", "restore", writeFile(t, follower.path("cut.snap"), string(whole[:len(whole)/2])))
	follower.awaitOwnJobs("kept", "usurper", "web")

	follower.succeed(nomad, "operator", "snapshot", "restore", backup)
	for _, server := range c.servers {
		server.awaitOwnJobs("kept", "web")
	}
	answers(t, client.address+":9090", "Saved")
	web := follower.await("web", "running", 1)[0]
	must.Zero(t, web.TaskStates["t"].Restarts) // so it never met a port in use
	c.awaitTasks(kept, web)
}

func TestLostClusterIsRestoredOnEmptyServers(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 1).start()
	server, client := c.servers[0], c.clients[0]
	server.submit(job{name: "kept"})
	kept := server.await("kept", "running", 1)[0]
	server.berth("operator", "snapshot", "save", server.path("backup.snap"))
	server.submit(job{name: "unsaved"})
	server.await("unsaved", "running", 1)

	for _, lost := range c.servers {
		lost.kill()
		lost.wipe()
	}
	for _, empty := range c.servers {
		empty.launch()
	}
	server.awaitReady()
	server.awaitOwnJobs()
	eventuallyShows(t, "keeps them running and does not join", client.process.output)
	server.berth("operator", "snapshot", "restore", server.path("backup.snap"))

	for _, restored := range c.servers {
		restored.awaitOwnJobs("kept")
	}
	server.submit(job{name: "new"})
	c.awaitTasks(kept, server.await("new", "running", 1)[0])
	must.Eq(t, kept.TaskStates["t"].StartedAt, server.await("kept", "running", 1)[0].TaskStates["t"].StartedAt)
}

func TestNodeMovesToAnotherClusterOnlyOnPurpose(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1).start()
	server, client := c.servers[0], c.clients[0]
	server.submit(job{name: "old"})
	old := server.await("old", "running", 1)[0]

	must.Zero(t, client.process.end(syscall.SIGTERM))
	server.kill()
	server.wipe()
	server.launch()
	client.launch()
	eventuallyShows(t, "delete client/cluster.json in its data_dir", client.process.output)
	c.awaitTasks(old)

	must.NoError(t, os.Remove(client.path("data/client/cluster.json")))
	must.Zero(t, client.process.end(syscall.SIGTERM))
	c.start()
	server.submit(job{name: "new"})
	c.awaitTasks(server.await("new", "running", 1)[0])
}

func TestLastServerRecoversWithPeersFile(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 0).start()
	last := c.leader()
	last.submit(job{name: "kept"})
	id := last.berth("operator", "raft", "list-peers", "-t", fmt.Sprintf(`{{range .}}{{if eq .Address "%s:4647"}}{{.ID}}{{end}}{{end}}`, last.address))
	for _, server := range c.servers {
		server.kill()
	}

	peers := writeFile(t, last.path("data", "server", "peers.json"), fmt.Sprintf(`[{"id": %q, "address": "%s:4647"}]`, strings.TrimSpace(id), last.address))
	last.start().submit(job{name: "later"})
	must.FileNotExists(t, peers)

	for _, lost := range c.others(last) {
		lost.wipe()
	}
	c.start().awaitVoters(c.servers...)
	for _, server := range c.servers {
		server.awaitOwnJobs("kept", "later")
	}
}
