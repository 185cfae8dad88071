package job

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/alloc"
	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func newJobActionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "action ACTION",
		Short:   "Run the command of a task's action block",
		Example: "berth job action -job shop flush-cache",
		Args:    cli.Takes(1, 1),
	}
	flags := cmd.Flags()
	flags.String("job", "", "The `job` that has the action")
	flags.String("alloc", "", "The `allocation` to run it in, instead of the newest that runs")
	flags.String("group", "", "The group's `name`, if several have such an action")
	flags.String("task", "", "The task's `name`, if several have such an action")
	alloc.AddExecFlags(cmd)
	return cli.Connected(cmd, runJobAction)
}

func runJobAction(s *cli.Session, args []string) error {
	if s.Flag("job") == "" {
		return cli.UsageError(s.Cmd, "name the job with -job")
	}
	job, err := s.FindJob(s.Flag("job"))
	if err != nil {
		return err
	}
	group := s.Flag("group")
	var chosen *api.Allocation
	if s.Flag("alloc") != "" {
		chosen, err = s.FindAlloc(s.Flag("alloc"))
		if err != nil {
			return err
		}
		group = chosen.TaskGroup
	}
	action, err := findAction(s, job.ID, group, s.Flag("task"), args[0])
	if err == nil && chosen == nil {
		chosen, err = alloc.Choice{ByJob: true, Group: action.TaskGroupName}.Find(s, job.ID)
	}
	if err != nil {
		return err
	}
	return alloc.Exec(s, api.JobPath(job.ID)+"/action",
		url.Values{"action": {action.Name}, "allocID": {chosen.ID}, "task": {action.TaskName}})
}

func findAction(s *cli.Session, jobID, group, task, name string) (action api.JobAction, err error) {
	all, err := cli.Fetch[[]api.JobAction](s, api.JobPath(jobID)+"/actions", nil)
	if err != nil {
		return action, err
	}
	matches := slices.DeleteFunc(slices.Clone(all), func(a api.JobAction) bool {
		return a.Name != name || group != "" && a.TaskGroupName != group || task != "" && a.TaskName != task
	})
	problem := fmt.Sprintf("several tasks of job %q have the action %q; choose one:", jobID, name)
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(all) == 0:
		return action, fmt.Errorf("job %q has no actions: add an action block to a task", jobID)
	case len(matches) == 0:
		problem = fmt.Sprintf("job %q has no such action; it has:", jobID)
		matches = all
	}
	var choices []string
	for _, a := range matches {
		choices = append(choices,
			cli.Escape(fmt.Sprintf("-group %s -task %s %s", cli.ShellQuote(a.TaskGroupName), cli.ShellQuote(a.TaskName), a.Name)))
	}
	return action, fmt.Errorf("%s\n  %s", problem, strings.Join(choices, "\n  "))
}
