package job

import (
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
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
		Args: cli.Takes(1, 1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			ids, _ := cli.Completes(api.SearchJobs)(cmd, args, prefix)
			return ids, cobra.ShellCompDirectiveDefault
		},
	}
	cmd.Flags().String("node", "", "Say why this `node`, given by name or ID, takes no further replica")
	_ = cmd.RegisterFlagCompletionFunc("node", cli.Completes(api.SearchNodes)) // fails only for a flag that is missing
	addVariableFlags(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, runJobExplain)
}

func runJobExplain(s *cli.Session, args []string) (err error) {
	query := url.Values{"room": cli.FlagValue(true)}
	var node *api.Node
	if name := s.Flag("node"); name != "" {
		node, err = s.FindNode([]string{name})
		if err != nil {
			return err
		}
		query = url.Values{"node": {node.ID}}
	}
	explanation, err := explain(s, args[0], query)
	if err != nil {
		return err
	}
	if s.WantsData() {
		return s.PrintData(explanation)
	}
	for _, group := range explanation.Groups {
		switch {
		case group.Node != nil:
			printSummary(s.Printer, group, node.Name, namesJobFile(args[0]))
		case len(group.Reasons) > 0:
			progress.PrintWaiting(s.Printer, group.Name, group.Waiting, group.Reasons)
		case group.Waiting > 0:
			s.Linef("Group %q: %s waiting for the next scheduling pass", group.Name, cli.Count(group.Waiting, "replica"))
		case len(group.Holds) > 0:
			s.Paintf(cli.Yellow, "Group %q: no replica waits for a node (%s)", group.Name, cli.Count(group.Wanted, "replica"))
			printRoom(s.Printer, group.Room)
		default:
			s.Paintf(cli.Green, "Group %q: nothing waits (%s)", group.Name, cli.Count(group.Wanted, "replica"))
			printRoom(s.Printer, group.Room)
		}
		if group.Node == nil {
			printHolds(s.Printer, group.Holds)
		}
	}
	return nil
}

func printHolds(p *cli.Printer, holds []api.Hold) {
	for _, hold := range holds {
		p.Linef("%s: %s %s", hold.Cause, cli.Count(hold.Replicas, "replica"), hold.Message)
	}
}

func printRoom(p *cli.Printer, room *api.Room) {
	switch {
	case room == nil:
		return
	case room.AtLeast:
		p.Linef("Room for at least %s", cli.Count(room.More, "more replica"))
	case room.More == 0:
		p.Linef("No room for another replica:")
	default:
		p.Linef("Room for %s; after that:", cli.Count(room.More, "more replica"))
	}
	progress.PrintReasons(p, room.Limits)
}

func printSummary(p *cli.Printer, group api.GroupExplanation, node string, proposed bool) {
	has, obstacle := "has ", group.Node.Obstacle
	if proposed {
		has = "would have "
	}
	has += cli.Count(group.Node.Replicas, "replica")
	switch {
	case obstacle != nil:
		p.Paintf(cli.Yellow, "Group %q: node %s %s, and cannot take another", group.Name, node, has)
		p.Linef("  %s: %s", obstacle.Reason, obstacle.Message)
		p.Linef("  Remedy: %s", obstacle.Remedy)
	case group.Node.Replicas == 0:
		p.Paintf(cli.Green, "Group %q: node %s passes every check; it was not chosen, or not needed", group.Name, node)
	default:
		p.Paintf(cli.Green, "Group %q: node %s %s, and passes every check", group.Name, node, has)
	}
}

func namesJobFile(argument string) bool {
	return cli.IsFile(argument) || strings.HasSuffix(argument, ".hcl")
}

func explain(s *cli.Session, argument string, query url.Values) (explanation api.JobExplanation, err error) {
	if namesJobFile(argument) {
		file, err := loadJobFile(s, argument)
		if err == nil {
			err = s.Client.Put(s.Ctx, api.JobPath(file.Job.ID)+"/explain", query, api.JobRequest{Job: file.Job}, &explanation)
		}
		return explanation, err
	}
	job, err := s.FindJob(argument)
	if err != nil {
		return explanation, err
	}
	return cli.Fetch[api.JobExplanation](s, api.JobPath(job.ID)+"/explain", query)
}
