package alloc

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func newAllocRestartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restart ALLOC [TASK]",
		Short: "Restart an allocation's tasks where they are",
		Long:  "Restart an allocation's running tasks, or one of them, where they are.\nThis does not count against the restart policy.",
		Example: `berth alloc restart 5e3a81c2
			berth alloc restart -all-tasks 5e3a81c2`,
	}
	all := cmd.Flags().Bool("all-tasks", false, "Also run again the tasks that have finished, such as prestart tasks")
	return steersTasks(cmd, func(s *cli.Session, alloc *api.Allocation, task string) error {
		if *all && task != "" {
			return cli.UsageError(cmd, "-all-tasks cannot be used together with a task's name")
		}
		if err := s.Client.Put(s.Ctx, "client/allocation/"+alloc.ID+"/restart", nil,
			api.AllocRestartRequest{TaskName: task, AllTasks: *all}, nil); err != nil {
			return err
		}
		s.Linef("Restarting %s of allocation %s (%s)", taskPhrase(task), s.ID(alloc.ID), alloc.Name)
		return nil
	})
}

func newAllocSignalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "signal ALLOC [TASK]",
		Short:   "Send a signal to an allocation's tasks",
		Example: "berth alloc signal -s SIGHUP 5e3a81c2 proxy",
	}
	signal := cmd.Flags().String("s", "SIGKILL", "The `signal` to send")
	return steersTasks(cmd, func(s *cli.Session, alloc *api.Allocation, task string) error {
		if err := s.Client.Put(s.Ctx, "client/allocation/"+alloc.ID+"/signal", nil,
			api.AllocSignalRequest{Task: task, Signal: *signal}, nil); err != nil {
			return err
		}
		s.Linef("Sent %s to %s of allocation %s (%s)", *signal, taskPhrase(task), s.ID(alloc.ID), alloc.Name)
		return nil
	})
}

// steersTasks completes a command that takes ALLOC [TASK].
func steersTasks(cmd *cobra.Command, act func(s *cli.Session, alloc *api.Allocation, task string) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cli.Takes(1, 2), cli.Completes(api.SearchAllocs)
	task := cmd.Flags().String("task", "", "The task's `name`; without one, every running task")
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		alloc, err := s.FindAlloc(args[0])
		if err != nil {
			return err
		}
		return act(s, alloc, cmp.Or(*task, append(args, "")[1]))
	})
}

func taskPhrase(task string) string {
	if task == "" {
		return "the tasks"
	}
	return "task " + task
}
