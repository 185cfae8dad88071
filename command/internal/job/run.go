package job

import (
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
)

func newJobRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run FILE",
		Short: "Submit a job, or a new version of one, and watch it start",
		Long: `Submit a job, or a new version of one, and watch it start. FILE may be - for stdin.
Interrupting the command does not stop the job.

The exit code is 0 if every replica was placed, 2 if some wait for room, and 1 for
an error, which includes a failed deployment, and an allocation of a new service or
system job that fails to start. Canaries that wait for promotion are no error.`,
		Example: `berth job run web.nomad.hcl
			berth job run -var port=8080 -detach web.nomad.hcl`,
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	var request api.JobRegisterRequest
	flags := cmd.Flags()
	output := flags.Bool("output", false, "Only print the job as JSON, as it would be submitted")
	flags.Uint64Var(&request.JobModifyIndex, "check-index", 0, "Submit only if the job's modify `index` is this; 0 for a new job")
	flags.BoolVar(&request.PreserveCounts, "preserve-counts", false, "Keep the counts that the groups have now")
	flags.IntVar(&request.EvalPriority, "eval-priority", 0, "The evaluation's `priority`, instead of the job's")
	addJobFileFlags(cmd)
	progress.AddProgressFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if *output {
			file, err := parseJobFile(s, args[0])
			if err != nil {
				return err
			}
			return s.JSON(api.JobRequest{Job: file.Job})
		}
		file, err := loadJobFile(s, args[0])
		if err != nil {
			return err
		}
		request.Job = file.Job
		request.Submission = file.Submission
		request.EnforceIndex = flags.Changed("check-index")
		return submit(s, request, args[0])
	})
}

func submit(s *cli.Session, request api.JobRegisterRequest, path string) error {
	var result api.JobWriteResponse
	err := s.Client.Put(s.Ctx, "jobs", nil, request, &result)
	if request.EnforceIndex && apiclient.HasStatus(err, http.StatusConflict) {
		return fmt.Errorf("%w\nThe job was not updated. See what would change now with: %s", err, s.Hint("job plan", path))
	}
	if err != nil {
		return err
	}
	s.Warn(result.Warnings)
	if result.EvalID == "" {
		s.Linef("Job %q registered", request.Job.ID)
		if request.Job.Periodic != nil {
			s.Linef("Next launch: %s", describeNextLaunch(request.Job))
		}
		return nil
	}
	if s.Is("detach") {
		s.Linef("Job registration successful")
	} else {
		s.Linef("Job %q registered; evaluation %s", request.Job.ID, s.ID(result.EvalID))
	}
	return progress.Follow(s, result.EvalID)
}
