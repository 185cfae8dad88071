package httpapi

import (
	"iter"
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

func replyEvals(r *request, evals iter.Seq[*structs.Evaluation]) error {
	wanted := r.inNamespace()
	jobID := r.query.Get("job")
	status := r.query.Get("status")
	return listing[*structs.Evaluation]{
		order:    byCreation,
		position: func(eval *structs.Evaluation) position { return position{index: eval.CreateIndex, id: eval.ID} },
		keep: func(eval *structs.Evaluation) bool {
			return wanted(eval.Namespace) && (jobID == "" || eval.JobID == jobID) && (status == "" || eval.Status == status)
		},
		forms: []func(*structs.Evaluation) any{asStored[*structs.Evaluation]},
	}.reply(r, evals, func(eval *structs.Evaluation) any { return showEval(eval) })
}

func (h *handler) listEvals(r *request) error {
	snapshot, err := h.read(r, state.EvalsTopic)
	if err != nil {
		return err
	}
	return replyEvals(r, snapshot.Evals(r.query.Get("prefix")))
}

func (h *handler) listJobEvals(r *request) error {
	snapshot, err := h.read(r, state.JobTopic(r.jobKey()))
	if err != nil {
		return err
	}
	return replyEvals(r, snapshot.JobEvals(r.jobKey()))
}

// eval reads the evaluation that the request's path names.
func (h *handler) eval(r *request) (*state.Snapshot, *structs.Evaluation, error) {
	return watchInJob(h, r, "eval", state.EvalsTopic, (*state.Snapshot).Eval, state.EvalJob)
}

func (h *handler) readEval(r *request) error {
	withRelated := r.boolParam("related", false)
	snapshot, eval, err := h.eval(r)
	if err != nil {
		return err
	}
	shown := showEval(eval)
	if withRelated {
		shown.RelatedEvals = relatedEvals(snapshot, eval)
	}
	return r.reply(shown)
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
