package job

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
)

func newJobHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history JOB", Short: "List a job's versions", Example: "berth job history -p web",
		Args: cli.Takes(1, 1), ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	withDiffs := cmd.Flags().Bool("p", false, "Show how each version differs from the one before")
	version := cmd.Flags().Uint64("version", 0, "Show only this `version`")
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		job, err := s.FindJob(args[0])
		if err != nil {
			return err
		}
		history, err := cli.Fetch[api.JobVersionsResponse](s, api.JobPath(job.ID)+"/versions",
			url.Values{"diffs": cli.FlagValue(*withDiffs)})
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("version") {
			history, err = oneVersion(history, *version)
			if err != nil {
				return err
			}
		}
		if s.WantsData() {
			return s.PrintData(history.Versions)
		}
		showHistory(s, history)
		return nil
	})
}

func oneVersion(history api.JobVersionsResponse, version uint64) (api.JobVersionsResponse, error) {
	for i, job := range history.Versions {
		if job.Version == version {
			return api.JobVersionsResponse{Versions: history.Versions[i : i+1], Diffs: history.Diffs[min(i, len(history.Diffs)):]}, nil
		}
	}
	return history, fmt.Errorf("the job has no version %d: leave -version out to see those that are kept", version)
}

func showHistory(s *cli.Session, history api.JobVersionsResponse) {
	for i, job := range history.Versions {
		if i > 0 {
			s.Linef("")
		}
		var t cli.Table
		t.Add("Version", job.Version)
		t.Add("Stable", job.Stable)
		t.Add("Submit Date", cli.Timestamp(time.Unix(0, job.SubmitTime)))
		s.Fields(t)
		if i < len(history.Diffs) {
			jobDiff(s, history.Diffs[i])
		}
	}
}

func newJobRevertCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "revert JOB VERSION",
		Short:   "Run an earlier version of a job again",
		Long:    "Run an earlier version of a job again, as a new version.\nThe progress and the exit codes are those of \"berth job run\".",
		Example: "berth job revert web 3", Args: cli.Takes(2, 2), ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	progress.AddProgressFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		version, err := strconv.ParseUint(args[1], 10, 64)
		if err != nil {
			return cli.UsageError(cmd, "the version must be a whole number, not %q", args[1])
		}
		job, err := s.FindJob(args[0])
		if err != nil {
			return err
		}
		var result api.JobWriteResponse
		if err := s.Client.Put(s.Ctx, api.JobPath(job.ID)+"/revert", nil, api.JobRevertRequest{JobVersion: version}, &result); err != nil {
			return err
		}
		s.Linef("Job %q reverted to version %d", job.ID, version)
		if result.EvalID == "" {
			return nil
		}
		return progress.Follow(s, result.EvalID)
	})
}

func newJobDeploymentsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "deployments JOB", Short: "List a job's deployments, newest first", Example: "berth job deployments -latest web",
		Args: cli.Takes(1, 1), ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	latest := cmd.Flags().Bool("latest", false, "Show the latest in detail")
	cli.AddPageFlags(cmd)
	cli.AddFormatFlags(cmd)
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if !*latest {
			job, err := s.FindJob(args[0])
			if err != nil {
				return err
			}
			return listDeployments(s, api.JobPath(job.ID)+"/deployments")
		}
		switch d, err := latestDeployment(s, args[0]); {
		case err != nil:
			return err
		case s.WantsData():
			return s.PrintData(d)
		default:
			return showDeployment(s, d)
		}
	})
}

func latestDeployment(s *cli.Session, jobPrefix string) (*api.Deployment, error) {
	job, err := s.FindJob(jobPrefix)
	if err != nil {
		return nil, err
	}
	d, err := cli.Fetch[*api.Deployment](s, api.JobPath(job.ID)+"/deployment", nil)
	if err == nil && d == nil {
		err = fmt.Errorf("job %q has no deployment", job.ID)
	}
	return d, err
}

// showLatestDeployment is a section of a job's status.
func showLatestDeployment(s *cli.Session, jobID string) error {
	d, err := cli.Fetch[*api.Deployment](s, api.JobPath(jobID)+"/deployment", nil)
	if err != nil || d == nil {
		return err
	}
	s.Heading("Latest Deployment")
	return showDeployment(s, d)
}
