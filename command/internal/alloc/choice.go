package alloc

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Choice is the flags with which a command's argument can name a job instead of an allocation.
type Choice struct {
	ByJob bool
	Group string
}

func (o *Choice) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.ByJob, "job", false, "Take ALLOC for a job, and use its newest running allocation")
	cmd.Flags().StringVar(&o.Group, "group", "", "With -job, use an allocation of the group of this `name`")
}

func completesAllocOrJob(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if cmd.Flags().Changed("job") {
		return cli.Completes(api.SearchJobs)(cmd, args, prefix)
	}
	return cli.Completes(api.SearchAllocs)(cmd, args, prefix)
}

func (o Choice) Find(s *cli.Session, name string) (*api.Allocation, error) {
	if !o.ByJob {
		return s.FindAlloc(name)
	}
	job, err := s.FindJob(name)
	if err != nil {
		return nil, err
	}
	allocs, err := cli.Fetch[[]*api.AllocationStub](s, api.JobPath(job.ID)+"/allocations",
		url.Values{"reverse": {"true"}, "task_states": {"false"}})
	if err != nil {
		return nil, err
	}
	allocs = slices.DeleteFunc(allocs, func(alloc *api.AllocationStub) bool { return o.Group != "" && alloc.TaskGroup != o.Group })
	if len(allocs) == 0 {
		return nil, fmt.Errorf("job %q has no such allocation\nSee its state with: %s", job.ID, s.Hint("job status", job.ID))
	}
	running := slices.IndexFunc(allocs, func(alloc *api.AllocationStub) bool { return alloc.ClientStatus == structs.AllocClientRunning })
	return cli.Fetch[*api.Allocation](s, "allocation/"+allocs[max(0, running)].ID, nil)
}

func chooseTask(alloc *api.Allocation, name string) (string, error) {
	tasks := cli.SortedKeys(alloc.TaskResources)
	switch {
	case name == "" && len(tasks) == 1:
		return tasks[0], nil
	case name == "":
		return "", fmt.Errorf("allocation %s has several tasks: name one of %s", cli.ShortID(alloc.ID), strings.Join(tasks, ", "))
	case !slices.Contains(tasks, name):
		return "", fmt.Errorf("allocation %s has no task %q: name one of %s", cli.ShortID(alloc.ID), name, strings.Join(tasks, ", "))
	}
	return name, nil
}
