package server

import (
	"context"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// ExplainJob says which of a stored job's replicas wait, and why.
func (s *Server) ExplainJob(ctx context.Context, key state.JobKey, survey *scheduler.Survey) (*DryRun, error) {
	return s.dryRun(ctx, key, nil, survey)
}

// ExplainProposedJob is ExplainJob for a job that is not submitted.
func (s *Server) ExplainProposedJob(ctx context.Context, job *structs.Job, survey *scheduler.Survey) (*DryRun, error) {
	if _, err := s.ValidateJob(ctx, job); err != nil {
		return nil, err
	}
	return s.dryRun(ctx, state.JobKey{Namespace: job.Namespace, ID: job.ID}, job.Copy(), survey)
}

func (s *Server) dryRun(ctx context.Context, key state.JobKey, proposed *structs.Job, survey *scheduler.Survey) (*DryRun, error) {
	leading, err := s.awaitLeaderState(ctx)
	if err != nil {
		return nil, err
	}
	if survey != nil && survey.NodeID != "" && s.store.Snapshot().Node(survey.NodeID) == nil {
		return nil, errkind.New(errkind.NotFound, "node %q not found: give a full ID from `berth node status -verbose`", survey.NodeID)
	}
	trial, err := leading.planner.Survey(ctx, key, proposed, survey)
	if err != nil {
		return nil, err
	}
	if trial.Job == nil {
		return nil, errkind.New(errkind.NotFound, "job not found")
	}
	return &DryRun{Index: trial.Index, Current: trial.Current, Job: trial.Job, Groups: trial.Groups}, nil
}
