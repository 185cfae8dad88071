package job

import (
	"net/url"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
)

func EvalCommand() *cobra.Command {
	return cli.NewGroup("eval", "Look at evaluations, the scheduler's decisions", newEvalListCommand(), newEvalStatusCommand())
}

func newEvalListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List evaluations, newest first",
		Example: "berth eval list -job web -status blocked",
		Args:    cli.Takes(0, 0),
	}
	job := cmd.Flags().String("job", "", "List only those of the job with this `ID`")
	status := cmd.Flags().String("status", "", "List only those with this `status`: pending, blocked, complete or canceled")
	cli.AddPageFlags(cmd)
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		query := url.Values{"job": {*job}, "status": {*status}, "reverse": {"true"}}
		return cli.ShowList(s, "evaluations", query, "No evals found", func(evals []*api.Evaluation) { s.Table(evalTable(s, evals)) })
	})
}

func evalTable(s *cli.Session, evals []*api.Evaluation) cli.Table {
	t := cli.Table{{"ID", "Priority", "Triggered By", "Job ID", "Namespace", "Node ID", "Status", "Placement Failures"}}
	for _, e := range evals {
		t.Add(s.ID(e.ID), e.Priority, e.TriggeredBy, e.JobID, e.Namespace, s.ID(e.NodeID), e.Status, len(e.FailedTGAllocs) > 0)
	}
	return t
}

func newEvalStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status EVAL",
		Short:             "Show an evaluation, with what it placed and could not place",
		Example:           "berth eval status 9c1f04d7",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.Completes(api.SearchEvals),
	}
	cmd.Flags().Bool("monitor", false, "Follow the evaluation as \"berth job run\" does")
	progress.AddWaitFlag(cmd)
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, ShowEval)
}

func ShowEval(s *cli.Session, args []string) error {
	eval, err := s.FindEval(args[0])
	switch {
	case err != nil:
		return err
	case s.WantsData():
		return s.PrintData(eval)
	case s.Is("monitor"):
		return progress.Follow(s, eval.ID)
	}
	placed, err := cli.Fetch[[]*api.AllocationStub](s, "evaluation/"+eval.ID+"/allocations", url.Values{"task_states": {"false"}})
	if err != nil {
		return err
	}
	var head cli.Table
	head.Add("ID", s.ID(eval.ID))
	head.Add("Create Time", s.When(eval.CreateTime))
	head.Add("Modify Time", s.When(eval.ModifyTime))
	head.Add("Status", eval.Status)
	head.Add("Status Description", eval.StatusDescription)
	head.Add("Type", eval.Type)
	head.Add("Triggered By", eval.TriggeredBy)
	head.Add("Job ID", eval.JobID)
	head.Add("Namespace", eval.Namespace)
	head.Add("Priority", eval.Priority)
	head.Add("Placement Failures", len(eval.FailedTGAllocs) > 0)
	if !eval.WaitUntil.IsZero() {
		head.Add("Wait Until", cli.Timestamp(eval.WaitUntil))
	}
	s.Fields(head)
	s.Section("Related Evaluations", evalTable(s, eval.RelatedEvals))
	s.Section("Placed Allocations", s.AllocTable(placed))
	if len(eval.FailedTGAllocs) > 0 {
		s.Heading("Failed Placements")
		progress.PrintFailures(s.Printer, eval.FailedTGAllocs)
	}
	return nil
}
