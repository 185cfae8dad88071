package server

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// paceByDefault gives a canonical job's groups the update block that Nomad's
// tools add, so that a job means the same whichever tool submits it.
func paceByDefault(job *structs.Job) {
	if job.Type != structs.JobTypeService && job.Type != structs.JobTypeSystem {
		return
	}
	added := false
	for _, group := range job.TaskGroups {
		if group != nil && group.Update == nil {
			group.Update = &structs.UpdateStrategy{}
			added = true
		}
	}
	if added {
		job.Canonicalize()
	}
}

// PromoteDeployment lets groups go on past their canaries; all of them, if none is named.
func (s *Server) PromoteDeployment(ctx context.Context, id string, groups []string) (*state.Result, error) {
	return s.write(ctx, &state.PromoteDeployment{Stamp: newStamp(), ID: id, Groups: groups})
}

// PauseDeployment holds a deployment where it is, or lets it go on.
func (s *Server) PauseDeployment(ctx context.Context, id string, pause bool) (*state.Result, error) {
	return s.write(ctx, &state.PauseDeployment{Stamp: newStamp(), ID: id, Pause: pause})
}

// FailDeployment ends a deployment and, if it asks for that, reverts its job.
func (s *Server) FailDeployment(ctx context.Context, id string) (*state.Result, error) {
	return s.write(ctx, &state.FailDeployment{Stamp: newStamp(), ID: id})
}

// JudgeAllocs records an operator's verdicts.
func (s *Server) JudgeAllocs(ctx context.Context, verdicts []structs.HealthVerdict) (*state.Result, error) {
	return s.write(ctx, &state.ReportHealth{Time: time.Now().UnixNano(), Verdicts: verdicts})
}

// RevertJob makes a new version of a job from an earlier one.
func (s *Server) RevertJob(ctx context.Context, command state.RevertJob) (*JobResult, error) {
	if err := s.checkRoomToRerun(command.Job); err != nil {
		return nil, err
	}
	command.Stamp = newStamp()
	return s.writeJob(ctx, &command)
}

// MarkStable says whether a failed deployment may go back to a version.
func (s *Server) MarkStable(ctx context.Context, command state.MarkStable) (*JobResult, error) {
	return s.writeJob(ctx, &command)
}

// DrainNode begins, changes or cancels a drain, and returns the write's index.
func (s *Server) DrainNode(ctx context.Context, command state.DrainNode) (uint64, error) {
	command.Stamp = newStamp()
	return indexOf(s.write(ctx, &command))
}

// SetPreemption says which jobs may preempt, and returns the write's index.
func (s *Server) SetPreemption(ctx context.Context, command state.SetPreemption) (uint64, error) {
	return indexOf(s.write(ctx, &command))
}
