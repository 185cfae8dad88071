package allochealth

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// trial evaluates an allocation with a min_healthy_time of 10s and a healthy_deadline of 60s.
type trial struct {
	t *testing.T
	Evaluator
	Evidence
}

func at(second int) time.Time { return time.Unix(1000+int64(second), 0) }

func newTrial(t *testing.T, healthCheck string, lifecycles map[string]structs.TaskLifecycle) *trial {
	group := &structs.TaskGroup{
		Name: "g", Tasks: []*structs.Task{{Name: "main"}}, Update: &structs.UpdateStrategy{HealthCheck: healthCheck, HealthyDeadline: time.Minute},
	}
	for name, lifecycle := range lifecycles {
		group.Tasks = append(group.Tasks, &structs.Task{Name: name, Lifecycle: &lifecycle})
	}
	job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{group}}
	job.Canonicalize()
	report := &structs.AllocReport{TaskStates: map[string]*structs.TaskState{}}
	for _, task := range group.Tasks {
		report.TaskStates[task.Name] = &structs.TaskState{State: structs.TaskStatePending}
	}
	alloc := &structs.Allocation{ID: "a", Job: job, TaskGroup: "g", DesiredStatus: structs.AllocDesiredRun, Rollout: &structs.Rollout{DeploymentID: "d1"}}
	return &trial{t: t, Evidence: Evidence{Status: runner.Status{Alloc: alloc, Group: group, Report: report}}}
}

func (c *trial) task(name string) *structs.TaskState { return c.Status.Report.TaskStates[name] }

func (c *trial) start(name string, second int) {
	c.task(name).State, c.task(name).StartedAt = structs.TaskStateRunning, at(second)
}

func (c *trial) waits(now, until int) {
	c.t.Helper()
	health, next := c.Review(at(now), c.Evidence)
	must.Nil(c.t, health)
	must.Eq(c.t, at(until), next)
}

// finds expects a healthy result if cause is empty.
func (c *trial) finds(now int, cause string) {
	c.t.Helper()
	health, _ := c.Review(at(now), c.Evidence)
	must.NotNil(c.t, health)
	must.Eq(c.t, cause == "", health.Healthy, must.Sprint(health.Cause))
	must.StrContains(c.t, health.Cause, cause)
	must.Eq(c.t, c.Status.Alloc.Rollout.DeploymentID, health.DeploymentID)
}

func TestHealthMustLastWithoutARestart(t *testing.T) {
	c := newTrial(t, "checks", nil)
	c.waits(0, 60)
	c.start("main", 1)
	c.CheckFault = "a check fails"
	c.waits(1, 60)
	c.CheckFault = ""
	c.waits(5, 15)
	c.start("main", 14)
	c.waits(14, 24)
	c.finds(24, "")
	c.task("main").Failed = true
	c.finds(25, "")
}

func TestAnotherDeploymentAsksAgain(t *testing.T) {
	c := newTrial(t, "checks", nil)
	c.start("main", 0)
	c.waits(0, 10)
	c.finds(10, "")
	c.Status.Alloc.Rollout.DeploymentID = "d2"
	c.waits(100, 110)
	c.finds(110, "")
	c.Status.Alloc.Rollout.Healthy = new(true)
	health, next := c.Review(at(111), c.Evidence)
	must.True(t, health == nil && next.IsZero())
}

func TestTheDeadlineSaysWhatWasWrong(t *testing.T) {
	c := newTrial(t, "checks", nil)
	c.task("main").Events = []*structs.TaskEvent{{DisplayMessage: "Pulling"}}
	c.waits(0, 60)
	c.finds(60, `healthy_deadline of 1m0s: task "main" is not running (Pulling)`)

	c = newTrial(t, "checks", nil)
	c.start("main", 0)
	c.CheckFault = "a check fails"
	c.waits(0, 60)
	c.CheckFault = ""
	c.waits(55, 60)
	c.finds(60, "min_healthy_time of 10s by the healthy_deadline of 1m0s; before that, a check fails")
}

func TestTaskStatesDisregardChecksButNotAMissingService(t *testing.T) {
	c := newTrial(t, "task_states", nil)
	c.start("main", 0)
	c.CheckFault = "a check fails"
	c.waits(0, 10)
	c.ServiceFault = "no address"
	c.waits(1, 60)
	c.finds(60, "no address")
}

func TestLifecycleTasks(t *testing.T) {
	lifecycles := map[string]structs.TaskLifecycle{
		"init": {Hook: "prestart"}, "proxy": {Hook: "prestart", Sidecar: true}, "warm": {Hook: "poststart"}, "clean": {Hook: "poststop"},
	}
	begin := func() *trial {
		c := newTrial(t, "checks", lifecycles)
		c.start("init", 0)
		c.start("proxy", 0)
		c.waits(0, 60)
		return c
	}
	begin().finds(60, `the prestart task "init" has not finished`)

	c := begin()
	c.task("init").State = structs.TaskStateDead
	c.start("main", 1)
	c.waits(1, 60)
	c.start("warm", 2)
	c.waits(2, 12)
	c.task("warm").State = structs.TaskStateDead
	c.finds(12, "")

	c = begin()
	c.task("proxy").State = structs.TaskStateDead
	c.finds(1, `task "proxy" has ended`)

	c = begin()
	c.task("main").State = structs.TaskStateDead
	c.task("init").Failed = true
	c.task("init").Events = []*structs.TaskEvent{{DisplayMessage: "Started"}, {DisplayMessage: "Exit 3"}, {DisplayMessage: "Gave up"}}
	c.finds(1, `task "init" failed (Exit 3; Gave up)`)
}
