package command

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [ID]",
		Short: "Show a job, allocation, evaluation or node, or list the jobs",
		Example: `berth status web
			berth status 5e3a81c2`,
		Args:              takes(0, 1),
		ValidArgsFunction: completes(api.SearchAll),
	}
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, showAnything)
}

func showAnything(s *session, args []string) error {
	if len(args) == 0 {
		return listJobs(s)
	}
	matches, err := s.search(api.SearchAll, args[0])
	if err != nil {
		return err
	}
	if slices.Contains(matches[api.SearchJobs], args[0]) {
		return showJob(s, args)
	}
	type candidate struct {
		description string
		show        func(*session, []string) error
	}
	var candidates []candidate
	add := func(kind, noun string, show func(*session, []string) error) {
		for _, id := range matches[kind] {
			candidates = append(candidates, candidate{id + "  " + noun, show})
		}
	}
	add(api.SearchJobs, "job", showJob)
	add(api.SearchAllocs, "allocation", showAlloc)
	add(api.SearchEvals, "evaluation", showEval)
	add(api.SearchNodes, "node", showNode)
	found, err := only(candidates, "job, allocation, evaluation or node", args[0], s.hint("job status", ""),
		func(c candidate) string { return c.description })
	if err != nil {
		return err
	}
	return found.show(s, args)
}
