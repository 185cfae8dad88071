package command

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newJobHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history JOB", Short: "List a job's versions", Example: "berth job history -p web",
		Args: takes(1, 1), ValidArgsFunction: completes(api.SearchJobs),
	}
	withDiffs := cmd.Flags().Bool("p", false, "Show how each version differs from the one before")
	version := cmd.Flags().Uint64("version", 0, "Show only this `version`")
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		job, err := s.findJob(args[0])
		if err != nil {
			return err
		}
		history, err := fetch[api.JobVersionsResponse](s, api.JobPath(job.ID)+"/versions", url.Values{"diffs": flagValue(*withDiffs)})
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("version") {
			history, err = oneVersion(history, *version)
			if err != nil {
				return err
			}
		}
		if s.wantsData() {
			return s.printData(history.Versions)
		}
		s.showHistory(history)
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

func (s *session) showHistory(history api.JobVersionsResponse) {
	for i, job := range history.Versions {
		if i > 0 {
			s.linef("")
		}
		var t table
		t.add("Version", job.Version)
		t.add("Stable", job.Stable)
		t.add("Submit Date", timestamp(time.Unix(0, job.SubmitTime)))
		s.fields(t)
		if i < len(history.Diffs) {
			s.jobDiff(history.Diffs[i])
		}
	}
}

func newJobRevertCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "revert JOB VERSION",
		Short:   "Run an earlier version of a job again",
		Long:    "Run an earlier version of a job again, as a new version.\nThe progress and the exit codes are those of \"berth job run\".",
		Example: "berth job revert web 3", Args: takes(2, 2), ValidArgsFunction: completes(api.SearchJobs),
	}
	addProgressFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		version, err := strconv.ParseUint(args[1], 10, 64)
		if err != nil {
			return usageError(cmd, "the version must be a whole number, not %q", args[1])
		}
		job, err := s.findJob(args[0])
		if err != nil {
			return err
		}
		var result api.JobWriteResponse
		if err := s.client.Put(s.ctx, api.JobPath(job.ID)+"/revert", nil, api.JobRevertRequest{JobVersion: version}, &result); err != nil {
			return err
		}
		s.linef("Job %q reverted to version %d", job.ID, version)
		if result.EvalID == "" {
			return nil
		}
		return s.follow(result.EvalID)
	})
}

func newJobDeploymentsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "deployments JOB", Short: "List a job's deployments, newest first", Example: "berth job deployments -latest web",
		Args: takes(1, 1), ValidArgsFunction: completes(api.SearchJobs),
	}
	latest := cmd.Flags().Bool("latest", false, "Show the latest in detail")
	addPageFlags(cmd)
	addFormatFlags(cmd)
	addVerboseFlag(cmd)
	return connected(cmd, func(s *session, args []string) error {
		if !*latest {
			job, err := s.findJob(args[0])
			if err != nil {
				return err
			}
			return s.listDeployments(api.JobPath(job.ID) + "/deployments")
		}
		switch d, err := s.latestDeployment(args[0]); {
		case err != nil:
			return err
		case s.wantsData():
			return s.printData(d)
		default:
			return s.showDeployment(d)
		}
	})
}

func (s *session) latestDeployment(jobPrefix string) (*api.Deployment, error) {
	job, err := s.findJob(jobPrefix)
	if err != nil {
		return nil, err
	}
	d, err := fetch[*api.Deployment](s, api.JobPath(job.ID)+"/deployment", nil)
	if err == nil && d == nil {
		err = fmt.Errorf("job %q has no deployment", job.ID)
	}
	return d, err
}

// showLatestDeployment is a section of a job's status.
func (s *session) showLatestDeployment(jobID string) error {
	d, err := fetch[*api.Deployment](s, api.JobPath(jobID)+"/deployment", nil)
	if err != nil || d == nil {
		return err
	}
	s.heading("Latest Deployment")
	return s.showDeployment(d)
}
