package planner

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// followupWindow lets failures that fall due close together share one evaluation.
const followupWindow = time.Second

// turn makes a log entry of one job's plan, and settles the job's evaluations.
type turn struct {
	key        state.JobKey
	record     *state.JobRecord    // nil if the job is purged
	deployment *structs.Deployment // its latest, or nil
	plan       *scheduler.Plan
	level      int // the feature level of the cluster
	now        time.Time
	newID      func() string

	out      state.Plan
	failures map[string]*structs.AllocMetric
	alarm    time.Time // when the first delayed evaluation is due
}

func byAge(a, b *structs.Evaluation) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) }

func (t *turn) job() *structs.Job {
	if t.record == nil {
		return nil
	}
	return t.record.Job()
}

// entry returns what to commit, or nil. open has the job's open evaluations, oldest first.
func (t *turn) entry(open []*structs.Evaluation, seen uint64) *state.Plan {
	t.out.Job = t.key
	if t.record != nil {
		t.out.JobModifyIndex = t.job().JobModifyIndex
	}
	t.addChanges()

	var due, delayed []*structs.Evaluation
	var blocked *structs.Evaluation
	for _, eval := range open {
		switch {
		case eval.Status == structs.EvalStatusBlocked:
			blocked = eval
		case eval.WaitUntil.After(t.now):
			delayed = append(delayed, eval)
		default:
			due = append(due, eval)
		}
	}
	t.settle(due, blocked)
	t.postpone(delayed)
	for _, eval := range t.out.Evals {
		eval.SnapshotIndex, eval.ModifyTime = seen, t.now.UnixNano()
	}
	changes := t.plan.Size() + len(t.out.Evals) + len(t.out.Postponed)
	if changes == 0 && t.plan.Deployment == nil && !t.plan.FreesAddresses && !t.queuedChanged() {
		return nil
	}
	return &t.out
}

func (t *turn) addChanges() {
	for _, stop := range t.plan.Stop {
		stored := state.NewStop(t.level, stop.Cause, "")
		stored.AllocID, stored.Lost = stop.Alloc.ID, stop.Lost
		t.out.Stops = append(t.out.Stops, stored)
	}
	for _, alloc := range t.plan.Update {
		t.out.Updates = append(t.out.Updates, alloc.ID)
	}
	t.out.Deployment = t.plan.Deployment
	t.out.Groups = t.plan.Placements
	t.out.Queued = make(map[string]int, len(t.plan.Groups))
	for name, outcome := range t.plan.Groups {
		t.out.Queued[name] = outcome.Queued
		if outcome.Failure != nil {
			if t.failures == nil {
				t.failures = map[string]*structs.AllocMetric{}
			}
			t.failures[name] = outcome.Failure
		}
	}
}

func (t *turn) queuedChanged() bool {
	if t.record == nil {
		return false
	}
	for name, counts := range t.record.Summary.Summary {
		if counts.Queued != t.out.Queued[name] {
			return true
		}
	}
	return false
}

// edit returns a copy of eval that is committed with the plan.
func (t *turn) edit(eval *structs.Evaluation) *structs.Evaluation {
	t.out.Evals = append(t.out.Evals, new(*eval))
	return t.out.Evals[len(t.out.Evals)-1]
}

func (t *turn) newEval(job *structs.Job, trigger string) *structs.Evaluation {
	return state.NewEval(t.newID(), job, trigger, t.now.UnixNano())
}

// settle completes the evaluations that are due, and opens, renews or completes the blocked one.
func (t *turn) settle(due []*structs.Evaluation, blocked *structs.Evaluation) {
	if len(due) == 0 && blocked == nil && t.record != nil && (t.plan.Size() > 0 || t.failures != nil) {
		// A change of nodes gets an evaluation only if it matters to the job.
		due = append(due, t.newEval(t.job(), structs.EvalTriggerNodeUpdate))
		if t.deploymentID() != "" {
			due[0].TriggeredBy = structs.EvalTriggerDeployment
		}
		if t.plan.More {
			t.edit(due[0])
		}
	}
	switch {
	case len(due) > 0:
		t.out.EvalID = due[len(due)-1].ID
	case blocked != nil:
		t.out.EvalID = blocked.ID
	}
	if t.plan.More {
		return
	}
	blockedID := t.block(blocked, len(due) > 0)
	for _, eval := range due {
		eval = t.edit(eval)
		eval.Status, eval.BlockedEval = structs.EvalStatusComplete, blockedID
		eval.FailedTGAllocs, eval.QueuedAllocations = t.failures, t.out.Queued
		eval.DeploymentID = cmp.Or(t.deploymentID(), eval.DeploymentID)
	}
}

// deploymentID returns that of the active deployment, if there is one.
func (t *turn) deploymentID() string {
	if d := cmp.Or(t.plan.Deployment, t.deployment); d != nil && d.Active() {
		return d.ID
	}
	return ""
}

// block returns the ID of the job's blocked evaluation after this turn, if it has one.
func (t *turn) block(blocked *structs.Evaluation, asked bool) string {
	switch {
	case t.failures == nil && blocked == nil:
		return ""
	case t.failures == nil:
		blocked = t.edit(blocked)
		blocked.Status, blocked.StatusDescription = structs.EvalStatusComplete, ""
		blocked.FailedTGAllocs, blocked.QueuedAllocations = nil, t.out.Queued
		if asked {
			blocked.Status = structs.EvalStatusCanceled
			blocked.StatusDescription = "a later evaluation left nothing waiting"
		}
		return ""
	case blocked == nil:
		blocked = t.newEval(t.job(), structs.EvalTriggerQueuedAllocs)
		blocked.Status = structs.EvalStatusBlocked
		blocked.StatusDescription = "created to place remaining allocations"
		blocked.PreviousEval = t.out.EvalID
	case !asked && maps.EqualFunc(blocked.FailedTGAllocs, t.failures, sameCauses):
		return blocked.ID
	}
	blocked = t.edit(blocked)
	blocked.JobModifyIndex, blocked.Priority = t.job().JobModifyIndex, t.job().Priority
	blocked.FailedTGAllocs, blocked.QueuedAllocations = t.failures, t.out.Queued
	return blocked.ID
}

// sameCauses ignores the numbers of nodes, or each node that came or went would
// cost a write for every waiting job.
func sameCauses(a, b *structs.AllocMetric) bool {
	return a.CoalescedFailures == b.CoalescedFailures &&
		slices.EqualFunc(a.Reasons, b.Reasons, func(a, b structs.RuledOut) bool { return a.Reason == b.Reason && a.Message == b.Message })
}

// postpone gives each postponed allocation a delayed evaluation, and cancels those that none needs.
func (t *turn) postpone(delayed []*structs.Evaluation) {
	serves := func(eval *structs.Evaluation, until time.Time) bool {
		return eval != nil && !eval.WaitUntil.Before(until) && eval.WaitUntil.Sub(until) <= followupWindow
	}
	byID := make(map[string]*structs.Evaluation, len(delayed))
	for _, eval := range delayed {
		byID[eval.ID] = eval
	}
	var needed state.Set[string]
	var latest *structs.Evaluation
	latestFirst := func(a, b scheduler.Postponement) int { return b.Until.Compare(a.Until) }
	for _, postponed := range slices.SortedStableFunc(slices.Values(t.plan.Postpone), latestFirst) {
		followup := byID[postponed.Alloc.FollowupEvalID]
		if !serves(followup, postponed.Until) {
			if !serves(latest, postponed.Until) {
				latest = t.edit(t.newEval(t.job(), structs.EvalTriggerAllocFailure))
				latest.WaitUntil, latest.PreviousEval = postponed.Until, t.out.EvalID
				latest.StatusDescription = "created for delayed rescheduling"
				if postponed.Alloc.ClientStatus != structs.AllocClientFailed {
					latest.TriggeredBy = structs.EvalTriggerDisconnectTimeout
					latest.StatusDescription = "created to end the wait for a silent node"
				}
			}
			followup = latest
			t.out.Postponed = append(t.out.Postponed, state.Postponement{AllocID: postponed.Alloc.ID, EvalID: followup.ID})
		}
		needed.Add(followup.ID)
		if t.alarm.IsZero() || followup.WaitUntil.Before(t.alarm) {
			t.alarm = followup.WaitUntil
		}
	}
	for _, eval := range delayed {
		if _, ok := needed[eval.ID]; !ok {
			eval = t.edit(eval)
			eval.Status = structs.EvalStatusCanceled
			eval.StatusDescription = "nothing waits for it any more"
		}
	}
}
