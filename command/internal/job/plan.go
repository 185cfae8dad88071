package job

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
)

// exitChanges is the exit code of a plan that creates or stops allocations.
const exitChanges cli.ExitCode = 1

func newJobPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan FILE",
		Short: "Show what running a job would change, and whether it fits",
		Long: `Show what running a job would change, and whether it fits. Nothing is stored.

The exit code is 0 if no allocation would be created or stopped, 1 if some would,
and 255 for an error.`,
		Example:           "berth job plan web.nomad.hcl",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
		Annotations:       map[string]string{cli.FailsWith255: ""},
	}
	withDiff := cmd.Flags().Bool("diff", true, "Show how the job differs from the stored one")
	addJobFileFlags(cmd)
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		file, err := loadJobFile(s, args[0])
		if err != nil {
			return err
		}
		var plan api.JobPlanResponse
		if err := s.Client.Put(s.Ctx, api.JobPath(file.Job.ID)+"/plan", nil,
			api.JobPlanRequest{Job: file.Job, Diff: *withDiff}, &plan); err != nil {
			return err
		}
		s.Warn(plan.Warnings)
		return showPlan(s, &plan, args[0])
	})
}

func showPlan(s *cli.Session, plan *api.JobPlanResponse, path string) error {
	if plan.Diff != nil {
		jobDiff(s, plan.Diff)
		s.Linef("")
	}
	s.Paintf(cli.Bold, "Scheduler dry-run:")
	if len(plan.FailedTGAllocs) == 0 {
		s.Paintf(cli.Green, "All replicas fit")
	}
	progress.PrintFailures(s.Printer, plan.FailedTGAllocs)
	for _, name := range cli.SortedKeys(plan.Annotations.DesiredTGUpdates) {
		if evicted := plan.Annotations.DesiredTGUpdates[name].Preemptions; evicted > 0 {
			s.Paintf(cli.Yellow, "Group %q would preempt %s of lower priority", name, cli.Count(evicted, "allocation"))
		}
	}
	if next := plan.NextPeriodicLaunch; !next.IsZero() {
		s.Linef("If submitted now, its next launch would be at %s", cli.Timestamp(next))
	}
	s.Heading("Job Modify Index: %d", plan.JobModifyIndex)
	s.Linef("To run this plan only if nobody has changed the job meanwhile:")
	s.Linef("  %s", s.Hint(fmt.Sprintf("job run -check-index %d%s", plan.JobModifyIndex, jobFileArguments(s)), path))
	for _, updates := range plan.Annotations.DesiredTGUpdates {
		if updates.Place+updates.Stop+updates.DestructiveUpdate+updates.Migrate+updates.Canary > 0 {
			return exitChanges
		}
	}
	return nil
}
