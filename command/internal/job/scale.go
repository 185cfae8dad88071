package job

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
)

func newJobScaleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scale JOB [GROUP] COUNT",
		Short: "Change the number of a group's replicas",
		Long:  "Change the number of a group's replicas. A job with one group needs no GROUP.\nThe progress and the exit codes are those of \"berth job run\".",
		Example: `berth job scale web 5
			berth job scale shop api 10`,
		Args:              cli.Takes(2, 3),
		ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	checkIndex := cmd.Flags().Uint64("check-index", 0, "Scale only if the job's modify `index` is this")
	progress.AddProgressFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		replicas, err := strconv.Atoi(args[len(args)-1])
		if err != nil || replicas < 0 {
			return cli.UsageError(cmd, "the count must be a whole number, not %q", args[len(args)-1])
		}
		job, err := s.FindJob(args[0])
		if err != nil {
			return err
		}
		group := args[1]
		if len(args) == 2 {
			group, err = soleGroup(s, job.ID)
			if err != nil {
				return err
			}
		}
		request := api.JobScaleRequest{
			Count: &replicas, Target: map[string]string{"Group": group},
			Message: "submitted using the Berth CLI", JobModifyIndex: *checkIndex,
		}
		var result api.JobWriteResponse
		if err := s.Client.Put(s.Ctx, api.JobPath(job.ID)+"/scale", nil, request, &result); err != nil {
			return err
		}
		s.Warn(result.Warnings)
		s.Linef("Group %q of job %q scaled to %d", group, job.ID, replicas)
		if result.EvalID == "" {
			return nil
		}
		return progress.Follow(s, result.EvalID)
	})
}

func soleGroup(s *cli.Session, jobID string) (string, error) {
	status, err := cli.Fetch[api.JobScaleStatus](s, api.JobPath(jobID)+"/scale", nil)
	if err != nil {
		return "", err
	}
	groups := cli.SortedKeys(status.TaskGroups)
	if len(groups) != 1 {
		return "", fmt.Errorf("job %q has several groups: name one of %s before the count", jobID, strings.Join(groups, ", "))
	}
	return groups[0], nil
}
