package command

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// allocChoice is the flags with which a command's argument can name a job instead of an allocation.
type allocChoice struct {
	byJob bool
	group string
}

func (o *allocChoice) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.byJob, "job", false, "Take ALLOC for a job, and use its newest running allocation")
	cmd.Flags().StringVar(&o.group, "group", "", "With -job, use an allocation of the group of this `name`")
}

func completesAllocOrJob(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if cmd.Flags().Changed("job") {
		return completes(api.SearchJobs)(cmd, args, prefix)
	}
	return completes(api.SearchAllocs)(cmd, args, prefix)
}

func (o allocChoice) find(s *session, name string) (*api.Allocation, error) {
	if !o.byJob {
		return s.findAlloc(name)
	}
	job, err := s.findJob(name)
	if err != nil {
		return nil, err
	}
	allocs, err := fetch[[]*api.AllocationStub](s, api.JobPath(job.ID)+"/allocations", url.Values{"reverse": {"true"}, "task_states": {"false"}})
	if err != nil {
		return nil, err
	}
	allocs = slices.DeleteFunc(allocs, func(alloc *api.AllocationStub) bool { return o.group != "" && alloc.TaskGroup != o.group })
	if len(allocs) == 0 {
		return nil, fmt.Errorf("job %q has no such allocation\nSee its state with: %s", job.ID, s.hint("job status", job.ID))
	}
	running := slices.IndexFunc(allocs, func(alloc *api.AllocationStub) bool { return alloc.ClientStatus == structs.AllocClientRunning })
	return fetch[*api.Allocation](s, "allocation/"+allocs[max(0, running)].ID, nil)
}

func chooseTask(alloc *api.Allocation, name string) (string, error) {
	tasks := sortedKeys(alloc.TaskResources)
	switch {
	case name == "" && len(tasks) == 1:
		return tasks[0], nil
	case name == "":
		return "", fmt.Errorf("allocation %s has several tasks: name one of %s", shortID(alloc.ID), strings.Join(tasks, ", "))
	case !slices.Contains(tasks, name):
		return "", fmt.Errorf("allocation %s has no task %q: name one of %s", shortID(alloc.ID), name, strings.Join(tasks, ", "))
	}
	return name, nil
}
