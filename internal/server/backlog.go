package server

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const defaultMaxPendingJobs = 100_000

// checkBacklog refuses one more job of a type while too many wait. It goes by a
// snapshot, so that a refusal costs no entry in the log. Requests that are
// under way together can therefore all pass.
func (s *Server) checkBacklog(snapshot *state.Snapshot, jobType string) error {
	limit := cmp.Or(s.config.MaxPendingJobs, defaultMaxPendingJobs)
	if pending := snapshot.PendingLike(jobType); pending >= limit {
		return errkind.New(errkind.Unavailable, "the cluster takes no more %s jobs for now: %d are pending, "+
			"and server.max_pending_jobs is %d; try again once some have started, stop some, or add nodes", jobType, pending, limit)
	}
	return nil
}

// checkRoomFor lets through what adds nothing to the backlog: a parent, a job
// that is submitted as stopped, and a change to a job that is not dead.
func (s *Server) checkRoomFor(job *structs.Job) error {
	snapshot := s.store.Snapshot()
	current := snapshot.Job(state.JobKey{Namespace: job.Namespace, ID: job.ID})
	if job.Stop || job.Periodic != nil || job.ParameterizedJob != nil || current != nil && current.Status() != structs.JobStatusDead {
		return nil
	}
	return s.checkBacklog(snapshot, job.Type)
}

// checkRoomToRerun is checkRoomFor for a command that makes a version of a stored job.
func (s *Server) checkRoomToRerun(key state.JobKey) error {
	record := s.store.Snapshot().Job(key)
	if record == nil {
		return nil
	}
	running := *record.Job()
	running.Stop = false
	return s.checkRoomFor(&running)
}
