package httpapi

import (
	"errors"
	"maps"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/api/jobdiff"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// proposedJob reads the job of a request that only asks about it.
func (h *handler) proposedJob(r *request) (*structs.Job, error) {
	var body api.JobRequest
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	if err := h.scopeJob(r, body.Job, body.Scope); err != nil {
		return nil, err
	}
	return body.Job, r.enterGate(h.Gates.CostlyReads)
}

func (h *handler) validateJob(r *request) error {
	job, err := h.proposedJob(r)
	if err != nil {
		return err
	}
	warnings, err := h.Server.ValidateJob(r.Context(), job)
	if err == nil {
		warnings = append(warnings, h.networkWarnings(r, job)...)
	}
	response := api.JobValidateResponse{DriverConfigValidated: true, Warnings: strings.Join(warnings, "\n")}
	if err != nil {
		if kind := errkind.KindOf(err); kind == errkind.Internal || kind == errkind.Unavailable {
			return err
		}
		response.Error = err.Error()
		response.ValidationErrors = problemsOf(err)
	}
	return r.reply(response)
}

// problemsOf takes apart what errors.Join made, however it is wrapped.
func problemsOf(err error) []string {
	var joined interface{ Unwrap() []error }
	if !errors.As(err, &joined) {
		return []string{err.Error()}
	}
	var problems []string
	for _, problem := range joined.Unwrap() {
		problems = append(problems, problem.Error())
	}
	return problems
}

func (h *handler) planJob(r *request) error {
	var body api.JobPlanRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	if err := h.scopeJob(r, body.Job, body.Scope); err != nil {
		return err
	}
	if err := r.enterGate(h.Gates.CostlyReads); err != nil {
		return err
	}
	run, err := h.Server.PlanJob(r.Context(), body.Job)
	if err != nil {
		return err
	}
	warnings := append(run.Warnings, h.networkWarnings(r, body.Job)...)
	plan := api.JobPlanResponse{Index: run.Index, NextPeriodicLaunch: nextLaunch(run.Job), Warnings: strings.Join(warnings, "\n")}
	if run.Current != nil {
		plan.JobModifyIndex = run.Current.JobModifyIndex
	}
	plan.Annotations.DesiredTGUpdates = map[string]api.DesiredUpdates{}
	failures := map[string]*structs.AllocMetric{}
	for name, group := range run.Groups {
		plan.Annotations.DesiredTGUpdates[name] = api.DesiredUpdates{
			Ignore: group.Ignore, Place: group.Place, Stop: group.Stop,
			InPlaceUpdate: group.InPlaceUpdate, DestructiveUpdate: group.DestructiveUpdate,
			Migrate: group.Migrate, Canary: group.Canary, Preemptions: group.Preemptions,
		}
		if group.Failure != nil {
			failures[name], plan.FailedTGAllocs = group.Failure, failures
		}
	}
	if body.Diff {
		plan.Diff = jobdiff.Diff(run.Current, run.Job)
		for _, group := range plan.Diff.TaskGroups {
			annotate(group, plan.Annotations.DesiredTGUpdates[group.Name])
		}
	}
	setIndex(r.w, run.Index)
	return r.reply(plan)
}

// annotate notes in a group's diff what the changes lead to, in the words that Nomad's CLI knows.
func annotate(group *jobdiff.TaskGroupDiff, updates api.DesiredUpdates) {
	group.Updates = map[string]uint64{
		"ignore": uint64(updates.Ignore), "create": uint64(updates.Place), "destroy": uint64(updates.Stop),
		"in-place update": uint64(updates.InPlaceUpdate), "create/destroy update": uint64(updates.DestructiveUpdate),
		"migrate": uint64(updates.Migrate), "canary": uint64(updates.Canary),
	}
	maps.DeleteFunc(group.Updates, func(_ string, n uint64) bool { return n == 0 })
	for _, task := range group.Tasks {
		switch {
		case task.Type == jobdiff.None:
		case group.Type == jobdiff.Added:
			task.Annotations = []string{"forces create"}
		case group.Type == jobdiff.Deleted:
			task.Annotations = []string{"forces destroy"}
		case updates.DestructiveUpdate+updates.Canary > 0:
			task.Annotations = []string{"forces create/destroy update"}
		case updates.InPlaceUpdate > 0:
			task.Annotations = []string{"forces in-place update"}
		}
	}
}
