package reconcile

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// These tests cover single decisions. The scenarios of internal/server/planner follow them through the state machine.

func TestService(t *testing.T) {
	drain := func(f *fixture, nodeID string) { f.nodes[nodeID].Drain = &structs.Drain{Status: structs.DrainRunning} }
	silence := func(f *fixture, ago time.Duration) {
		f.change(func(g *structs.TaskGroup) { g.Disconnect = &structs.DisconnectStrategy{LostAfter: time.Hour} })
		for _, alloc := range f.allocs {
			alloc.Job, alloc.JobModifyIndex = f.Job, f.Job.JobModifyIndex
		}
		f.nodes["a"].Status, f.nodes["a"].StatusUpdatedAt = structs.NodeStatusDown, now.Add(-ago).Unix()
		f.allocs[0].ClientStatus = structs.AllocClientUnknown
	}
	for name, test := range map[string]struct {
		event func(*fixture)
		want  string
	}{
		"nothing has changed": {func(*fixture) {}, ""},
		"a higher count lists no more than the limit": {
			func(f *fixture) { f.change(count(8)) },
			"update a0, update b1, update c2, place 3, place 4, place 5, 2 more",
		},
		"a lower count drops the highest index": {
			func(f *fixture) { f.change(count(2)) },
			"stop c2 (not needed), update a0, update b1",
		},
		"a lower count drops a replica that is down first": {
			func(f *fixture) { fail(f.allocs[0], 0); f.change(count(2)) },
			"stop a0 (not needed), update b1, update c2",
		},
		"new tasks are rolled out at max_parallel": {
			func(f *fixture) { f.change(newTasks, maxParallel(2)); f.deploy(structs.DeploymentRunning, 0) },
			"place 0 after a0 (updated), place 1 after b1 (updated), MaxParallel 1",
		},
		"a replica that does not serve is updated first": {
			func(f *fixture) {
				f.allocs[2].ClientStatus = structs.AllocClientPending
				f.change(newTasks)
				f.deploy(structs.DeploymentRunning, 0)
			},
			"place 2 after c2 (updated), MaxParallel 2",
		},
		"a paused deployment updates nothing": {
			func(f *fixture) { f.change(newTasks); f.deploy(structs.DeploymentPaused, 0) },
			"DeploymentPaused 3",
		},
		"a canary starts beside the old version": {
			func(f *fixture) { f.change(newTasks); f.deploy(structs.DeploymentRunning, 1) },
			"place 0 as canary, AwaitingPromotion 3",
		},
		"a failed deployment drops its canary": {
			func(f *fixture) {
				f.change(newTasks)
				f.deploy(structs.DeploymentFailed, 1)
				f.run("b", 0).Rollout = &structs.Rollout{DeploymentID: "d", Canary: true}
			},
			"stop b0 (canary dropped), DeploymentFailed 3",
		},
		"after a failed deployment a lost replica keeps its version": {
			func(f *fixture) { f.change(newTasks); f.deploy(structs.DeploymentFailed, 0); delete(f.nodes, "a") },
			"lose a0 (node down), place 0 at the old version for a0, DeploymentFailed 2",
		},
		"a drain moves one at a time": {
			func(f *fixture) { drain(f, "a"); drain(f, "b") },
			"place 0 after a0 (migrated), MigrateMaxParallel 1",
		},
		"a successor on a draining node is withdrawn": {
			func(f *fixture) {
				drain(f, "a")
				f.allocs[0].ClientStatus, f.allocs[0].WaitsFor = structs.AllocClientPending, "earlier"
			},
			"stop a0 (migrated), 1 more",
		},
		"a failure waits for its delay": {
			func(f *fixture) { fail(f.allocs[1], 10*time.Second) },
			"postpone b1 by 20s, RescheduleDelay 1",
		},
		"a failure is rescheduled after it": {
			func(f *fixture) { fail(f.allocs[1], time.Minute) },
			"place 1 for b1 (rescheduled)",
		},
		"a node's fault has no delay": {
			func(f *fixture) { fail(f.allocs[1], 0); f.allocs[1].NodeFault = true },
			"place 1 for b1 (node fault)",
		},
		"a stopped replica's successor waits for it": {
			func(f *fixture) { f.allocs[0].DesiredStatus = structs.AllocDesiredStop },
			"place 0 after a0",
		},
		"a preempted replica has no successor": {
			func(f *fixture) {
				f.allocs[0].DesiredStatus, f.allocs[0].PreemptedBy = structs.AllocDesiredStop, "other"
			},
			"place 0 for a0",
		},
		"a replica on a silent node is replaced but not stopped": {
			func(f *fixture) { silence(f, 20*time.Minute) },
			"postpone a0 by 40m0s, place 0 for a0",
		},
		"it is lost after lost_after": {
			func(f *fixture) { silence(f, time.Hour) },
			"lose a0 (node down), place 0 for a0",
		},
		"of two allocations of one replica the older stays": {
			func(f *fixture) { f.run("b", 0) },
			"stop b0 (duplicate)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(structs.JobTypeService, 3, maxParallel(1))
			test.event(f)
			must.EqOp(t, test.want, f.decisions())
		})
	}
}

func TestBatchWorkRunsOnce(t *testing.T) {
	f := newFixture(structs.JobTypeBatch, 2, func(g *structs.TaskGroup) {
		g.ReschedulePolicy = &structs.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	})
	f.allocs[0].ClientStatus = structs.AllocClientComplete
	fail(f.allocs[1], time.Hour)
	must.EqOp(t, "NoAttemptsLeft 1", f.decisions())
	f.change(newTasks)
	must.EqOp(t, "place 0 for a0 (replaced), place 1 for b1 (replaced)", f.decisions())
}

func TestSystemJobFollowsFeasibleNodes(t *testing.T) {
	f := newFixture(structs.JobTypeSystem, 1)
	must.EqOp(t, "place b0, place c0", f.decisions())
	f.infeasible = "a"
	f.nodes["b"].SchedulingEligibility = structs.NodeIneligible
	must.EqOp(t, "stop a0 (infeasible), place c0", f.decisions())
}

func TestRescheduleDelays(t *testing.T) {
	for function, want := range map[string][]int{
		"constant":    {10, 10, 10, 10, 10, 10},
		"exponential": {10, 20, 40, 60, 60, 60},
		"fibonacci":   {10, 10, 20, 30, 50, 60},
	} {
		policy := &structs.ReschedulePolicy{DelayFunction: function, Delay: new(10 * time.Second), MaxDelay: new(time.Minute)}
		var history []structs.RescheduleEvent
		for _, n := range want {
			delay := nextDelay(policy, history, now)
			must.Eq(t, time.Duration(n)*time.Second, delay, must.Sprint(function))
			history = append(history, structs.RescheduleEvent{RescheduleTime: now.UnixNano(), Delay: int64(delay)})
		}
		must.Eq(t, 10*time.Second, nextDelay(policy, history, now.Add(time.Hour)), must.Sprint("a long run starts afresh"))
	}
}

// TestRewordingChangesNoDecision stops a replica for each cause in each situation where the cause matters.
func TestRewordingChangesNoDecision(t *testing.T) {
	for name, situation := range map[string]func(*fixture){
		"a rollout counts an update as under way": func(f *fixture) {
			f.allocs[1].ClientStatus = structs.AllocClientPending
			f.change(newTasks)
			f.deploy(structs.DeploymentRunning, 0)
		},
		"canaries hold back a replica that was dropped": func(f *fixture) { f.change(newTasks); f.deploy(structs.DeploymentRunning, 1) },
		"a lost replica that was dropped stays dropped": func(f *fixture) { delete(f.nodes, "a") },
	} {
		decide := func(cause structs.StopCause, text string) string {
			f := newFixture(structs.JobTypeService, 3, maxParallel(1))
			f.allocs[0].DesiredStatus = structs.AllocDesiredStop
			f.allocs[0].StopCause, f.allocs[0].StopText = cause, text
			situation(f)
			return f.decisions()
		}
		distinct := map[string]bool{}
		for cause := structs.StopNotNeeded; cause.Level1Sentence() != ""; cause++ {
			want := decide(cause, "")
			distinct[want] = true
			must.EqOp(t, want, decide(0, cause.Level1Sentence()), must.Sprint(name, ", as level 1 stores it"))
			for other := structs.StopNotNeeded; other.Level1Sentence() != ""; other++ {
				must.EqOp(t, want, decide(cause, other.Level1Sentence()), must.Sprint(name))
			}
		}
		must.Greater(t, 1, len(distinct), must.Sprint(name, ": the cause does not matter"))
	}
}
