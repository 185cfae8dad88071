package command

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newJobInspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect JOB",
		Short: "Print a job as it is stored, or the file that it came from",
		Example: `berth job inspect web
			berth job inspect -hcl -version 2 web`,
		Args:              takes(1, 1),
		ValidArgsFunction: completes(api.SearchJobs),
	}
	version := cmd.Flags().Int("version", -1, "Print the version of this `number` instead of the latest")
	source := cmd.Flags().Bool("hcl", false, "Print the job file as it was submitted")
	withVars := cmd.Flags().Bool("with-vars", false, "With -hcl, print the variables that it was given to stderr")
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		if *source && s.wantsData() || *withVars && !*source {
			return usageError(cmd, "-hcl goes with -with-vars, and not with -json or -t")
		}
		stub, err := s.findJob(args[0])
		if err != nil {
			return err
		}
		job, err := s.jobVersion(stub.ID, *version)
		switch {
		case err != nil:
			return err
		case *source:
			return s.printSource(job, *withVars)
		case s.wantsData():
			return s.printData(job)
		}
		return s.json(api.JobRequest{Job: job})
	})
}

// jobVersion returns a version of a job; a negative number means the latest.
func (s *session) jobVersion(id string, number int) (*structs.Job, error) {
	if number < 0 {
		return fetch[*structs.Job](s, api.JobPath(id), nil)
	}
	history, err := fetch[api.JobVersionsResponse](s, api.JobPath(id)+"/versions", nil)
	if err != nil {
		return nil, err
	}
	var kept []uint64
	for _, job := range history.Versions {
		if job.Version == uint64(number) {
			return job, nil
		}
		kept = append(kept, job.Version)
	}
	return nil, fmt.Errorf("job %q has no version %d; it has %v", id, number, kept)
}

func (s *session) printSource(job *structs.Job, withVars bool) error {
	query := url.Values{"version": {strconv.FormatUint(job.Version, 10)}}
	source, err := fetch[api.JobSubmission](s, api.JobPath(job.ID)+"/submission", query)
	if apiclient.HasStatus(err, http.StatusNotFound) {
		return fmt.Errorf("version %d of job %q did not come from a file: leave out -hcl to see it as JSON", job.Version, job.ID)
	}
	if err != nil {
		return err
	}
	if withVars {
		for _, name := range sortedKeys(source.VariableFlags) {
			s.stderr.linef("-var %s", shellQuote(name+"="+source.VariableFlags[name]))
		}
		if err := s.stderr.data(source.Variables); err != nil {
			return err
		}
	}
	return s.data(source.Source)
}
