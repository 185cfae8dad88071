package state

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// NewEval returns a pending evaluation of a job.
func NewEval(id string, job *structs.Job, trigger string, now int64) *structs.Evaluation {
	return &structs.Evaluation{
		ID: id, Namespace: job.Namespace, JobID: job.ID, JobModifyIndex: job.JobModifyIndex,
		Type: job.Type, Priority: job.Priority, TriggeredBy: trigger,
		Status: structs.EvalStatusPending, CreateTime: now, ModifyTime: now,
	}
}

// evaluateJob adds the one evaluation of a command that concerns an existing job.
func (t *tx) evaluateJob(key JobKey, trigger string, priority int, stamp Stamp) {
	job := t.job(key).Job()
	t.result.JobModifyIndex = job.JobModifyIndex
	if isParent(job) {
		return
	}
	eval := NewEval(stamp.Seed, job, trigger, stamp.Time)
	eval.Priority = cmp.Or(priority, eval.Priority)
	t.requestEval(eval)
	t.result.EvalID = eval.ID
}

func (t *tx) requestEval(eval *structs.Evaluation) {
	t.putEval(nil, eval)
	t.wake(EvalJob(eval))
}

// wake asks for a scheduling pass of a job. Without an evaluation a new leader does not know of
// that, so this is only for what it looks for anyway: see planner.New.
func (t *tx) wake(key JobKey) {
	if last := len(t.changes.Evaluated) - 1; last < 0 || t.changes.Evaluated[last] != key {
		t.changes.Evaluated = append(t.changes.Evaluated, key)
	}
}

// evaluator adds one evaluation for each job that a command's allocations belong to.
type evaluator struct {
	tx    *tx
	stamp Stamp
	done  Set[JobKey]
}

func (e *evaluator) evaluateJobOf(alloc *structs.Allocation, trigger string) {
	key := AllocJob(alloc)
	if _, done := e.done[key]; done {
		return
	}
	job := alloc.Job
	if record := e.tx.job(key); record != nil {
		job = record.Job()
	}
	eval := NewEval(uuid.Derive(e.stamp.Seed, len(e.done)), job, trigger, e.stamp.Time)
	eval.NodeID = alloc.NodeID
	e.tx.requestEval(eval)
	e.done.Add(key)
}

// putEval stores eval in place of old, which may be nil.
func (t *tx) putEval(old, eval *structs.Evaluation) {
	eval.CreateIndex = t.index
	eval.ModifyIndex = t.index
	opened := 0
	if old != nil {
		eval.CreateIndex = old.CreateIndex
		if old.Open() {
			opened--
		}
	}
	if eval.Open() {
		opened++
	}
	evals.put(t, eval)
	if record := t.editJob(EvalJob(eval)); record != nil && opened != 0 {
		record.OpenEvals += opened
		t.marks.Jobs = t.index // the job's status follows from it
	}
}
