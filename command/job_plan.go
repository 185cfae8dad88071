package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

// exitChanges is the exit code of a plan that creates or stops allocations.
const exitChanges exitCode = 1

func newJobPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan FILE",
		Short: "Show what running a job would change, and whether it fits",
		Long: `Show what running a job would change, and whether it fits. Nothing is stored.

The exit code is 0 if no allocation would be created or stopped, 1 if some would,
and 255 for an error.`,
		Example:           "berth job plan web.nomad.hcl",
		Args:              takes(1, 1),
		ValidArgsFunction: completesFiles,
		Annotations:       map[string]string{failsWith255: ""},
	}
	withDiff := cmd.Flags().Bool("diff", true, "Show how the job differs from the stored one")
	addJobFileFlags(cmd)
	addVerboseFlag(cmd)
	return connected(cmd, func(s *session, args []string) error {
		file, err := s.loadJobFile(args[0])
		if err != nil {
			return err
		}
		var plan api.JobPlanResponse
		if err := s.client.Put(s.ctx, api.JobPath(file.Job.ID)+"/plan", nil, api.JobPlanRequest{Job: file.Job, Diff: *withDiff}, &plan); err != nil {
			return err
		}
		s.warn(plan.Warnings)
		return s.showPlan(&plan, args[0])
	})
}

func (s *session) showPlan(plan *api.JobPlanResponse, path string) error {
	if plan.Diff != nil {
		s.jobDiff(plan.Diff)
		s.linef("")
	}
	s.paintf(bold, "Scheduler dry-run:")
	if len(plan.FailedTGAllocs) == 0 {
		s.paintf(green, "All replicas fit")
	}
	s.failures(plan.FailedTGAllocs)
	for _, name := range sortedKeys(plan.Annotations.DesiredTGUpdates) {
		if evicted := plan.Annotations.DesiredTGUpdates[name].Preemptions; evicted > 0 {
			s.paintf(yellow, "Group %q would preempt %s of lower priority", name, count(evicted, "allocation"))
		}
	}
	if next := plan.NextPeriodicLaunch; !next.IsZero() {
		s.linef("If submitted now, its next launch would be at %s", timestamp(next))
	}
	s.heading("Job Modify Index: %d", plan.JobModifyIndex)
	s.linef("To run this plan only if nobody has changed the job meanwhile:")
	s.linef("  %s", s.hint(fmt.Sprintf("job run -check-index %d%s", plan.JobModifyIndex, s.jobFileArguments()), path))
	for _, updates := range plan.Annotations.DesiredTGUpdates {
		if updates.Place+updates.Stop+updates.DestructiveUpdate+updates.Migrate+updates.Canary > 0 {
			return exitChanges
		}
	}
	return nil
}
