package command

import (
	"net/url"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newEvalCommand() *cobra.Command {
	return newGroup("eval", "Look at evaluations, the scheduler's decisions", newEvalListCommand(), newEvalStatusCommand())
}

func newEvalListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List evaluations, newest first",
		Example: "berth eval list -job web -status blocked",
		Args:    takes(0, 0),
	}
	job := cmd.Flags().String("job", "", "List only those of the job with this `ID`")
	status := cmd.Flags().String("status", "", "List only those with this `status`: pending, blocked, complete or canceled")
	addPageFlags(cmd)
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, _ []string) error {
		query := url.Values{"job": {*job}, "status": {*status}, "reverse": {"true"}}
		return showList(s, "evaluations", query, "No evals found", func(evals []*api.Evaluation) { s.table(s.evalTable(evals)) })
	})
}

func (s *session) evalTable(evals []*api.Evaluation) table {
	t := table{{"ID", "Priority", "Triggered By", "Job ID", "Namespace", "Node ID", "Status", "Placement Failures"}}
	for _, e := range evals {
		t.add(s.id(e.ID), e.Priority, e.TriggeredBy, e.JobID, e.Namespace, s.id(e.NodeID), e.Status, len(e.FailedTGAllocs) > 0)
	}
	return t
}

func newEvalStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status EVAL",
		Short:             "Show an evaluation, with what it placed and could not place",
		Example:           "berth eval status 9c1f04d7",
		Args:              takes(1, 1),
		ValidArgsFunction: completes(api.SearchEvals),
	}
	cmd.Flags().Bool("monitor", false, "Follow the evaluation as \"berth job run\" does")
	addWaitFlag(cmd)
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, showEval)
}

func showEval(s *session, args []string) error {
	eval, err := s.findEval(args[0])
	switch {
	case err != nil:
		return err
	case s.wantsData():
		return s.printData(eval)
	case s.is("monitor"):
		return s.follow(eval.ID)
	}
	placed, err := fetch[[]*api.AllocationStub](s, "evaluation/"+eval.ID+"/allocations", url.Values{"task_states": {"false"}})
	if err != nil {
		return err
	}
	var head table
	head.add("ID", s.id(eval.ID))
	head.add("Create Time", s.when(eval.CreateTime))
	head.add("Modify Time", s.when(eval.ModifyTime))
	head.add("Status", eval.Status)
	head.add("Status Description", eval.StatusDescription)
	head.add("Type", eval.Type)
	head.add("Triggered By", eval.TriggeredBy)
	head.add("Job ID", eval.JobID)
	head.add("Namespace", eval.Namespace)
	head.add("Priority", eval.Priority)
	head.add("Placement Failures", len(eval.FailedTGAllocs) > 0)
	if !eval.WaitUntil.IsZero() {
		head.add("Wait Until", timestamp(eval.WaitUntil))
	}
	s.fields(head)
	s.section("Related Evaluations", s.evalTable(eval.RelatedEvals))
	s.section("Placed Allocations", s.allocTable(placed))
	if len(eval.FailedTGAllocs) > 0 {
		s.heading("Failed Placements")
		s.failures(eval.FailedTGAllocs)
	}
	return nil
}
