package planner

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var seeds = flag.Int("seeds", 60, "how many random histories TestRandomHistories runs")

// TestRandomHistories interleaves changes to jobs and nodes with each stage of
// the planner's pipeline, on a cluster that is always short of something.
func TestRandomHistories(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, random := newWorld(t), rand.New(rand.NewPCG(uint64(seed), 0))
			w.furnish()
			for range 400 {
				w.randomStep(random)
				w.checkInvariants()
				w.checkCapacity(false)
			}
			w.pass(time.Hour)
			w.converge()
			w.pass(time.Hour)
			w.converge()
			w.checkInvariants()
			w.checkCapacity(true)
			w.checkNothingIsOwed()
			w.checkNothingHangs()
			w.checkReplica(random)
			w.checkAllIsReleased()
		})
	}
}

const (
	simulatedMemory    = 600
	simulatedAddresses = 3
	simulatedSlots     = 3
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (w *world) randomStep(random *rand.Rand) {
	node, job := pick(random, "a", "b", "c", "d"), pick(random, "service", "service2", "batch", "system", "sysbatch")
	var alloc *structs.Allocation
	if held := slices.DeleteFunc(w.allocs(), func(a *structs.Allocation) bool { return a.Released }); len(held) > 0 {
		alloc = pick(random, held...)
	}
	switch roll := random.IntN(112); {
	case roll >= 100:
		w.randomOperation(random, node, job, alloc)
	case roll < 3:
		w.apply(w.commandFor(pick(random,
			[]string{"pool", "one", "cni/p", "10.0.0.1-10.0.0.3", "delay=10"}, []string{"pool", "one", "cni/p", "10.0.0.2-10.0.0.6"},
			[]string{"pool", "two", "cni/p", "10.0.0.6-10.0.0.7", "zone=east"}, []string{"pool", "six", "cni/p", "fd00::1-fd00::4"},
			[]string{"delete-pool", pick(random, "one", "two", "six")})))
	case roll < 18:
		if len(w.proposed)+len(w.applied) < maxFlights {
			w.plan()
		}
	case roll < 33:
		w.commitOne()
	case roll < 48:
		w.landOne()
	case roll < 58:
		settings := randomJob(random, strings.TrimSuffix(job, "2"))
		if job == "service2" && random.IntN(2) == 0 {
			settings = slices.Concat(settings, []string{"group=h"}, randomJob(random, structs.JobTypeService))
		}
		w.do(append([]string{"run", job}, settings...))
	case roll < 61:
		w.do([]string{pick(random, "stop", "purge"), job})
	case roll < 68:
		w.do([]string{
			"node", node, fmt.Sprint("memory=", simulatedMemory), "ports=3", pick(random, "rack=1", "rack=2"),
			pick(random, fmt.Sprint("net=cni/x:", simulatedAddresses), "net=cni/x:1", "broken=cni/x:plugin"),
			"static=cni/p", pick(random, "in=east", "in=west"), fmt.Sprint("slots=", simulatedSlots),
			pick(random, "csi=1", "csi=2"), map[bool]string{true: "aws=2", false: "devices=2"}[node < "c"],
		})
	case roll < 70:
		w.do([]string{"down", node})
	case roll < 72:
		w.apply(&state.SetEligibility{NodeID: nodeID(node), Eligibility: pick(random, structs.NodeEligible, structs.NodeEligible, structs.NodeIneligible)})
	case roll < 73:
		if w.elect(); random.IntN(3) == 0 {
			w.do([]string{"restore"})
		}
	case roll < 74:
		if random.IntN(3) == 0 {
			w.apply(&state.PurgeNode{Stamp: w.stamp(), NodeID: nodeID(node)})
		} else {
			w.do([]string{"gc"})
		}
	case roll < 76:
		w.pass(15 * time.Second)
	case alloc == nil:
	case roll < 78:
		w.apply(&state.StopAlloc{Stamp: w.stamp(), ID: alloc.ID})
	case roll < 84:
		w.report(alloc, pick(random, structs.AllocClientFailed, structs.AllocClientComplete), pick(random, true, false))
	default:
		w.obey(alloc)
	}
}

// randomOperation is what operators and providers do. The state machine may refuse it.
func (w *world) randomOperation(random *rand.Rand, node, job string, alloc *structs.Allocation) {
	switch roll := random.IntN(12); {
	case roll < 2:
		w.enforceDeadlines()
		w.apply(&state.LiftCeilings{Time: w.now.UnixNano(), NodeID: nodeID(node)})
	case roll < 3 && alloc != nil:
		w.apply(&state.RefuseAttachment{Stamp: w.stamp(), AllocID: alloc.ID, Full: true, Plugin: pick(random, "", "disks"), Fail: pick(random, true, false)})
	case roll < 4:
		w.pass(6 * time.Minute)
	default:
		w.apply(w.commandFor(pick(random,
			[]string{"promote", job}, []string{"promote", job}, []string{"pause", job}, []string{"resume", job}, []string{"fail", job}, []string{"revert", job, "1"},
			[]string{"drain", node}, []string{"undrain", node}, []string{"undrain", node}, []string{"preempt", pick(random, "on", "on", "off")},
			[]string{"scale", job, pick(random, "1", "3", "4")}, []string{"terminate", node},
			[]string{"volume", "d[1]", pick(random, "east", "west")}, []string{"instance", node, "3"})))
	}
}

// furnish gives a history a chance to use ENIs and volumes from its start.
func (w *world) furnish() {
	for _, action := range []string{
		"volume d", "volume d[0]", "volume d[2] east", "volume shared",
		"pool nics eni 10.1.0.1-10.1.0.3", "pool cloud eni 10.2.0.1-10.2.0.3 subnet=s1",
	} {
		w.do(strings.Fields(action))
	}
}

func randomJob(random *rand.Rand, kind string) []string {
	settings := []string{
		"type=" + kind, pick(random, "memory=100", "memory=200", "memory=300"), pick(random, "mode=host", "mode=cni/x", "mode=cni/p", "mode=cni/p", "mode=eni"),
		pick(random, "priority=20", "priority=50", "priority=80"), pick(random, "cpu=100", "cpu=100", "volume=d", "volume=shared,multi-node-multi-writer"),
		pick(random, "static=80", "static=20001", "dynamic", "cpu=100"), pick(random, "env=1", "env=2", "env=bad"),
		pick(random, "cpu=100", "cpu=100", "disconnect=20", "disconnect=20,true,keep_replacement", "disconnect=0,false", "stop-on-client=10"),
		pick(random, "cpu=100", "cpu=100", "constraint=${meta.rack},=,1"),
	}
	if kind == structs.JobTypeService || kind == structs.JobTypeBatch {
		settings = append(settings, fmt.Sprint("count=", random.IntN(6)), pick(random, "reschedule=0,constant", "reschedule=1,constant"),
			pick(random, "cpu=100", "spread=${meta.rack}", "constraint=,distinct_hosts,", "constraint=${meta.rack},distinct_property,2"))
		if slices.Contains(settings, "mode=cni/p") {
			settings = append(settings, pick(random, nil, []string{"sticky=true"}, []string{"address=10.0.0.2", "count=1"})...)
		}
	}
	switch kind {
	case structs.JobTypeService:
		settings = append(settings, pick(random, "cpu=100", "cpu=100", "volume=d[]"), pick(random, "update=0", "update=1", "update=2,0,revert"))
		if !slices.Contains(settings, "address=10.0.0.2") && !slices.Contains(settings, "sticky=true") && !slices.Contains(settings, "volume=d[]") {
			settings = append(settings, pick(random, "cpu=100", "update=1,1", "update=1,2,promote"))
		}
	case structs.JobTypeSystem:
		settings = append(settings, pick(random, "update=0", "update=1,0,revert"))
	}
	return settings
}

// checkCapacity adds up what may be running at once, without the ledger's help.
func (w *world) checkCapacity(atRest bool) {
	memory, addresses, seats := map[string]int64{}, map[string]int{}, map[string]bool{}
	slots := map[string]map[string]bool{}
	for _, alloc := range w.allocs() {
		if !alloc.Released && !alloc.Blocked() {
			if slots[alloc.NodeID] == nil {
				slots[alloc.NodeID] = map[string]bool{}
			}
			if alloc.ENI != nil && ledger.Holds(alloc, alloc.ENI.Stage) {
				slots[alloc.NodeID][alloc.ID] = true
			}
			for _, claim := range alloc.Volumes {
				if ledger.Holds(alloc, claim.Stage) {
					slots[alloc.NodeID][claim.ID] = true
				}
			}
			must.LessEq(w.t, simulatedSlots, len(slots[alloc.NodeID]))
		}
		w.wasUnknown[alloc.ID] = w.wasUnknown[alloc.ID] || alloc.ClientStatus == structs.AllocClientUnknown
		if !alloc.Vacated && !alloc.Blocked() {
			memory[alloc.NodeID] += alloc.Resources.Tasks[0].MemoryMB
			if slices.Contains(alloc.Resources.Addressed, "cni/x") {
				addresses[alloc.NodeID]++
			}
			must.LessEq(w.t, simulatedMemory, memory[alloc.NodeID])
			must.LessEq(w.t, simulatedAddresses, addresses[alloc.NodeID])
		}
		// A replica that outlasts its node's silence may come back beside its replacement.
		if seat := alloc.Name(); isLive(alloc) && (atRest || !w.wasUnknown[alloc.ID]) {
			if strings.HasPrefix(alloc.Job.Type, "sys") {
				seat += alloc.NodeID
			}
			canary := alloc.Rollout != nil && alloc.Rollout.Canary
			if canary {
				w.canaryOf[alloc.ID] = alloc.Rollout.DeploymentID
			}
			if canary || !atRest { // it doubles its seat until the turn after its promotion
				seat += w.canaryOf[alloc.ID]
			}
			must.False(w.t, seats[seat], must.Sprintf("%s is placed twice", seat))
			seats[seat] = true
		}
	}
}

// checkNoTurnIsOwed asks a new planner, which cannot have missed a wake-up.
func (w *world) checkNoTurnIsOwed() {
	snapshot := w.store.Snapshot()
	fresh := New(snapshot, w.term, [32]byte{}, hclog.NewNullLogger())
	for record := range snapshot.Jobs(state.AllNamespaces, "") {
		if record.Job().Type == structs.JobTypeSysBatch && record.OpenEvals == 0 {
			continue // it does not follow the nodes
		}
		plan := fresh.schedule(record.Key(), record.Job(), w.now, 0, nil)
		must.Zero(w.t, plan.Size(), must.Sprintf("job %s is owed %+v", record.Key().ID, plan.Groups["g"]))
		if outcome := plan.Groups["g"]; outcome != nil {
			must.Eq(w.t, outcome.Queued, record.Summary.Summary["g"].Queued, must.Sprint(record.Key()))
		}
	}
}

func (w *world) checkNothingIsOwed() {
	w.checkNoTurnIsOwed()
	snapshot := w.store.Snapshot()
	for eval := range snapshot.Evals("") {
		must.NotEq(w.t, structs.EvalStatusPending, eval.Status)
	}
	for _, alloc := range w.allocs() {
		must.False(w.t, alloc.Withheld())
		must.False(w.t, isLive(alloc) && snapshot.Job(state.AllocJob(alloc)) == nil)
	}
}

// checkAllIsReleased purges every job, and the nodes that cannot confirm it.
func (w *world) checkAllIsReleased() {
	for record := range w.store.Snapshot().Jobs(state.AllNamespaces, "") {
		w.do([]string{"purge", record.Key().ID})
	}
	for node := range w.store.Snapshot().Nodes("") {
		if node.Status == structs.NodeStatusDown {
			w.do([]string{"purge-node", node.Name})
		}
	}
	w.converge()
	w.pass(time.Hour)
	w.do([]string{"gc"})
	left := contentOf(w.t, w.store)
	must.Zero(w.t, len(left.claims)+len(left.allocs)+len(left.evals)+len(left.deployments))
	for _, node := range left.nodes {
		must.True(w.t, w.store.Snapshot().Account(node.ID).Equal(&ledger.Account{}))
	}
}

// checkReplica replays the log in other batches, and without the snapshots in between.
func (w *world) checkReplica(random *rand.Rand) {
	replica := state.New()
	for position := 0; position < len(w.log); {
		var batch []state.Entry
		for end := min(position+1+random.IntN(20), len(w.log)); position < end; position++ {
			batch = append(batch, w.entry(position))
		}
		replica.Apply(batch...)
	}
	must.True(w.t, reflect.DeepEqual(contentOf(w.t, w.store), contentOf(w.t, replica)), must.Sprint("the replica differs"))
}

type content struct {
	jobs        []*state.JobRecord
	allocs      []*structs.Allocation
	evals       []*structs.Evaluation
	nodes       []*structs.Node
	claims      []*structs.AddressClaim
	accounts    []int64
	deployments []*structs.Deployment
}

// contentOf goes through a snapshot, after which equal states are equal in every nil and empty map.
func contentOf(t *testing.T, store *state.Store) content {
	var saved bytes.Buffer
	must.NoError(t, store.Snapshot().Save(&saved))
	restored := state.New()
	must.NoError(t, restored.Restore(&saved))
	s := restored.Snapshot()
	c := content{
		jobs: slices.Collect(s.Jobs(state.AllNamespaces, "")), allocs: slices.Collect(s.Allocs("")),
		evals: slices.Collect(s.Evals("")), nodes: slices.Collect(s.Nodes("")), claims: slices.Collect(s.AddressClaims()),
		deployments: slices.Collect(s.Deployments("")),
	}
	for _, node := range c.nodes {
		c.accounts = append(c.accounts, store.Snapshot().Account(node.ID).Used(ledger.Row{Kind: ledger.Memory}))
	}
	return c
}
