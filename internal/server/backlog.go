package server

import (
	"cmp"
	"sync"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const defaultMaxPendingJobs = 100_000

// arrivals counts the jobs that have been given room in the backlog, and are not stored yet.
type arrivals struct {
	mu     sync.Mutex
	counts state.Backlog
}

// reserveRoom refuses a command that would add a pending job while too many wait. It goes by a snapshot, so that
// a refusal costs no entry in the log. The caller releases the room once it knows the command's outcome.
func (s *Server) reserveRoom(command state.Command) (release func(), err error) {
	job := addedToBacklog(s.store.Snapshot(), command)
	if job == nil {
		return func() {}, nil
	}
	s.arrivals.mu.Lock()
	defer s.arrivals.mu.Unlock()
	arriving := s.arrivals.counts.Of(job.Type)
	limit := cmp.Or(s.config.MaxPendingJobs, defaultMaxPendingJobs)
	// A snapshot from before the lock could lack a job whose room has been released since.
	if pending := s.store.Snapshot().PendingLike(job.Type) + *arriving; pending >= limit {
		return nil, errkind.New(errkind.Unavailable, "the cluster takes no more %s jobs for now: %d are pending, "+
			"and server.max_pending_jobs is %d; try again once some have started, stop some, or add nodes", job.Type, pending, limit)
	}
	*arriving++
	return func() {
		s.arrivals.mu.Lock()
		defer s.arrivals.mu.Unlock()
		*arriving--
	}, nil
}

// addedToBacklog returns the job that a command would make pending, or that job's parent, or nil.
func addedToBacklog(snapshot *state.Snapshot, command state.Command) *structs.Job {
	stored := func(key state.JobKey) *structs.Job {
		if record := snapshot.Job(key); record != nil {
			return record.Job()
		}
		return nil
	}
	switch c := command.(type) {
	case *state.RegisterJob:
		if !c.Job.Stop {
			return ifStartsAnew(snapshot, c.Job)
		}
	case *state.RevertJob:
		return ifStartsAnew(snapshot, stored(c.Job))
	case *state.ScaleJob:
		if count := c.Event.Count; count != nil && *count > 0 {
			return ifStartsAnew(snapshot, stored(c.Job))
		}
	case *state.DispatchJob:
		if snapshot.Receipt(c.Parent, c.Token) == nil {
			return stored(c.Parent)
		}
	case *state.ForceLaunch:
		return stored(c.Job)
	case *state.LaunchJob:
		// A job that prohibits overlap has at most one child that waits.
		if parent := stored(c.Schedule.Job); parent != nil && parent.Periodic != nil && !parent.Periodic.ProhibitOverlap {
			return parent
		}
	}
	return nil
}

// ifStartsAnew returns nil in place of a parent, and of a version of a job that is not dead.
func ifStartsAnew(snapshot *state.Snapshot, job *structs.Job) *structs.Job {
	if job == nil || job.Periodic != nil || job.ParameterizedJob != nil {
		return nil
	}
	current := snapshot.Job(state.JobKey{Namespace: job.Namespace, ID: job.ID})
	if current != nil && current.Status() != structs.JobStatusDead {
		return nil
	}
	return job
}
