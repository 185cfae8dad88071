package command

import (
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newJobExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain JOB|FILE",
		Short: "Say why a job's replicas wait, and what would help",
		Long: `Say why a job's replicas wait, and what would help: for each group, how many nodes
each check rules out, and what else holds replicas back, such as a rollout's pace.
If none waits for a node, say how many more would fit, and what limits them.
Given a job file, say the same of the job without submitting it.`,
		Example: `berth job explain web
			berth job explain web.nomad.hcl
			berth job explain -node worker-3 web`,
		Args: takes(1, 1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			ids, _ := completes(api.SearchJobs)(cmd, args, prefix)
			return ids, cobra.ShellCompDirectiveDefault
		},
	}
	cmd.Flags().String("node", "", "Say why this `node`, given by name or ID, takes no further replica")
	_ = cmd.RegisterFlagCompletionFunc("node", completes(api.SearchNodes)) // fails only for a flag that is missing
	addVariableFlags(cmd)
	addFormatFlags(cmd)
	return connected(cmd, runJobExplain)
}

func runJobExplain(s *session, args []string) (err error) {
	query := url.Values{"room": flagValue(true)}
	var node *api.Node
	if name := s.flag("node"); name != "" {
		node, err = s.findNode([]string{name})
		if err != nil {
			return err
		}
		query = url.Values{"node": {node.ID}}
	}
	explanation, err := s.explain(args[0], query)
	if err != nil {
		return err
	}
	if s.wantsData() {
		return s.printData(explanation)
	}
	for _, group := range explanation.Groups {
		switch {
		case group.Node != nil:
			s.verdict(group, node.Name, namesJobFile(args[0]))
		case len(group.Reasons) > 0:
			s.waiting(group.Name, group.Waiting, group.Reasons)
		case group.Waiting > 0:
			s.linef("Group %q: %s waiting for the scheduler's next turn", group.Name, count(group.Waiting, "replica"))
		case len(group.Holds) > 0:
			s.paintf(yellow, "Group %q: no replica waits for a node (%s)", group.Name, count(group.Wanted, "replica"))
			s.room(group.Room)
		default:
			s.paintf(green, "Group %q: nothing waits (%s)", group.Name, count(group.Wanted, "replica"))
			s.room(group.Room)
		}
		if group.Node == nil {
			s.holds(group.Holds)
		}
	}
	return nil
}

func (p *printer) holds(holds []api.Hold) {
	for _, hold := range holds {
		p.linef("%s: %s %s", hold.Cause, count(hold.Replicas, "replica"), hold.Message)
	}
}

func (p *printer) room(room *api.Room) {
	switch {
	case room == nil:
		return
	case room.AtLeast:
		p.linef("Room for at least %s", count(room.More, "more replica"))
	case room.More == 0:
		p.linef("No room for another replica:")
	default:
		p.linef("Room for %s; after that:", count(room.More, "more replica"))
	}
	p.funnel(room.Limits)
}

func (p *printer) verdict(group api.GroupExplanation, node string, proposed bool) {
	has, obstacle := "has ", group.Node.Obstacle
	if proposed {
		has = "would have "
	}
	has += count(group.Node.Replicas, "replica")
	switch {
	case obstacle != nil:
		p.paintf(yellow, "Group %q: node %s %s, and cannot take another", group.Name, node, has)
		p.linef("  %s: %s", obstacle.Reason, obstacle.Message)
		p.linef("  Remedy: %s", obstacle.Remedy)
	case group.Node.Replicas == 0:
		p.paintf(green, "Group %q: node %s passes every check; it was not chosen, or not needed", group.Name, node)
	default:
		p.paintf(green, "Group %q: node %s %s, and passes every check", group.Name, node, has)
	}
}

func namesJobFile(argument string) bool {
	return isFile(argument) || strings.HasSuffix(argument, ".hcl")
}

func (s *session) explain(argument string, query url.Values) (explanation api.JobExplanation, err error) {
	if namesJobFile(argument) {
		file, err := s.loadJobFile(argument)
		if err == nil {
			err = s.client.Put(s.ctx, api.JobPath(file.Job.ID)+"/explain", query, api.JobRequest{Job: file.Job}, &explanation)
		}
		return explanation, err
	}
	job, err := s.findJob(argument)
	if err != nil {
		return explanation, err
	}
	return fetch[api.JobExplanation](s, api.JobPath(job.ID)+"/explain", query)
}
