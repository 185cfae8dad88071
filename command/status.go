package command

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/alloc"
	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/job"
	"github.com/berth-scheduler/berth/command/internal/node"
	"github.com/berth-scheduler/berth/internal/api"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [ID]",
		Short: "Show a job, allocation, evaluation or node, or list the jobs",
		Example: `berth status web
			berth status 5e3a81c2`,
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: cli.Completes(api.SearchAll),
	}
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, showAnything)
}

func showAnything(s *cli.Session, args []string) error {
	if len(args) == 0 {
		return job.List(s)
	}
	matches, err := s.Search(api.SearchAll, args[0])
	if err != nil {
		return err
	}
	if slices.Contains(matches[api.SearchJobs], args[0]) {
		return job.Show(s, args)
	}
	type candidate struct {
		description string
		show        func(*cli.Session, []string) error
	}
	var candidates []candidate
	add := func(kind, noun string, show func(*cli.Session, []string) error) {
		for _, id := range matches[kind] {
			candidates = append(candidates, candidate{id + "  " + noun, show})
		}
	}
	add(api.SearchJobs, "job", job.Show)
	add(api.SearchAllocs, "allocation", alloc.Show)
	add(api.SearchEvals, "evaluation", job.ShowEval)
	add(api.SearchNodes, "node", node.Show)
	found, err := cli.Only(candidates, "job, allocation, evaluation or node", args[0], s.Hint("job status", ""),
		func(c candidate) string { return c.description })
	if err != nil {
		return err
	}
	return found.show(s, args)
}
