package command

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newJobActionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "action ACTION",
		Short:   "Run the command of a task's action block",
		Example: "berth job action -job shop flush-cache",
		Args:    takes(1, 1),
	}
	flags := cmd.Flags()
	flags.String("job", "", "The `job` that has the action")
	flags.String("alloc", "", "The `allocation` to run it in, instead of the newest that runs")
	flags.String("group", "", "The group's `name`, if several have such an action")
	flags.String("task", "", "The task's `name`, if several have such an action")
	addExecFlags(cmd)
	return connected(cmd, runJobAction)
}

func runJobAction(s *session, args []string) error {
	if s.flag("job") == "" {
		return usageError(s.cmd, "name the job with -job")
	}
	job, err := s.findJob(s.flag("job"))
	if err != nil {
		return err
	}
	group := s.flag("group")
	var alloc *api.Allocation
	if s.flag("alloc") != "" {
		alloc, err = s.findAlloc(s.flag("alloc"))
		if err != nil {
			return err
		}
		group = alloc.TaskGroup
	}
	action, err := findAction(s, job.ID, group, s.flag("task"), args[0])
	if err == nil && alloc == nil {
		alloc, err = allocChoice{byJob: true, group: action.TaskGroupName}.find(s, job.ID)
	}
	if err != nil {
		return err
	}
	return s.exec(api.JobPath(job.ID)+"/action", url.Values{"action": {action.Name}, "allocID": {alloc.ID}, "task": {action.TaskName}})
}

func findAction(s *session, jobID, group, task, name string) (action api.JobAction, err error) {
	all, err := fetch[[]api.JobAction](s, api.JobPath(jobID)+"/actions", nil)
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
		choices = append(choices, escape(fmt.Sprintf("-group %s -task %s %s", shellQuote(a.TaskGroupName), shellQuote(a.TaskName), a.Name)))
	}
	return action, fmt.Errorf("%s\n  %s", problem, strings.Join(choices, "\n  "))
}
