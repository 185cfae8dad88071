package server

import (
	"cmp"
	"context"
	"fmt"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/spec/jobcheck"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// maxScaleEventSize is in bytes as encoded.
const maxScaleEventSize = 64 << 10

// admit gives a job its defaults, in place, and checks it by itself.
func (s *Server) admit(job *structs.Job) (warnings []string, err error) {
	if job == nil {
		return nil, errkind.New(errkind.Invalid, "the request has no Job")
	}
	job.ParentID = "" // it opens the parent's variables, so only a dispatch or a launch sets it
	job.Priority = cmp.Or(job.Priority, s.config.JobDefaultPriority)
	job.NodePool = cmp.Or(job.NodePool, s.store.Snapshot().Namespace(cmp.Or(job.Namespace, structs.DefaultNamespace)).DefaultPool())
	// As in Nomad, the default region means whichever is asked.
	if job.Region == "" || job.Region == structs.DefaultRegion {
		job.Region = s.config.Region
	}
	if job.Region != s.config.Region {
		return nil, errkind.New(errkind.Invalid, "the job is for region %q, but this cluster is %q", job.Region, s.config.Region)
	}
	notes, err := jobcheck.Admit(job)
	for _, note := range notes {
		warnings = append(warnings, note.Error())
	}
	if err != nil {
		return warnings, errkind.New(errkind.Invalid, "%w", err)
	}
	return warnings, nil
}

// ValidateJob gives a job its defaults and reports whether RegisterJob would
// take it. The problems of an errkind.Invalid are joined as by errors.Join.
func (s *Server) ValidateJob(ctx context.Context, job *structs.Job) (warnings []string, err error) {
	if err := s.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	warnings, err = s.admit(job)
	if err != nil {
		return warnings, err
	}
	return warnings, s.store.Snapshot().CheckVersion(job, s.config.JobLimits)
}

// Registered is the outcome of RegisterJob.
type Registered struct {
	*state.Result
	Warnings []string
}

// RegisterJob gives a job its defaults, checks it and stores it. It sets the command's Stamp.
func (s *Server) RegisterJob(ctx context.Context, command state.RegisterJob) (*Registered, error) {
	if _, err := s.AwaitLeading(ctx); err != nil { // a new leader may not know the namespace's default pool yet
		return nil, err
	}
	warnings, err := s.admit(command.Job)
	err = cmp.Or(err, s.checkEvalPriority(command.EvalPriority))
	if err != nil {
		return nil, err
	}
	if !s.store.Snapshot().Has(feature.JobAdmission) { // until then the state machine does not know them
		if err := s.config.JobLimits.Check(command.Job); err != nil {
			return nil, err
		}
	}
	if source, limit := command.Submission, *s.config.JobMaxSourceSize; source != nil && source.Msgsize() > limit {
		command.Submission = nil
		if limit > 0 {
			warnings = append(warnings,
				fmt.Sprintf("the job's source is larger than server.job_max_source_size, %d bytes, so only the parsed job is kept", limit))
		}
	}
	command.Stamp = state.NewStamp()
	result, err := s.Write(ctx, &command)
	if err != nil {
		return nil, err
	}
	return &Registered{result, warnings}, nil
}

func (s *Server) checkEvalPriority(priority int) error {
	return s.config.JobLimits.CheckPriority("an evaluation's", priority)
}

func (s *Server) checkScaling(command *state.ScaleJob) error {
	switch count := command.Event.Count; {
	case command.Event.Msgsize() > maxScaleEventSize:
		return errkind.New(errkind.Invalid, "a scaling event's message and meta may take at most %d KiB", maxScaleEventSize>>10)
	case count == nil:
	case *count < 0 || *count > structs.MaxJobCount:
		return errkind.New(errkind.Invalid, "a count must be from 0 to %d, not %d", structs.MaxJobCount, *count)
	case command.Event.Error:
		return errkind.New(errkind.Invalid, "a scaling event that reports an error cannot have a count")
	}
	return nil
}

// DryRun is what scheduling a job would do now. Nothing of it is stored.
type DryRun struct {
	Index    uint64
	Current  *structs.Job // the stored version; nil for a new job
	Job      *structs.Job // the version that was planned
	Groups   map[string]*scheduler.Outcome
	Warnings []string
}

// PlanJob checks a job and tries it out against the cluster.
func (s *Server) PlanJob(ctx context.Context, job *structs.Job) (*DryRun, error) {
	warnings, err := s.ValidateJob(ctx, job)
	if err != nil {
		return nil, err
	}
	run, err := s.dryRun(ctx, state.JobKey{Namespace: job.Namespace, ID: job.ID}, job.Copy(), nil)
	if err != nil {
		return nil, err
	}
	run.Warnings = warnings
	return run, nil
}
