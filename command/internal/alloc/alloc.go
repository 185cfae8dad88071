// Package alloc has the commands for allocations.
package alloc

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/network"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/command/internal/storage"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func Command() *cobra.Command {
	return cli.NewGroup("alloc", "Look at allocations, the replicas of a job",
		newAllocStatusCommand(), newAllocChecksCommand(), LogsCommand(), newAllocStopCommand(),
		newAllocRestartCommand(), newAllocSignalCommand(), ExecCommand(), FSCommand())
}

func newAllocStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stop ALLOC",
		Short:             "Stop an allocation, so that it is replaced",
		Example:           "berth alloc stop 5e3a81c2",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.Completes(api.SearchAllocs),
	}
	skipDelay := cmd.Flags().Bool("no-shutdown-delay", false, "Skip the shutdown_delay of the group and its tasks")
	progress.AddProgressFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		alloc, err := s.FindAlloc(args[0])
		if err != nil {
			return err
		}
		var result api.AllocStopResponse
		if err := s.Client.Put(s.Ctx, "allocation/"+alloc.ID+"/stop",
			url.Values{"no_shutdown_delay": cli.FlagValue(*skipDelay)}, nil, &result); err != nil {
			return err
		}
		if s.Is("detach") {
			s.Linef("%s", result.EvalID)
			return nil
		}
		s.Linef("Allocation %s (%s) told to stop", s.ID(alloc.ID), alloc.Name)
		if result.EvalID == "" {
			return nil
		}
		return progress.Follow(s, result.EvalID)
	})
}

func newAllocStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status ALLOC",
		Short:             "Show an allocation with its addresses, tasks and events",
		Long:              "Show an allocation with its addresses, tasks and events.\nWith -json or -t and no ALLOC, list all allocations.",
		Example:           "berth alloc status 5e3a81c2",
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: cli.Completes(api.SearchAllocs),
	}
	cmd.Flags().Bool("short", false, "Show one line for each task")
	cmd.Flags().Bool("stats", false, "Show what the running tasks use")
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if len(args) > 0 {
			return Show(s, args)
		}
		if !s.WantsData() {
			return cli.Takes(1, 1)(cmd, args)
		}
		allocs, err := cli.Fetch[[]*api.AllocationStub](s, "allocations", nil)
		if err != nil {
			return err
		}
		return s.PrintData(allocs)
	})
}

func Show(s *cli.Session, args []string) error {
	alloc, err := s.FindAlloc(args[0])
	if err != nil {
		return err
	}
	if s.WantsData() {
		return s.PrintData(alloc)
	}
	s.Fields(allocFields(s, alloc))

	Explain(s, alloc)
	s.Section("Networks", addressTable(alloc))
	s.Section("ENI", network.ENITable(alloc))
	s.Section("Ports", portTable(alloc))
	showDrops(s, alloc)
	s.Section("CSI Volumes", storage.VolumeClaimTable(alloc))
	showCheckSummary(s, alloc)

	if s.Is("stats") {
		showUsage(s, alloc)
	}
	if s.Is("short") {
		s.Section("Tasks", taskTable(alloc.TaskStates))
		return nil
	}
	for _, name := range cli.SortedKeys(alloc.TaskStates) {
		showTask(s, name, alloc.TaskStates[name], alloc.TaskResources[name])
	}
	return nil
}

func allocFields(s *cli.Session, alloc *api.Allocation) (t cli.Table) {
	t.Add("ID", alloc.ID)
	t.Add("Eval ID", s.ID(alloc.EvalID))
	t.Add("Name", alloc.Name)
	t.Add("Node ID", s.ID(alloc.NodeID))
	t.Add("Node Name", alloc.NodeName)
	t.Add("Job ID", alloc.JobID)
	t.Add("Job Version", alloc.Job.Version)
	t.Add("Client Status", alloc.ClientStatus)
	t.Add("Client Description", alloc.ClientDescription)
	t.Add("Desired Status", alloc.DesiredStatus)
	t.Add("Desired Description", alloc.DesiredDescription)
	t.Add("Created", s.When(alloc.CreateTime))
	t.Add("Modified", s.When(alloc.ModifyTime))
	addID := func(name, id string) {
		if id != "" {
			t.Add(name, s.ID(id))
		}
	}
	if waits(alloc) {
		addID("Starts After Alloc", alloc.WaitsFor)
	}
	addID("Deployment ID", alloc.DeploymentID)
	if health := alloc.DeploymentStatus; health != nil {
		t.Add("Deployment Health", cli.HealthOf(health))
	}
	addID("Preempted By Alloc", alloc.PreemptedByAllocation)
	addID("Previous Alloc ID", alloc.PreviousAllocation)
	if alloc.Disk != nil {
		t.Add("Ephemeral Disk", s.DescribeDisk(alloc.Disk))
	}
	addID("Replacement Alloc ID", alloc.NextAllocation)
	addID("Reschedule Eval ID", alloc.FollowupEvalID)
	return t
}

func waits(alloc *api.Allocation) bool {
	return alloc.WaitsFor != "" && alloc.ClientStatus == structs.AllocClientPending && alloc.DesiredStatus == structs.AllocDesiredRun
}

// Explain says what keeps an allocation from starting, from serving, or from being released.
func Explain(s *cli.Session, alloc *api.Allocation) {
	note := func(format string, args ...any) {
		s.Linef("")
		s.Paintf(cli.Yellow, format, args...)
	}
	for _, network := range alloc.Networks {
		if network.Problem != "" && alloc.ClientStatus == structs.AllocClientRunning {
			note("Its network %s is broken: %s. It is replaced unless that ends soon.", network.Mode, network.Problem)
		}
	}
	network.WarnOfConflicts(s, alloc.AddressConflicts)
	switch {
	case alloc.ClientStatus == structs.AllocClientUnknown:
		note("Its node is silent. It may still run, and keeps what it holds until the node returns or is purged.")
	case alloc.ClientStatus == structs.AllocClientLost && !alloc.Vacated:
		note("What it holds is stranded until its node returns or is purged: berth node purge %s", s.ID(alloc.NodeID))
	case len(alloc.Evicts) > 0:
		note("It starts once %s that it preempts, such as %s, has made room.",
			cli.Count(len(alloc.Evicts), "allocation"), s.ID(alloc.Evicts[0]))
	case waits(alloc):
		// Without the predecessor, the field above still names it.
		if before, err := cli.Fetch[*api.Allocation](s, "allocation/"+alloc.WaitsFor, nil); err == nil && !before.Released {
			note("It starts once %s (%s), which is %s on node %s, has released what it holds.",
				s.ID(before.ID), before.Name, before.ClientStatus, before.NodeName)
		}
	}
}

// addressTable has a row for each address that an allocation has or is about to get.
func addressTable(alloc *api.Allocation) cli.Table {
	t := cli.Table{{"Mode", "Interface", "Address", "Pool"}}
	unattached := slices.Clone(alloc.Addresses)
	for _, network := range alloc.Networks {
		if len(network.Addresses) == 0 {
			t.Add(network.Mode, network.InterfaceName, "", "-")
		}
		for _, address := range network.Addresses {
			pool := "-"
			if i := slices.IndexFunc(unattached, func(claimed structs.AllocatedAddress) bool {
				return claimed.Network == network.Mode && claimed.Address.Addr() == address.Addr()
			}); i >= 0 {
				pool = cmp.Or(unattached[i].Pool, pool)
				unattached = slices.Delete(unattached, i, i+1)
			}
			t.Add(network.Mode, network.InterfaceName, address, pool)
		}
	}
	for _, claimed := range unattached {
		t.Add(claimed.Network, "-", claimed.Address, cmp.Or(claimed.Pool, "-"))
	}
	return t
}

func portTable(alloc *api.Allocation) cli.Table {
	t := cli.Table{{"Label", "Address"}}
	for _, port := range alloc.AllocatedResources.Shared.Ports {
		t.Add(port.Label, progress.PortRoute(port))
	}
	for _, task := range cli.SortedKeys(alloc.TaskResources) {
		for _, network := range alloc.TaskResources[task].Networks {
			for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
				unmapped := api.IsUnmapped(alloc.Networks, port.Value)
				t.Add(task+"/"+port.Label,
					progress.PortRoute(api.PortMapping{Value: port.Value, To: port.To, HostIP: network.IP, Unmapped: unmapped}))
			}
		}
	}
	return t
}

func taskTable(tasks map[string]*structs.TaskState) cli.Table {
	t := cli.Table{{"Name", "State", "Last Event", "Time"}}
	for _, name := range cli.SortedKeys(tasks) {
		last := &structs.TaskEvent{}
		if events := tasks[name].Events; len(events) > 0 {
			last = events[len(events)-1]
		}
		t.Add(name, tasks[name].State, last.Type, cli.Timestamp(time.Unix(0, last.Time)))
	}
	return t
}

func showTask(s *cli.Session, name string, task *structs.TaskState, resources *structs.Resources) {
	s.Heading("Task %q is %q", name, task.State)
	var head cli.Table
	if resources != nil {
		head.Add("Resources", fmt.Sprintf("%d MHz, %s", resources.CPU, cli.Mebibytes(resources.MemoryMB)))
		if resources.Cores > 0 {
			head.Add("Cores", resources.Cores)
		}
	}
	head.Add("Started At", cli.Timestamp(task.StartedAt))
	head.Add("Finished At", cli.Timestamp(task.FinishedAt))
	head.Add("Total Restarts", task.Restarts)
	head.Add("Last Restart", cli.Timestamp(task.LastRestart))
	s.Fields(head)
	events := cli.Table{{"Time", "Type", "Description"}}
	for _, event := range slices.Backward(task.Events) {
		events.Add(cli.Timestamp(time.Unix(0, event.Time)), event.Type, event.DisplayMessage)
	}
	s.Section("Recent Events", events)
}
