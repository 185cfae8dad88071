package command

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newJobExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain JOB|FILE",
		Short: "Say why a job's replicas wait, and what would help",
		Long: `Say why a job's replicas wait, and what would help: for each group, how many nodes
each check rules out. Given a job file, say the same of the job without submitting it.`,
		Example: `berth job explain web
			berth job explain web.nomad.hcl`,
		Args: takes(1, 1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			ids, _ := completes(api.SearchJobs)(cmd, args, prefix)
			return ids, cobra.ShellCompDirectiveDefault
		},
	}
	addVariableFlags(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		explanation, err := s.explain(args[0])
		if err != nil {
			return err
		}
		if s.wantsData() {
			return s.printData(explanation)
		}
		for _, group := range explanation.Groups {
			switch {
			case len(group.Reasons) > 0:
				s.waiting(group.Name, group.Waiting, group.Reasons)
			case group.Waiting > 0:
				s.linef("Group %q: %s waiting for the scheduler's next turn", group.Name, count(group.Waiting, "replica"))
			default:
				s.paintf(green, "Group %q: nothing waits (%s)", group.Name, count(group.Wanted, "replica"))
			}
		}
		return nil
	})
}

func (s *session) explain(argument string) (explanation api.JobExplanation, err error) {
	if isFile(argument) || strings.HasSuffix(argument, ".hcl") {
		file, err := s.loadJobFile(argument)
		if err == nil {
			err = s.client.Put(s.ctx, api.JobPath(file.Job.ID)+"/explain", nil, api.JobRequest{Job: file.Job}, &explanation)
		}
		return explanation, err
	}
	job, err := s.findJob(argument)
	if err != nil {
		return explanation, err
	}
	return fetch[api.JobExplanation](s, api.JobPath(job.ID)+"/explain", nil)
}
