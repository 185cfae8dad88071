package command

import (
	"bufio"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newJobStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop JOB...",
		Short: "Stop jobs",
		Long:  "Stop jobs. The command returns once their allocations are told to stop.\nA stopped job can still be inspected until it is purged.",
		Example: `berth job stop web
			berth job stop -purge web cache`,
		Args:              takes(1, -1),
		ValidArgsFunction: completes(api.SearchJobs),
	}
	flags := cmd.Flags()
	flags.Bool("purge", false, "Also forget the job and its versions")
	flags.Bool("yes", false, "Do not ask before stopping a job named by a prefix")
	flags.Bool("detach", false, "Print the evaluation's ID and return at once")
	flags.Bool("no-shutdown-delay", false, "Skip the shutdown_delay of groups and tasks")
	flags.Bool("global", false, "Stop the job in every region; a cluster has one")
	flags.Uint("eval-priority", 0, "The evaluation's `priority`, instead of the job's")
	addVerboseFlag(cmd)
	return connected(cmd, func(s *session, args []string) error {
		answers := bufio.NewReader(cmd.InOrStdin())
		var errs []error
		for _, name := range args {
			each := *s // finding a job moves a session to its namespace
			errs = append(errs, each.stopJob(name, answers))
		}
		return errors.Join(errs...)
	})
}

func (s *session) stopJob(name string, answers *bufio.Reader) error {
	job, err := s.findJob(name)
	if err != nil {
		return err
	}
	if job.ID != name && !s.is("yes") {
		agreed, answered := s.confirm(answers, fmt.Sprintf("Stop job %q?", job.ID))
		if !answered {
			return fmt.Errorf("job %q was not stopped: give its whole ID, or use -yes", job.ID)
		}
		if !agreed {
			s.linef("Job %q was not stopped", job.ID)
			return nil
		}
	}
	query := url.Values{
		"purge": flagValue(s.is("purge")), "no_shutdown_delay": flagValue(s.is("no-shutdown-delay")), "eval_priority": {s.flag("eval-priority")},
	}
	var result api.JobWriteResponse
	if err := s.client.Delete(s.ctx, api.JobPath(job.ID), query, &result); err != nil {
		return err
	}
	if s.is("detach") {
		s.linef("%s", result.EvalID)
		return nil
	}
	if result.EvalID != "" {
		if _, err := s.awaitEval(result.EvalID); err != nil {
			return err
		}
	}
	if s.is("purge") {
		s.linef("Job %q stopped and purged", job.ID)
	} else {
		s.linef("Job %q stopped", job.ID)
	}
	return nil
}
