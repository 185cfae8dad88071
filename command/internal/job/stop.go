package job

import (
	"bufio"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
)

func newJobStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop JOB...",
		Short: "Stop jobs",
		Long:  "Stop jobs. The command returns once their allocations are told to stop.\nA stopped job can still be inspected until it is purged.",
		Example: `berth job stop web
			berth job stop -purge web cache`,
		Args:              cli.Takes(1, -1),
		ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	flags := cmd.Flags()
	flags.Bool("purge", false, "Also forget the job and its versions")
	flags.Bool("yes", false, "Do not ask before stopping a job named by a prefix")
	flags.Bool("detach", false, "Print the evaluation's ID and return at once")
	flags.Bool("no-shutdown-delay", false, "Skip the shutdown_delay of groups and tasks")
	flags.Bool("global", false, "Stop the job in every region; a cluster has one")
	flags.Uint("eval-priority", 0, "The evaluation's `priority`, instead of the job's")
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		answers := bufio.NewReader(cmd.InOrStdin())
		var errs []error
		for _, name := range args {
			each := *s // finding a job moves a session to its namespace
			errs = append(errs, stopJob(&each, name, answers))
		}
		return errors.Join(errs...)
	})
}

func stopJob(s *cli.Session, name string, answers *bufio.Reader) error {
	job, err := s.FindJob(name)
	if err != nil {
		return err
	}
	if job.ID != name && !s.Is("yes") {
		agreed, answered := s.Confirm(answers, fmt.Sprintf("Stop job %q?", job.ID))
		if !answered {
			return fmt.Errorf("job %q was not stopped: give its whole ID, or use -yes", job.ID)
		}
		if !agreed {
			s.Linef("Job %q was not stopped", job.ID)
			return nil
		}
	}
	query := url.Values{
		"purge": cli.FlagValue(s.Is("purge")), "no_shutdown_delay": cli.FlagValue(s.Is("no-shutdown-delay")),
		"eval_priority": {s.Flag("eval-priority")},
	}
	var result api.JobWriteResponse
	if err := s.Client.Delete(s.Ctx, api.JobPath(job.ID), query, &result); err != nil {
		return err
	}
	if s.Is("detach") {
		s.Linef("%s", result.EvalID)
		return nil
	}
	if result.EvalID != "" {
		if _, err := progress.AwaitEval(s, result.EvalID); err != nil {
			return err
		}
	}
	if s.Is("purge") {
		s.Linef("Job %q stopped and purged", job.ID)
	} else {
		s.Linef("Job %q stopped", job.ID)
	}
	return nil
}
