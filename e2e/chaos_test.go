package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

var (
	chaosLength = flag.Duration("chaos", 0, "keep TestChaos going for this `long`, and not only for one round of every fault")
	chaosSeed   = flag.Uint64("chaos-seed", 0, "the `seed` of TestChaos's faults and jobs; by default a random one")
)

// chaosVariable carries the flags into the test's namespaces.
const chaosVariable = "BERTH_E2E_CHAOS"

// chaos is a cluster with every kind of resource, in which each agent has a disk of its own.
type chaos struct {
	*storage
	seed     uint64
	evidence string // a directory that outlasts a failed test
	history  *history
	began    time.Time
	// outside is the port of a web server on the lab's address, which has no route to any bridge.
	outside int
	flushes flushes
}

func TestChaos(t *testing.T) {
	if !testenv.Isolated() {
		must.NoError(t, os.Setenv(chaosVariable, fmt.Sprint(cmp.Or(*chaosSeed, rand.Uint64N(1e9)+1), int64(*chaosLength))))
	}
	if !isolated(t) {
		return
	}
	var seed uint64
	var length time.Duration
	_, err := fmt.Sscan(os.Getenv(chaosVariable), &seed, &length)
	must.NoError(t, err)

	c := newChaos(t, seed, 3, 3)
	c.leader().berth("network", "policy", "apply", writeFile(t, filepath.Join(t.TempDir(), "policy.hcl"), chaosPolicy))
	work := c.newWorkloads()
	finishIntruders := work.startIntruders()
	work.settle()
	settled := time.Now()
	stopCallers, stopChurn := c.startCallers(), work.churn()
	finishWatchers := c.startWatchers()
	random := c.random(0)
	for round := 0; round == 0 || time.Since(c.began) < length; round++ {
		onServers, onClients := shuffled(random, serverFaults), shuffled(random, clientFaults)
		onNetworks := shuffled(random, networkFaults)
		for i, fault := range onServers {
			c.suffer(rand.New(rand.NewPCG(random.Uint64(), 0)), fault, onClients[i%len(onClients)], onNetworks[i%len(onNetworks)])
			work.awaitAllowedCalls()
			if round > 0 && time.Since(c.began) > length {
				break
			}
		}
	}
	stopChurn()
	stopCallers()
	finishWatchers()

	c.note("settling")
	work.settle()
	c.awaitAgreement()
	c.awaitAnswers(func(string) bool { return true })
	finishIntruders()
	c.noteRepairs(settled)
	c.awaitSameReplicas()
	c.history.readEveryKey(t, c.leader())
	c.history.mustBeLinearizable(t, filepath.Join(c.evidence, "history.html"))
	c.note("purging")
	c.finish()
	c.awaitAgreement()
	c.leader().awaitUsage("backend", usage{Total: c.poolSize(), Free: c.poolSize()})
	must.Eq(t, "", work.clashes())
}

func newChaos(t *testing.T, seed uint64, servers, clients int) *chaos {
	evidence, err := os.MkdirTemp("", "berth-chaos-")
	must.NoError(t, err)
	t.Log("seed", seed)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("-chaos-seed=%d repeats the schedule. The agents' logs are in %s", seed, evidence)
		} else {
			os.RemoveAll(evidence)
		}
	})
	c := &chaos{storage: newStorage(t, servers, slices.Repeat([]string{"a"}, clients)...), seed: seed, evidence: evidence, history: newHistory()}
	c.configure("loss", quickLoss)
	c.configure("raft", `server {
	  raft_multiplier         = 2
	  raft_snapshot_interval  = "2s"
	  raft_snapshot_threshold = 200
	  raft_trailing_logs      = 100
	}`)
	for _, a := range c.agents() {
		a.logDir = evidence
		a.mountDisk()
	}
	for _, client := range c.clients {
		t.Cleanup(client.killTasks)
		client.addLeasedNetwork()
	}
	c.addLAN()
	c.serveOutside()
	c.start()
	c.create("a", chaosVolumes...)
	c.leader().applyPools(pool{name: "backend", addresses: fmt.Sprintf("10.60.0.1-10.60.0.%d", c.poolSize())})
	c.began = time.Now()
	return c
}

// random returns one of the seed's streams. Each goroutine has its own.
func (c *chaos) random(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(c.seed, stream)) }

func (c *chaos) note(format string, args ...any) {
	c.t.Helper()
	c.t.Log(time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// suffer has a fault of the servers, one of a client and one of a host's network overlap, and ends them.
func (c *chaos) suffer(random *rand.Rand, onServers serverFault, onClient, onNetwork clientFault) {
	client, hold := pick(random, c.clients), time.Duration(1000+random.IntN(7000))*time.Millisecond
	leader := c.leader()
	target := leader
	if follower := pick(random, c.others(leader)); onServers.ofFollower {
		target = follower
	}
	damaged := pick(random, c.clients)
	c.note("%s (%s), %s (%s) and %s (%s), for %s",
		onServers.name, target.address, onClient.name, client.address, onNetwork.name, damaged.address, hold)
	func() {
		until := time.Now().Add(hold)
		defer onNetwork.inflict(c, damaged)()
		defer onClient.inflict(c, client)()
		defer onServers.inflict(c, target, random)()
		if !onServers.fatal {
			c.history.awaitWrites(c.t)
		}
		time.Sleep(time.Until(until))
	}()
	c.cluster.start().awaitVoters(c.servers...)
	c.history.awaitWrites(c.t)
	c.awaitAnswers(isSteady)
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func shuffled[T any](random *rand.Rand, all []T) []T {
	all = slices.Clone(all)
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}
