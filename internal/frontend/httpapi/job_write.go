package httpapi

import (
	"cmp"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// scopeJob puts a submitted job where the request says. As in Nomad, the query
// outranks the body's own fields, which outrank the job's.
func (h *handler) scopeJob(r *request, job *structs.Job, scope api.Scope) error {
	if job == nil {
		return invalid(`the request has no job: send {"Job": ...}`)
	}
	for _, namespace := range []string{scope.Namespace, r.query.Get("namespace")} {
		if namespace != "" && namespace != api.AllNamespaces {
			job.Namespace = namespace
		}
	}
	if err := r.checkActIn(cmp.Or(job.Namespace, structs.DefaultNamespace)); err != nil {
		return err
	}
	return cmp.Or(r.checkSame("job", cmp.Or(job.ID, job.Name)), h.checkRegion(scope.Region))
}

// targetJob returns the key of the job that a write is about.
func (h *handler) targetJob(r *request, scope api.Scope, idInBody string) (state.JobKey, error) {
	key := state.JobKey{Namespace: cmp.Or(r.query.Get("namespace"), scope.Namespace, structs.DefaultNamespace), ID: r.id}
	if key.Namespace == api.AllNamespaces {
		return key, r.needOneNamespace("job")
	}
	return key, cmp.Or(r.checkActIn(key.Namespace), r.badParam, h.checkRegion(scope.Region), r.checkSame("job", idInBody))
}

func (h *handler) writeJob(r *request, command state.Command) error {
	result, err := h.Server.Write(r.Context(), command)
	if err != nil {
		return err
	}
	return r.replyJobWrite(result, nil)
}

func (r *request) replyJobWrite(result *state.Result, warnings []string) error {
	response := api.JobWriteResponse{
		EvalID: result.EvalID, JobModifyIndex: result.JobModifyIndex,
		Warnings: strings.Join(warnings, "\n"), Index: result.Index,
	}
	if result.EvalID != "" {
		response.EvalCreateIndex = result.Index
	}
	setIndex(r.w, result.Index)
	return r.reply(&response)
}

func (h *handler) registerJob(r *request) error {
	var body api.JobRegisterRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	if err := h.scopeJob(r, body.Job, body.Scope); err != nil {
		return err
	}
	if err := r.mayUseStorage(body.Job); err != nil {
		return err
	}
	command := state.RegisterJob{
		Job: body.Job, Submission: body.Submission, PreserveCounts: body.PreserveCounts, EvalPriority: body.EvalPriority,
	}
	if body.EnforceIndex {
		command.ExpectIndex = &body.JobModifyIndex
	}
	registered, err := h.Server.RegisterJob(r.Context(), command)
	if err != nil {
		return err
	}
	return r.replyJobWrite(registered.Result, append(registered.Warnings, h.networkWarnings(r, body.Job)...))
}

func (h *handler) stopJob(r *request) error {
	command := state.StopJob{
		Stamp:             state.NewStamp(),
		Purge:             r.boolParam("purge", false),
		SkipShutdownDelay: r.boolParam("no_shutdown_delay", false),
		EvalPriority:      int(r.uintParam("eval_priority", 31)),
	}
	var err error
	command.Job, err = h.targetJob(r, api.Scope{}, "")
	if err != nil {
		return err
	}
	if err := r.checkIn(command.Job.Namespace, acl.SubmitJob, acl.PurgeJob); command.Purge && err != nil {
		return err
	}
	return h.writeJob(r, &command)
}

func (h *handler) evaluateJob(r *request) error {
	var body api.JobEvaluateRequest
	if err := r.decodeOptional(&body); err != nil {
		return err
	}
	key, err := h.targetJob(r, body.Scope, body.JobID)
	if err != nil {
		return err
	}
	return h.writeJob(r, &state.EvaluateJob{Stamp: state.NewStamp(), Job: key, ForceReschedule: body.EvalOptions.ForceReschedule})
}

func (h *handler) scaleJob(r *request) error {
	var body api.JobScaleRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	body.Namespace = cmp.Or(body.Namespace, body.Target["Namespace"])
	key, err := h.targetJob(r, body.Scope, body.Target["Job"])
	if err != nil {
		return err
	}
	if body.Target["Group"] == "" {
		return invalid(`the request names no group: send "Target": {"Group": NAME}`)
	}
	command := state.ScaleJob{
		Stamp: state.NewStamp(),
		Job:   key, PolicyOverride: body.PolicyOverride,
		Event: state.ScaleEvent{Group: body.Target["Group"], Count: body.Count, Message: body.Message, Error: body.Error, Meta: body.Meta},
	}
	if body.JobModifyIndex != 0 {
		command.ExpectIndex = &body.JobModifyIndex
	}
	return h.writeJob(r, &command)
}
