package e2e

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/snapshot"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/server/state/recording"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// upgrade is a cluster of the last release on its way to this version.
type upgrade struct {
	*cluster
	lasting map[string]string // what each allocation that runs throughout had printed, and when it began
	rounds  int
}

func TestAClusterOfTheLastReleaseUpgradesOneAgentAtATime(t *testing.T) {
	testenv.Root(t)
	testenv.Program(t, "runc")
	release := testenv.Release(t, feature.Released)
	if !isolated(t) {
		return
	}
	u := &upgrade{cluster: newCluster(t, 3, 2)}
	for _, a := range u.agents() {
		a.binary = release
	}
	u.start()
	u.startLastingJobs()
	held := u.holdConnections()
	last := u.leader()
	early, late := u.clients[0], u.clients[1]

	t.Log("a released leader, with an upgraded follower and an upgraded client")
	u.restart(u.others(last)[0], program("berth"))
	u.restart(early, program("berth"))
	u.changeJobs()
	u.mustAgreeAt(feature.Released)

	t.Log("an upgraded leader, with a released follower")
	u.restart(u.others(last)[1], program("berth"))
	for u.leader() == last {
		u.restart(last, release)
	}
	u.changeJobs()
	refused := early.exits(1, program("berth"), "operator", "snapshot", "restore", u.snapshotAt(feature.Latest))
	must.StrContains(t, refused, fmt.Sprintf("and the cluster is at %d: upgrade server ", feature.Released))
	must.StrContains(t, refused, last.address)
	u.mustAgreeAt(feature.Released)

	t.Log("upgraded servers, with a released client")
	u.restart(last, program("berth"))
	u.mustAgreeAt(feature.Latest)
	u.changeJobs()
	early.submit(job{name: "moving", count: 2, group: onEachNode + "\nephemeral_disk { migrate = true }"})
	early.shows("ClientOutdated", "job", "explain", "moving")
	must.Eq(t, early.nodeID(), early.await("moving", "running", 1)[0].NodeID)

	t.Log("all upgraded")
	u.restart(late, program("berth"))
	early.await("moving", "running", 2)
	u.mustAgreeAt(feature.Latest)
	must.Eq(t, u.lasting, u.traceOfLastingJobs())
	u.mustHaveTakenOverFirewalls(held)

	t.Log("the adopted tasks still obey")
	early.berth("var", "put", "-force", "nomad/jobs/web", "word=second")
	for _, alloc := range early.await("web", "running", 2) {
		early.shows("now second", "alloc", "logs", "-task", "t", alloc.ID)
	}
	confined := early.await("confined", "running", 2)[0]
	must.StrContains(t, early.berth("alloc", "exec", confined.ID, "id", "-un"), "nobody")

	t.Log("a released server cannot come back")
	last.process.end(syscall.SIGTERM)
	old := last.spawn(release, last.flags...)
	must.Positive(t, old.wait())
	must.StrContains(t, old.output(), "upgrade this server")
	last.start()
	u.mustAgreeAt(feature.Latest)
}

const (
	onEachNode = `constraint { distinct_hosts = true }`
	prestart   = `task "init" {
	  driver = "raw_exec"
	  lifecycle { hook = "prestart" }
	  config {
	    command = "/bin/echo"
	    args    = ["prepared"]
	  }
	}`
)

// startLastingJobs gives each client tasks that use most of what a client keeps.
func (u *upgrade) startLastingJobs() {
	a := u.clients[0]
	a.berth("var", "put", "nomad/jobs/web", "word=first")
	web := bridgedWeb()
	web.count = 2
	web.group = `network {
	  mode = "bridge"
	  port "http" { to = 8080 }
	  port "held" { to = 7001 }
	}`
	web.group += "\n" + onEachNode + "\n" + prestart + `
	ephemeral_disk { sticky = true }
	service {
	  name     = "web"
	  provider = "nomad"
	  port     = "http"
	  check {
	    type     = "http"
	    path     = "/"
	    interval = "1s"
	    timeout  = "1s"
	  }
	}`
	web.task = `template {
	  data          = "{{ with nomadVar \"nomad/jobs/web\" }}{{ .word }}{{ end }}"
	  destination   = "secrets/word"
	  change_mode   = "signal"
	  change_signal = "SIGUSR1"
	  splay         = "1ms"
	}`
	web.script = `trap 'echo now $(cat $NOMAD_SECRETS_DIR/word)' USR1; echo started as $$
		GREETING=Hello ` + program("hello") + ` >/dev/null &
		while :; do sleep 0.2; done`
	a.submit(web)
	a.berth("job", "run", "-detach", a.execJob(job{name: "confined", kind: "system", script: "echo started; exec sleep 600"}, ""))
	for _, id := range []string{"web", "confined"} {
		for _, alloc := range a.await(id, "running", 2) {
			a.shows("started", "alloc", "logs", "-task", "t", alloc.ID)
		}
	}
	u.lasting = u.traceOfLastingJobs()
}

// holdConnections opens, for each allocation of web, a connection to its mapped port and one from it to the outside.
// Each is returned as its two ends.
func (u *upgrade) holdConnections() (held [][2]net.Conn) {
	lab := &station{host: localhost(u.t), namespace: "/proc/thread-self/ns/net"}
	connect := func(from, to *station, listenOn, dial string) {
		var listener net.Listener
		var ends [2]net.Conn
		must.NoError(u.t, to.inside(func() (err error) { listener, err = net.Listen("tcp", listenOn); return err }))
		defer listener.Close()
		must.NoError(u.t, from.inside(func() (err error) { ends[0], err = net.DialTimeout("tcp", dial, patience); return err }))
		var err error
		ends[1], err = listener.Accept()
		must.NoError(u.t, err)
		u.t.Cleanup(func() { ends[0].Close(); ends[1].Close() })
		held = append(held, ends)
	}
	for _, alloc := range u.clients[0].await("web", "running", 2) {
		client := u.clients[slices.IndexFunc(u.clients, func(a *agent) bool { return a.nodeID() == alloc.NodeID })]
		must.StrContains(u.t, client.succeed("iptables-save"), "-A BERTH-PORTS-berth")
		client.succeed("iptables", "-P", "FORWARD", "DROP")
		inner, port := client.stationOf(alloc), alloc.AllocatedResources.Shared.Ports[1]
		connect(lab, inner, ":7001", fmt.Sprintf("%s:%d", port.HostIP, port.Value))
		connect(inner, lab, ":7002", labAddress+":7002")
	}
	return held
}

func (u *upgrade) mustHaveTakenOverFirewalls(held [][2]net.Conn) {
	old := regexp.MustCompile(`BERTH-(PORTS|LOCAL|OUT|GUARD)`)
	for _, client := range u.clients {
		eventually(u.t, func() error {
			if chain := old.FindString(client.succeed("iptables-save")); chain != "" {
				return fmt.Errorf("%s still has %s", client.address, chain)
			}
			return nil
		})
	}
	for _, ends := range held {
		for i, end := range ends {
			_, err := end.Write([]byte{0})
			must.NoError(u.t, err)
			must.NoError(u.t, ends[1-i].SetReadDeadline(time.Now().Add(patience)))
			_, err = ends[1-i].Read(make([]byte, 1))
			must.NoError(u.t, err)
		}
	}
}

// traceOfLastingJobs returns what a restart or a replacement of any of their tasks would change.
func (u *upgrade) traceOfLastingJobs() map[string]string {
	a, traces := u.clients[0], map[string]string{}
	a.awaitInstances("web", "passing", "passing")
	for _, id := range []string{"web", "confined"} {
		must.Len(u.t, 2, a.allocs(id))
		for _, alloc := range a.await(id, "running", 2) {
			for name, task := range alloc.TaskStates {
				traces[alloc.ID+" "+name] = fmt.Sprintln(task.StartedAt, task.Restarts, a.berth("alloc", "logs", "-task", name, alloc.ID))
			}
			if id == "web" {
				answers(u.t, hostPort(alloc), "Hello from web.g[")
			}
		}
	}
	return traces
}

// restart stops an agent and starts it from a binary, while jobs are written through all the others.
func (u *upgrade) restart(a *agent, binary string) {
	w := startWriters(u.t, slices.DeleteFunc(u.agents(), func(other *agent) bool { return other == a }))
	w.await(u.t, time.Now(), 5)
	must.Zero(u.t, a.process.end(syscall.SIGTERM))
	w.await(u.t, time.Now(), 5)
	a.binary = binary
	a.start()
	w.await(u.t, time.Now(), 5)
	w.finish(u.t, u.servers)
	u.awaitVoters(u.servers...)
}

// changeJobs takes a job through the changes whose handling differs between the versions.
func (u *upgrade) changeJobs() {
	a := u.clients[0]
	u.rounds++
	j := job{name: fmt.Sprint("changing", u.rounds), count: 3, group: prestart + "\nupdate { canary = 1 }"}
	a.berth("job", "run", a.file(j))
	j.count, j.script = 2, "exec sleep 601"
	a.berth("job", "run", "-detach", a.file(j))
	eventually(u.t, func() error {
		deployment, _, err := a.api.Jobs().LatestDeployment(j.name, nil)
		if err == nil {
			_, _, err = a.api.Deployments().PromoteAll(deployment.ID, &api.WriteOptions{})
		}
		return err
	})
	a.shows("successful", "job", "deployments", "-latest", j.name)
	a.berth("job", "scale", j.name, "1")
	a.await(j.name, "running", 1)
	a.stop(j.name)
}

// mustAgreeAt waits until the servers are at one index of the log and at a level, and compares their whole states.
func (u *upgrade) mustAgreeAt(level int) {
	u.t.Helper()
	var states []*state.Snapshot
	eventually(u.t, func() error {
		states = nil
		for _, server := range u.servers {
			own, err := server.ownState()
			if err != nil {
				return err
			}
			states = append(states, own)
			if own.Index() != states[0].Index() || own.Level() != level {
				return fmt.Errorf("%s is at index %d and level %d", server.address, own.Index(), own.Level())
			}
		}
		return nil
	})
	for i, other := range states[1:] {
		if a, b := digestOf(u.t, states[0]), digestOf(u.t, other); !reflect.DeepEqual(a, b) {
			u.t.Fatalf("%s and %s differ; by kind of row:\n%v\n%v", u.servers[0].address, u.servers[i+1].address, a, b)
		}
	}
}

// ownState fails on a server that has just started, and has yet to replay its log.
func (a *agent) ownState() (*state.Snapshot, error) {
	archive, err := a.api.Operator().Snapshot(&api.QueryOptions{AllowStale: true})
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	store, _, err := snapshot.Read(archive, a.dir)
	must.NoError(a.t, err)
	return store.Snapshot(), nil
}

func digestOf(t *testing.T, s *state.Snapshot) map[byte]uint32 {
	var saved bytes.Buffer
	must.NoError(t, s.Save(&saved))
	digest, err := recording.Digest(saved.Bytes())
	must.NoError(t, err)
	return digest
}

// snapshotAt returns the path of an empty cluster's snapshot.
func (u *upgrade) snapshotAt(level int) string {
	store, a := state.New(), u.clients[0]
	store.Apply(state.Entry{Index: 2, Command: &state.SetCluster{Cluster: state.Cluster{ID: "other", FeatureLevel: level}}})
	var archive strings.Builder
	must.NoError(u.t, snapshot.Write(&archive, store.Snapshot(), snapshot.Meta{}, a.dir))
	must.NoError(u.t, os.WriteFile(a.path("other.snap"), []byte(archive.String()), 0o600))
	return a.path("other.snap")
}
