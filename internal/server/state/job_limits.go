package state

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const defaultKeptVersions = 6

// JobLimits are the leader's settings that bound a job. They are stored, since every
// server applies them to the versions that an entry makes. A zero field means the default.
type JobLimits struct {
	MaxCount     int
	MaxPriority  int
	KeptVersions int
}

// JobLimits returns the limits in force.
func (s *Snapshot) JobLimits() JobLimits { return s.marks.jobLimits() }

func (m *Marks) jobLimits() JobLimits {
	if m.JobLimits == nil {
		return JobLimits{}
	}
	return *m.JobLimits
}

// Check refuses a job that is beyond the limits.
func (l JobLimits) Check(job *structs.Job) error {
	if total := job.TotalCount(); l.MaxCount > 0 && total > l.MaxCount {
		return errkind.New(errkind.Invalid, "the counts of job %q would add up to %d, and server.job_max_count is %d",
			job.ID, total, l.MaxCount)
	}
	return l.CheckPriority("a job's", job.Priority)
}

// CheckPriority takes 0, which stands for the default.
func (l JobLimits) CheckPriority(whose string, priority int) error {
	if most := cmp.Or(l.MaxPriority, structs.JobDefaultMaxPriority); priority < 0 || priority > most {
		return errkind.New(errkind.Invalid, "%s priority must be from 1 to %d, which is server.job_max_priority, not %d",
			whose, most, priority)
	}
	return nil
}

// SetJobLimits replaces the limits. Jobs that are beyond them run on.
type SetJobLimits struct{ Limits JobLimits }

func (c *SetJobLimits) apply(t *tx) error {
	t.marks.JobLimits = &c.Limits
	return nil
}
