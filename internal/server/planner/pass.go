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

// A pass is one scheduling pass for one job. It makes a log entry of the plan, and settles the job's evaluations.
type pass struct {
	key        state.JobKey
	record     *state.JobRecord    // nil if the job is purged
	deployment *structs.Deployment // its latest, or nil
	plan       *scheduler.Plan
	level      int // the feature level of the cluster
	now        time.Time
	newID      func() string
	// freesAddresses is set if sticky addresses are still kept beyond a count that applies.
	freesAddresses bool

	out      state.Plan
	failures map[string]*structs.AllocMetric
	alarm    time.Time // when the first delayed evaluation is due
}

func byAge(a, b *structs.Evaluation) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) }

func (p *pass) job() *structs.Job {
	if p.record == nil {
		return nil
	}
	return p.record.Job()
}

// entry returns what to commit, or nil. open has the job's open evaluations, oldest first.
func (p *pass) entry(open []*structs.Evaluation, seen uint64) *state.Plan {
	p.out.Job = p.key
	if p.record != nil {
		p.out.JobModifyIndex = p.job().JobModifyIndex
	}
	p.addChanges()

	var due, delayed []*structs.Evaluation
	var blocked *structs.Evaluation
	for _, eval := range open {
		switch {
		case eval.Status == structs.EvalStatusBlocked:
			blocked = eval
		case eval.WaitUntil.After(p.now):
			delayed = append(delayed, eval)
		default:
			due = append(due, eval)
		}
	}
	p.settle(due, blocked)
	p.postpone(delayed)
	for _, eval := range p.out.Evals {
		eval.SnapshotIndex, eval.ModifyTime = seen, p.now.UnixNano()
	}
	changes := p.plan.Size() + len(p.out.Evals) + len(p.out.Postponed)
	if changes == 0 && p.plan.Deployment == nil && !p.freesAddresses && !p.queuedChanged() {
		return nil
	}
	return &p.out
}

func (p *pass) addChanges() {
	for _, stop := range p.plan.Stop {
		stored := state.NewStop(p.level, stop.Cause, "")
		stored.AllocID, stored.Lost = stop.Alloc.ID, stop.Lost
		p.out.Stops = append(p.out.Stops, stored)
	}
	for _, alloc := range p.plan.Update {
		p.out.Updates = append(p.out.Updates, alloc.ID)
	}
	p.out.Deployment = p.plan.Deployment
	p.out.Groups = p.plan.Placements
	p.out.Queued = make(map[string]int, len(p.plan.Groups))
	for name, outcome := range p.plan.Groups {
		p.out.Queued[name] = outcome.Queued
		if outcome.Failure != nil {
			if p.failures == nil {
				p.failures = map[string]*structs.AllocMetric{}
			}
			p.failures[name] = outcome.Failure
		}
	}
}

func (p *pass) queuedChanged() bool {
	if p.record == nil {
		return false
	}
	for name, counts := range p.record.Summary.Summary {
		if counts.Queued != p.out.Queued[name] {
			return true
		}
	}
	return false
}

// edit returns a copy of eval that is committed with the plan.
func (p *pass) edit(eval *structs.Evaluation) *structs.Evaluation {
	p.out.Evals = append(p.out.Evals, new(*eval))
	return p.out.Evals[len(p.out.Evals)-1]
}

func (p *pass) newEval(job *structs.Job, trigger string) *structs.Evaluation {
	return state.NewEval(p.newID(), job, trigger, p.now.UnixNano())
}

// settle completes the evaluations that are due, and opens, renews or completes the blocked one.
func (p *pass) settle(due []*structs.Evaluation, blocked *structs.Evaluation) {
	if len(due) == 0 && blocked == nil && p.record != nil && (p.plan.Size() > 0 || p.failures != nil) {
		// A change of nodes gets an evaluation only if it matters to the job.
		due = append(due, p.newEval(p.job(), structs.EvalTriggerNodeUpdate))
		if p.deploymentID() != "" {
			due[0].TriggeredBy = structs.EvalTriggerDeployment
		}
		if p.plan.More {
			p.edit(due[0])
		}
	}
	switch {
	case len(due) > 0:
		p.out.EvalID = due[len(due)-1].ID
	case blocked != nil:
		p.out.EvalID = blocked.ID
	}
	if p.plan.More {
		return
	}
	blockedID := p.block(blocked, len(due) > 0)
	for _, eval := range due {
		eval = p.edit(eval)
		eval.Status, eval.BlockedEval = structs.EvalStatusComplete, blockedID
		eval.FailedTGAllocs, eval.QueuedAllocations = p.failures, p.out.Queued
		eval.DeploymentID = cmp.Or(p.deploymentID(), eval.DeploymentID)
	}
}

// deploymentID returns that of the active deployment, if there is one.
func (p *pass) deploymentID() string {
	if d := cmp.Or(p.plan.Deployment, p.deployment); d != nil && d.Active() {
		return d.ID
	}
	return ""
}

// block returns the ID of the job's blocked evaluation after this pass, if it has one.
func (p *pass) block(blocked *structs.Evaluation, asked bool) string {
	switch {
	case p.failures == nil && blocked == nil:
		return ""
	case p.failures == nil:
		blocked = p.edit(blocked)
		blocked.Status, blocked.StatusDescription = structs.EvalStatusComplete, ""
		blocked.FailedTGAllocs, blocked.QueuedAllocations = nil, p.out.Queued
		if asked {
			blocked.Status = structs.EvalStatusCanceled
			blocked.StatusDescription = "a later evaluation left nothing waiting"
		}
		return ""
	case blocked == nil:
		blocked = p.newEval(p.job(), structs.EvalTriggerQueuedAllocs)
		blocked.Status = structs.EvalStatusBlocked
		blocked.StatusDescription = "created to place remaining allocations"
		blocked.PreviousEval = p.out.EvalID
	case !asked && maps.EqualFunc(blocked.FailedTGAllocs, p.failures, sameCauses):
		return blocked.ID
	}
	blocked = p.edit(blocked)
	blocked.JobModifyIndex, blocked.Priority = p.job().JobModifyIndex, p.job().Priority
	blocked.FailedTGAllocs, blocked.QueuedAllocations = p.failures, p.out.Queued
	return blocked.ID
}

// sameCauses ignores the numbers of nodes, or each node that came or went would
// cost a write for every waiting job.
func sameCauses(a, b *structs.AllocMetric) bool {
	return a.CoalescedFailures == b.CoalescedFailures &&
		slices.EqualFunc(a.Reasons, b.Reasons, func(a, b structs.RuledOut) bool { return a.Reason == b.Reason && a.Message == b.Message })
}

// serves reports whether a delayed evaluation, which may be nil, is the one for a decision that is due at a time.
func serves(eval *structs.Evaluation, until time.Time) bool {
	return eval != nil && !eval.WaitUntil.Before(until) && eval.WaitUntil.Sub(until) <= followupWindow
}

// postpone gives each postponed allocation a delayed evaluation, and cancels those that none needs.
func (p *pass) postpone(delayed []*structs.Evaluation) {
	byID := make(map[string]*structs.Evaluation, len(delayed))
	for _, eval := range delayed {
		byID[eval.ID] = eval
	}
	var needed state.Set[string]
	var latest *structs.Evaluation
	latestFirst := func(a, b scheduler.Postponement) int { return b.Until.Compare(a.Until) }
	for _, postponed := range slices.SortedStableFunc(slices.Values(p.plan.Postpone), latestFirst) {
		followup := byID[postponed.Alloc.FollowupEvalID]
		if !serves(followup, postponed.Until) {
			if !serves(latest, postponed.Until) {
				latest = p.edit(p.newEval(p.job(), structs.EvalTriggerAllocFailure))
				latest.WaitUntil, latest.PreviousEval = postponed.Until, p.out.EvalID
				latest.StatusDescription = "created for delayed rescheduling"
				if postponed.Alloc.ClientStatus != structs.AllocClientFailed {
					latest.TriggeredBy = structs.EvalTriggerDisconnectTimeout
					latest.StatusDescription = "created to end the wait for a silent node"
				}
			}
			followup = latest
			p.out.Postponed = append(p.out.Postponed, state.Postponement{AllocID: postponed.Alloc.ID, EvalID: followup.ID})
		}
		needed.Add(followup.ID)
		if p.alarm.IsZero() || followup.WaitUntil.Before(p.alarm) {
			p.alarm = followup.WaitUntil
		}
	}
	for _, eval := range delayed {
		if _, ok := needed[eval.ID]; !ok {
			eval = p.edit(eval)
			eval.Status = structs.EvalStatusCanceled
			eval.StatusDescription = "nothing waits for it any more"
		}
	}
}
