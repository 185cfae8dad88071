package httpapi

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func showEval(e *structs.Evaluation) *api.Evaluation {
	return &api.Evaluation{
		ID: e.ID, Namespace: e.Namespace, JobID: e.JobID, JobModifyIndex: e.JobModifyIndex,
		Type: e.Type, Priority: e.Priority, TriggeredBy: e.TriggeredBy, NodeID: e.NodeID, DeploymentID: e.DeploymentID,
		Status: e.Status, StatusDescription: e.StatusDescription, WaitUntil: e.WaitUntil,
		PreviousEval: e.PreviousEval, BlockedEval: e.BlockedEval,
		FailedTGAllocs: e.FailedTGAllocs, QueuedAllocations: e.QueuedAllocations,
		SnapshotIndex: e.SnapshotIndex, CreateIndex: e.CreateIndex, ModifyIndex: e.ModifyIndex,
		CreateTime: e.CreateTime, ModifyTime: e.ModifyTime,
	}
}

func replyEvals(r *request, evals source[*structs.Evaluation]) error {
	wanted := r.inNamespace()
	jobID := r.query.Get("job")
	status := r.query.Get("status")
	return listing[*structs.Evaluation]{
		order:    byCreation,
		position: func(eval *structs.Evaluation) position { return position{Index: eval.CreateIndex, ID: eval.ID} },
		keep: func(eval *structs.Evaluation) bool {
			return wanted(eval.Namespace) && (jobID == "" || eval.JobID == jobID) && (status == "" || eval.Status == status)
		},
		forms: []func(*structs.Evaluation) any{asStored[*structs.Evaluation]},
	}.reply(r, evals, func(eval *structs.Evaluation) any { return showEval(eval) })
}

func (h *handler) listEvals(r *request) error {
	_, evals, err := readList(h, r, state.EvalsTopic, func(snapshot *state.Snapshot) source[*structs.Evaluation] {
		if job := r.query.Get("job"); job != "" && r.namespace() != api.AllNamespaces {
			return scanning(snapshot.JobEvals(state.JobKey{Namespace: r.namespace(), ID: job}))
		}
		return oldestFirst(r, snapshot.EvalsByCreation(r.scope(), r.query.Get("status")), snapshot.Evals)
	})
	if err != nil {
		return err
	}
	return replyEvals(r, evals)
}

func (h *handler) listJobEvals(r *request) error {
	_, evals, err := readList(h, r, state.JobTopic(r.jobKey()), func(snapshot *state.Snapshot) source[*structs.Evaluation] {
		return scanning(snapshot.JobEvals(r.jobKey()))
	})
	if err != nil {
		return err
	}
	return replyEvals(r, evals)
}

// eval reads the evaluation that the request's path names.
func (h *handler) eval(r *request, part func(*state.Snapshot, *structs.Evaluation) any) (*state.Snapshot, *structs.Evaluation, error) {
	return watchInJob(h, r, "eval", state.EvalsTopic, (*state.Snapshot).Eval, state.EvalJob, part)
}

func (h *handler) readEval(r *request) error {
	withRelated := r.boolParam("related", false)
	show := func(snapshot *state.Snapshot, eval *structs.Evaluation) any {
		shown := showEval(eval)
		if withRelated {
			shown.RelatedEvals = relatedEvals(snapshot, eval)
		}
		return shown
	}
	snapshot, eval, err := h.eval(r, show)
	if err != nil {
		return err
	}
	return r.reply(show(snapshot, eval))
}

// relatedEvals returns the evaluations that can be reached from first.
func relatedEvals(snapshot *state.Snapshot, first *structs.Evaluation) []*api.Evaluation {
	var related []*api.Evaluation
	seen := map[string]bool{"": true, first.ID: true}
	for queue := []string{first.PreviousEval, first.BlockedEval}; len(queue) > 0; queue = slices.Delete(queue, 0, 1) {
		if seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		if eval := snapshot.Eval(queue[0]); eval != nil {
			related = append(related, showEval(eval))
			queue = append(queue, eval.PreviousEval, eval.BlockedEval)
		}
	}
	return related
}
