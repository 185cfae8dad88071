package command

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newJobScaleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scale JOB [GROUP] COUNT",
		Short: "Change the number of a group's replicas",
		Long:  "Change the number of a group's replicas. A job with one group needs no GROUP.\nThe progress and the exit codes are those of \"berth job run\".",
		Example: `berth job scale web 5
			berth job scale shop api 10`,
		Args:              takes(2, 3),
		ValidArgsFunction: completes(api.SearchJobs),
	}
	checkIndex := cmd.Flags().Uint64("check-index", 0, "Scale only if the job's modify `index` is this")
	addProgressFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		replicas, err := strconv.Atoi(args[len(args)-1])
		if err != nil || replicas < 0 {
			return usageError(cmd, "the count must be a whole number, not %q", args[len(args)-1])
		}
		job, err := s.findJob(args[0])
		if err != nil {
			return err
		}
		group := args[1]
		if len(args) == 2 {
			group, err = s.soleGroup(job.ID)
			if err != nil {
				return err
			}
		}
		request := api.JobScaleRequest{
			Count: &replicas, Target: map[string]string{"Group": group}, Message: "submitted using the Berth CLI", JobModifyIndex: *checkIndex,
		}
		var result api.JobWriteResponse
		if err := s.client.Put(s.ctx, api.JobPath(job.ID)+"/scale", nil, request, &result); err != nil {
			return err
		}
		s.warn(result.Warnings)
		s.linef("Group %q of job %q scaled to %d", group, job.ID, replicas)
		if result.EvalID == "" {
			return nil
		}
		return s.follow(result.EvalID)
	})
}

func (s *session) soleGroup(jobID string) (string, error) {
	status, err := fetch[api.JobScaleStatus](s, api.JobPath(jobID)+"/scale", nil)
	if err != nil {
		return "", err
	}
	groups := sortedKeys(status.TaskGroups)
	if len(groups) != 1 {
		return "", fmt.Errorf("job %q has several groups: name one of %s before the count", jobID, strings.Join(groups, ", "))
	}
	return groups[0], nil
}
