package httpapi

import (
	"errors"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/sandbox"
	"github.com/berth-scheduler/berth/internal/spec/jobfile"
)

// parseJob reads a job file without access to the agent's files or environment.
func (h *handler) parseJob(r *request) error {
	var body api.JobParseRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	if body.JobHCL == "" {
		return invalid(`the request has no job file: send {"JobHCL": TEXT}`)
	}
	if err := r.enterGateToRead(r.gates.CostlyReads); err != nil {
		return err
	}
	input := jobfile.Input{Filename: "input.hcl", Source: []byte(body.JobHCL), VarContent: body.Variables}
	file, err := jobfile.ParseFor(r.Context(), r.secret(), input)
	if errors.Is(err, sandbox.ErrInterrupted) {
		return err
	} else if err != nil {
		return invalid("%w", err)
	}
	if body.Canonicalize {
		pool := file.Job.NodePool
		file.Job.Canonicalize()
		file.Job.NodePool = pool // its default is the namespace's, which counts when the job is submitted
	}
	return r.reply(file.Job)
}
