package e2e

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

// writers register one new job after another, and note which were acknowledged.
type writers struct {
	stop func()

	mu    sync.Mutex
	acked map[string]span
}

type span struct{ sent, answered time.Time }

func startWriters(t *testing.T, agents []*agent) *writers {
	w, began := &writers{acked: map[string]span{}}, time.Now().UnixMilli()
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	for _, a := range agents {
		template, err := a.api.Jobs().ParseHCL(job{name: "template"}.String(), true)
		must.NoError(t, err)
		template.Datacenters = []string{"nowhere"}
		writing.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				id, sent := fmt.Sprintf("via-%s-%d-%d", a.address, began, n), time.Now()
				template.ID = &id
				if _, _, err := a.api.Jobs().Register(template, new(api.WriteOptions).WithContext(ctx)); err == nil {
					w.mu.Lock()
					w.acked[id] = span{sent, time.Now()}
					w.mu.Unlock()
				}
				time.Sleep(5 * time.Millisecond) // leaves the processors to the servers
			}
		})
	}
	w.stop = func() {
		cancel()
		writing.Wait()
	}
	t.Cleanup(w.stop)
	return w
}

// await waits for count acknowledgements of writes sent after a time.
func (w *writers) await(t *testing.T, after time.Time, count int) {
	t.Helper()
	eventually(t, func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		later := slices.DeleteFunc(slices.Collect(maps.Values(w.acked)), func(s span) bool { return s.sent.Before(after) })
		if len(later) < count {
			return fmt.Errorf("only %d writes were acknowledged", len(later))
		}
		return nil
	})
}

// finish stops the writers, waits until every server has each acknowledged job,
// and returns the longest time without an acknowledgement.
func (w *writers) finish(t *testing.T, servers []*agent) (pause time.Duration) {
	t.Helper()
	w.stop()
	for _, server := range servers {
		eventually(t, func() error {
			missing := maps.Clone(w.acked)
			for _, id := range server.ownJobs() {
				delete(missing, id)
			}
			if len(missing) > 0 {
				return fmt.Errorf("%s lacks %d of %d acknowledged jobs", server.address, len(missing), len(w.acked))
			}
			return nil
		})
	}
	spans := slices.SortedFunc(maps.Values(w.acked), func(a, b span) int { return a.answered.Compare(b.answered) })
	for i := 1; i < len(spans); i++ {
		pause = max(pause, spans[i].answered.Sub(spans[i-1].answered))
	}
	return pause.Round(time.Millisecond)
}

// ownJobs lists the jobs in a server's own copy of the state.
func (a *agent) ownJobs() (ids []string) {
	a.t.Helper()
	jobs, _, err := a.api.Jobs().List(&api.QueryOptions{AllowStale: true})
	must.NoError(a.t, err)
	for _, job := range jobs {
		ids = append(ids, job.ID)
	}
	return ids
}

func (a *agent) awaitOwnJobs(want ...string) {
	a.t.Helper()
	eventuallyShows(a.t, fmt.Sprint(want), func() string { return fmt.Sprint(a.ownJobs()) })
}

// awaitVoters waits until Raft's configuration is exactly these servers, each with a vote.
func (c *cluster) awaitVoters(servers ...*agent) {
	c.t.Helper()
	var want []string
	for _, server := range servers {
		want = append(want, server.address+":4647 true")
	}
	slices.Sort(want)
	eventuallyShows(c.t, fmt.Sprint(want), func() string {
		raft, err := c.leader().api.Operator().RaftGetConfiguration(nil)
		if err != nil {
			return err.Error()
		}
		var found []string
		for _, peer := range raft.Servers {
			found = append(found, fmt.Sprint(peer.Address, " ", peer.Voter))
		}
		slices.Sort(found)
		return fmt.Sprint(found)
	})
}

func (a *agent) wipe() { must.NoError(a.t, os.RemoveAll(a.path("data"))) }

func TestLeaderIsKilledDuringWrites(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 0).start()
	w := startWriters(t, c.servers)
	w.await(t, time.Now(), 50)
	killed := c.leader()
	killed.kill()
	w.await(t, time.Now(), 50)

	must.StrContains(t, c.leader().berth("server", "members"), "failed")
	killed.start()
	pause := w.finish(t, c.servers)
	t.Logf("%d writes were acknowledged and none lost; the longest pause was %s", len(w.acked), pause)
}

func TestPartitionedLeaderCommitsNothing(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 2)
	c.configure("leases", `server { min_heartbeat_ttl = "2s" heartbeat_grace = "1m" }`)
	old := c.start().leader()
	old.submit(job{name: "web", count: 2})
	old.await("web", "running", 2)
	grown := job{name: "web", count: 5}
	var doomed []*api.Job
	for _, j := range []job{grown, {name: "orphan"}} {
		parsed, err := old.api.Jobs().ParseHCL(j.String(), true)
		must.NoError(t, err)
		doomed = append(doomed, parsed)
	}

	// The clients still reach it, so they would run whatever it placed.
	majority := c.others(old)
	old.cutOff(majority[0].host, majority[1].host)
	outcomes := make(chan error, len(doomed))
	for _, j := range doomed {
		go func() {
			_, _, err := old.api.Jobs().Register(j, nil)
			outcomes <- err
		}()
	}
	heir := c.leader()
	heir.submit(grown)
	heir.submit(job{name: "later"})
	heir.await("web", "running", 5)
	for range doomed {
		must.Error(t, <-outcomes)
	}
	must.Eq(t, []string{"web"}, old.ownJobs())
	stale, _, err := old.api.Allocations().List(&api.QueryOptions{AllowStale: true})
	must.NoError(t, err)
	must.Len(t, 2, stale)

	old.heal()
	old.awaitOwnJobs("later", "web")
	c.awaitTasks(append(old.await("web", "running", 5), old.await("later", "running", 1)...)...)
	must.Len(t, 5, old.allocs("web"))
}

func TestServersRestartOneByOne(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 1)
	c.configure("raft", `server {
	  raft_multiplier         = 10
	  raft_snapshot_interval  = "100ms"
	  raft_snapshot_threshold = 10
	  raft_trailing_logs      = 5
	}`)
	first := c.start().leader()
	first.submit(job{name: "web"})
	before := first.await("web", "running", 1)[0]

	w := startWriters(t, c.clients)
	for _, server := range append([]*agent{first}, c.others(first)...) {
		must.Zero(t, server.process.end(syscall.SIGTERM))
		w.await(t, time.Now(), 30)
		must.StrNotContains(t, c.leader().process.output(), "last-leader-addr="+server.address, must.Sprint("it took a timeout to find a leader"))
		c.awaitSnapshot()
		server.start()
		eventuallyShows(t, "Installed remote snapshot", server.process.output)
	}
	pause := w.finish(t, c.servers)
	t.Logf("%d writes were acknowledged and none lost; the longest pause was %s", len(w.acked), pause)

	c.awaitVoters(c.servers...)
	c.awaitTasks(before)
	after := first.await("web", "running", 1)[0]
	must.Eq(t, before.TaskStates["t"].StartedAt, after.TaskStates["t"].StartedAt)
}

// awaitSnapshot waits until the leader has once more dropped the start of its log.
func (c *cluster) awaitSnapshot() {
	c.t.Helper()
	log := c.leader().process
	seen := len(log.output())
	eventuallyShows(c.t, "snapshot complete", func() string { return log.output()[seen:] })
}

func TestServersAreReplaced(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 0)
	c.configure("leave", "leave_on_terminate = true")
	leaver := c.start().leader()
	leaver.submit(job{name: "kept"})
	rest := c.others(leaver)

	must.Zero(t, leaver.process.end(syscall.SIGINT)) // only a restart
	c.awaitVoters(c.servers...)
	leaver.start()

	newcomer := c.addServer().start()
	c.awaitVoters(c.servers...)
	newcomer.awaitOwnJobs("kept")
	must.Zero(t, leaver.process.end(syscall.SIGTERM))
	c.awaitVoters(newcomer, rest[0], rest[1])

	rest[0].kill()
	rest[0].wipe()
	rest[0].start().awaitOwnJobs("kept")
	c.awaitVoters(newcomer, rest[0], rest[1])

	rest[1].kill()
	c.leader().berth("operator", "raft", "remove-peer", "-peer-address", rest[1].address+":4647")
	c.awaitVoters(newcomer, rest[0])
}

func TestServersJoinOverIPv6(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 3, 1)
	for _, a := range c.agents() {
		a.configure("cluster", fmt.Sprintf(`insecure = true bind_addr = "0.0.0.0" addresses { rpc = %q }`, a.address6))
		a.flags = append(a.flags, "-node", a.address, "-retry-join", c.servers[0].address6)
		if slices.Contains(c.servers, a) {
			a.flags = append(a.flags, "-server", "-bootstrap-expect", "3")
		} else {
			a.flags = append(a.flags, "-client")
		}
	}
	c.start().clients[0].submit(job{name: "web"})
	c.awaitTasks(c.servers[2].await("web", "running", 1)...)
	must.StrContains(t, c.servers[1].berth("operator", "raft", "list-peers"), "["+c.servers[2].address6+"]:4647")
}
