package planner

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// serviceReport returns what a node says of an allocation's one service.
func serviceReport(alloc *structs.Allocation, status string) structs.ServiceReport {
	service := structs.ServiceRegistration{ID: structs.ServiceIDPrefix(alloc.ID), ServiceName: "web", Status: status}
	return structs.ServiceReport{AllocID: alloc.ID, Services: []structs.ServiceRegistration{service}}
}

func restartingTask() map[string]*structs.TaskState {
	return map[string]*structs.TaskState{"t": {State: structs.TaskStatePending, Restarts: 1}}
}

// ail makes a running allocation passing, critical or restarting.
func (w *world) ail(alloc *structs.Allocation, condition string) {
	report := structs.AllocReport{ID: alloc.ID, ClientStatus: structs.AllocClientRunning}
	if condition == "restarting" {
		report.TaskStates = restartingTask()
		condition = structs.ServicePassing
	}
	must.NoError(w.t, w.apply(&state.ReportAllocs{Stamp: w.stamp(), NodeID: alloc.NodeID, Reports: []structs.AllocReport{report}}).Err)
	if len(alloc.Group().Services) > 0 {
		reports := []structs.ServiceReport{serviceReport(alloc, condition)}
		must.NoError(w.t, w.apply(&state.ReportServices{NodeID: alloc.NodeID, Reports: reports}).Err)
	}
}

// takesTraffic is the tests' own idea of serving, which owes nothing to reported health or to the scheduler.
func takesTraffic(snapshot *state.Snapshot, alloc *structs.Allocation) bool {
	node := snapshot.Node(alloc.NodeID)
	if !isLive(alloc) || alloc.ClientStatus != structs.AllocClientRunning || node == nil || node.Status == structs.NodeStatusDown {
		return false
	}
	for service := range snapshot.AllocServices(alloc.ID) {
		if service.Status == structs.ServiceCritical {
			return false
		}
	}
	return alloc.TaskStates["t"] == nil || alloc.TaskStates["t"].State != structs.TaskStatePending
}

// checkServing holds that no plan takes a service's serving replicas below what its job allows. It goes by the
// state that the planner saw. Canaries do not count, and preemption and the deadline of a drain are not its choice.
func (w *world) checkServing(batch *state.CommitPlans) {
	snapshot := w.planner.snapshot
	for i := range batch.Plans {
		plan := &batch.Plans[i]
		record := snapshot.Job(plan.Job)
		if len(plan.Stops) == 0 || record == nil || record.Job().Stop || record.Job().Type != structs.JobTypeService {
			continue
		}
		for name := range record.Summary.Summary {
			change := changeOf(snapshot, plan, name)
			if floor := change.floor(); len(change.after) < min(len(change.before), floor) {
				w.t.Log(describe(state.Entry{Command: batch}))
				w.t.Fatalf("a plan at index %d takes %s.%s from %d serving replicas to %d, and it must keep %d",
					snapshot.Index(), plan.Job.ID, name, len(change.before), len(change.after), floor)
			}
		}
	}
}

// groupChange is what one plan does to one group.
type groupChange struct {
	group      *structs.TaskGroup // nil if the job no longer has it
	deployment *structs.Deployment
	// These are replica indexes: those that serve before and after the plan, and those that ever had a replica and still should.
	before, after, occupied state.Set[int]
	formerCount             int
	queued                  bool
	updates, migrates       bool
	outdated, reconnects    bool
}

func causeOf(stop state.Stop) structs.StopCause {
	return (&structs.Allocation{StopCause: stop.Cause, StopText: stop.Text}).WhyStopped()
}

var notNeeded = []structs.StopCause{
	structs.StopNotNeeded, structs.StopJobStopped, structs.StopDuplicate, structs.StopCanaryDropped, structs.StopNodeInfeasible,
}

func changeOf(snapshot *state.Snapshot, plan *state.Plan, name string) *groupChange {
	record := snapshot.Job(plan.Job)
	c := &groupChange{group: record.Job().LookupTaskGroup(name), queued: plan.Queued[name] > 0}
	if d := cmp.Or(plan.Deployment, snapshot.Deployment(record.Deployment)); d != nil && d.JobModifyIndex == plan.JobModifyIndex {
		c.deployment = d
	}
	stops, newest := map[string]structs.StopCause{}, map[int]*structs.Allocation{}
	for _, stop := range plan.Stops {
		stops[stop.AllocID] = causeOf(stop)
	}
	for alloc := range snapshot.JobAllocs(plan.Job) {
		if alloc.TaskGroup != name || alloc.Rollout != nil && alloc.Rollout.Canary {
			continue
		}
		if other := newest[alloc.Index]; other == nil || other.CreateIndex < alloc.CreateIndex {
			newest[alloc.Index] = alloc
		}
		if !takesTraffic(snapshot, alloc) {
			continue
		}
		c.before.Add(alloc.Index)
		c.outdated = c.outdated || alloc.JobModifyIndex != plan.JobModifyIndex
		if alloc.Job.CreateIndex == record.Job().CreateIndex {
			c.formerCount = max(c.formerCount, *alloc.Group().Count)
		}
		why, stopped := stops[alloc.ID]
		if !stopped {
			c.after.Add(alloc.Index)
		}
		c.updates = c.updates || why == structs.StopUpdated
		c.migrates = c.migrates || why == structs.StopMigrated
		c.reconnects = c.reconnects || why == structs.StopDuplicate
	}
	for index, alloc := range newest {
		awaitsReplacement := c.group != nil && index < *c.group.Count && !slices.Contains(notNeeded, alloc.WhyStopped())
		if _, serves := c.before[index]; serves || awaitsReplacement || alloc.DesiredStatus == structs.AllocDesiredRun {
			c.occupied.Add(index)
		}
	}
	return c
}

// floor returns how many serving replicas the job asks to be left with.
func (c *groupChange) floor() int {
	wanted, spare := 0, 0
	if c.group != nil {
		wanted = *c.group.Count
	}
	if c.queued || c.migrates { // replicas that never were hold up neither a drain nor, if they have no room, an update
		wanted = min(wanted, len(c.occupied))
	}
	if c.deployment != nil && c.deployment.NeedsPromotion() && !c.updates {
		wanted = max(wanted, min(c.formerCount, len(c.before)))
	}
	if c.migrates {
		spare = 1
	}
	if c.group == nil {
		return wanted - spare
	}
	atOnce := wanted
	if update := c.group.Update; update != nil && *update.MaxParallel > 0 {
		atOnce = *update.MaxParallel
	}
	switch policy := c.group.Disconnect; {
	case policy != nil && strings.HasPrefix(policy.Reconcile, "keep_") && (c.reconnects || c.updates):
		return 0 // the job has said which of two stays
	case c.queued && keepsIndexes(c.group): // one beyond the count may have the room of one within it
		return min(wanted, len(c.before)) - max(spare, atOnce)
	case len(c.group.Services) > 0 && c.group.Services[0].Checks[0].OnUpdate == "ignore":
		return min(wanted, len(c.before)) - atOnce
	case c.updates, c.queued && c.outdated: // or one that is to be updated gives up its room
		spare = max(spare, atOnce)
	}
	return wanted - spare
}

func keepsIndexes(group *structs.TaskGroup) bool {
	for _, volume := range group.Volumes {
		if volume.PerAlloc {
			return true
		}
	}
	return group.Networks[0].CNI != nil
}

// TestCalmHistoriesEndWithEvenSpreads changes a spread job in every way, on nodes that come and go.
func TestCalmHistoriesEndWithEvenSpreads(t *testing.T) {
	for seed := *firstSeed; seed <= *firstSeed+*seeds/10; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, random := newWorld(t), rand.New(rand.NewPCG(seed, 2))
			var zones, script []string
			do := func(format string, args ...any) {
				script = append(script, fmt.Sprintf(format, args...))
				w.do(strings.Fields(script[len(script)-1]))
				w.converge()
			}
			even := true
			for step := range 8 {
				if step == 0 || len(zones) < 4 && random.IntN(3) == 0 {
					zone := fmt.Sprint("z", step)
					do("node %s zone=%s cpu=%d memory=9000", zone, zone, 3000+1000*random.IntN(3))
					zones = append(zones, zone)
					even = step == 0
				}
				count := 1 + random.IntN(9)
				update := fmt.Sprint("update=", 1+random.IntN(3), pick(random, "", "", ",1,promote", ",2,promote", fmt.Sprint(",", count, ",promote")))
				run := "run web spread=${meta.zone} count=%d %s env=%s"
				switch roll := random.IntN(4); {
				case step > 0 && roll == 0:
					do("scale web %d", count)
				case step > 0 && roll == 1:
					do(run, count, "update=1,2", "bad")
					do("fail web")
					fallthrough
				default:
					do(run, count, update, fmt.Sprint(step))
					even = true
				}
				w.checkInvariants()
				total, lead := w.spreadOver(zones)
				if total != count || even && lead > 1 {
					t.Fatalf("the job ends with %s after:\n%s", w.ask([]string{"live", "web"}), strings.Join(script, "\n"))
				}
			}
		})
	}
}

// spreadOver returns how many replicas run, and by how many the fullest zone leads the emptiest.
func (w *world) spreadOver(zones []string) (total, lead int) {
	counts := make([]int, len(zones))
	for _, alloc := range w.allocs() {
		if isLive(alloc) {
			counts[slices.Index(zones, w.store.Snapshot().Node(alloc.NodeID).Meta["zone"])]++
			total++
		}
	}
	return total, slices.Max(counts) - slices.Min(counts)
}
