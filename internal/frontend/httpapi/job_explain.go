package httpapi

import (
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

func (h *handler) explainJob(r *request) error {
	survey, err := r.survey()
	if err != nil {
		return err
	}
	if _, err := h.job(r, nil); err != nil {
		return err
	}
	if err := r.enterGate(h.Gates.CostlyReads); err != nil {
		return err
	}
	return r.replyExplanation(h.Server.ExplainJob(r.Context(), r.jobKey(), survey))
}

func (h *handler) explainProposedJob(r *request) error {
	survey, err := r.survey()
	if err != nil {
		return err
	}
	job, err := h.proposedJob(r)
	if err != nil {
		return err
	}
	return r.replyExplanation(h.Server.ExplainProposedJob(r.Context(), job, survey))
}

// survey returns nil unless it is asked for, since it takes time from the scheduling loop.
func (r *request) survey() (*scheduler.Survey, error) {
	survey := scheduler.Survey{Room: r.boolParam("room", false), NodeID: r.query.Get("node")}
	switch {
	case r.badParam != nil, survey == scheduler.Survey{}:
		return nil, r.badParam
	case survey.NodeID != "" && !nodeRead.admits(r):
		return nil, nodeRead.check(r)
	}
	return &survey, nil
}

func (r *request) replyExplanation(run *server.DryRun, err error) error {
	if err != nil {
		return err
	}
	explanation := api.JobExplanation{JobID: run.Job.ID, Namespace: run.Job.Namespace}
	for _, name := range explainedGroups(run) {
		explained := api.GroupExplanation{Name: name, Reasons: []structs.RuledOut{}}
		if outcome := run.Groups[name]; outcome != nil {
			updated := outcome.InPlaceUpdate + outcome.DestructiveUpdate
			explained.Wanted = outcome.Ignore + outcome.Place + updated + outcome.Migrate + outcome.Canary
			explained.Waiting = outcome.Queued
			if outcome.Failure != nil {
				explained.Reasons = outcome.Failure.Reasons
			}
			for _, hold := range outcome.Holds {
				explained.Holds = append(explained.Holds, api.Hold(hold))
			}
			explained.Room = (*api.Room)(outcome.Findings.Room)
			explained.Node = (*api.NodeFit)(outcome.Findings.Node)
		}
		explanation.Groups = append(explanation.Groups, explained)
	}
	return r.reply(explanation)
}

// explainedGroups returns the job's groups, and then those that it has removed but whose replicas are held or wait.
func explainedGroups(run *server.DryRun) (names []string) {
	for _, group := range run.Job.TaskGroups {
		names = append(names, group.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(run.Groups)) {
		outcome := run.Groups[name]
		if run.Job.LookupTaskGroup(name) == nil && (len(outcome.Holds) > 0 || outcome.Queued > 0) {
			names = append(names, name)
		}
	}
	return names
}
