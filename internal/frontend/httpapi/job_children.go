package httpapi

import (
	"cmp"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (h *handler) dispatchJob(r *request) error {
	var body api.JobDispatchRequest
	if err := r.decodeOptional(&body); err != nil {
		return err
	}
	parent, err := h.targetJob(r, body.Scope, body.JobID)
	if err != nil {
		return err
	}
	child, err := h.Server.DispatchJob(r.Context(), state.DispatchJob{
		Parent: parent, Meta: body.Meta, Payload: body.Payload, Priority: body.Priority,
		Token: cmp.Or(r.query.Get("idempotency_token"), body.IdempotencyToken),
	}, body.IDPrefixTemplate)
	if err != nil {
		return err
	}
	response := api.JobDispatchResponse{
		DispatchedJobID: child.JobID, EvalID: child.EvalID, JobCreateIndex: child.CreateIndex, Index: child.CreateIndex,
	}
	if child.EvalID != "" {
		response.EvalCreateIndex = child.CreateIndex
	}
	setIndex(r.w, response.Index)
	return r.reply(response)
}

func (h *handler) forceLaunch(r *request) error {
	key, err := h.targetJob(r, api.Scope{}, "")
	if err != nil {
		return err
	}
	return h.writeJob(r, &state.ForceLaunch{Stamp: state.NewStamp(), Job: key})
}

// nextLaunch returns the zero time for a job that has none to come.
func nextLaunch(job *structs.Job) time.Time {
	if job.Periodic == nil || job.Stop {
		return time.Time{}
	}
	return job.Periodic.Next(time.Now())
}
