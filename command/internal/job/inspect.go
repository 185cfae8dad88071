package job

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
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
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	version := cmd.Flags().Int("version", -1, "Print the version of this `number` instead of the latest")
	source := cmd.Flags().Bool("hcl", false, "Print the job file as it was submitted")
	withVars := cmd.Flags().Bool("with-vars", false, "With -hcl, print the variables that it was given to stderr")
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if *source && s.WantsData() || *withVars && !*source {
			return cli.UsageError(cmd, "-hcl goes with -with-vars, and not with -json or -t")
		}
		stub, err := s.FindJob(args[0])
		if err != nil {
			return err
		}
		job, err := jobVersion(s, stub.ID, *version)
		switch {
		case err != nil:
			return err
		case *source:
			return printSource(s, job, *withVars)
		case s.WantsData():
			return s.PrintData(job)
		}
		return s.JSON(api.JobRequest{Job: job})
	})
}

// jobVersion returns a version of a job; a negative number means the latest.
func jobVersion(s *cli.Session, id string, number int) (*structs.Job, error) {
	if number < 0 {
		return cli.Fetch[*structs.Job](s, api.JobPath(id), nil)
	}
	history, err := cli.Fetch[api.JobVersionsResponse](s, api.JobPath(id)+"/versions", nil)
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

func printSource(s *cli.Session, job *structs.Job, withVars bool) error {
	query := url.Values{"version": {strconv.FormatUint(job.Version, 10)}}
	source, err := cli.Fetch[api.JobSubmission](s, api.JobPath(job.ID)+"/submission", query)
	if apiclient.HasStatus(err, http.StatusNotFound) {
		return fmt.Errorf("version %d of job %q did not come from a file: leave out -hcl to see it as JSON", job.Version, job.ID)
	}
	if err != nil {
		return err
	}
	if withVars {
		for _, name := range cli.SortedKeys(source.VariableFlags) {
			s.Stderr.Linef("-var %s", cli.ShellQuote(name+"="+source.VariableFlags[name]))
		}
		if err := s.Stderr.Data(source.Variables); err != nil {
			return err
		}
	}
	return s.Data(source.Source)
}
