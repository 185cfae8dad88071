package command

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newAllocCommand() *cobra.Command {
	return newGroup("alloc", "Look at allocations, the replicas of a job",
		newAllocStatusCommand(), newAllocChecksCommand(), newAllocLogsCommand(), newAllocStopCommand(),
		newAllocRestartCommand(), newAllocSignalCommand(), newAllocExecCommand(), newAllocFSCommand())
}

func newAllocStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stop ALLOC",
		Short:             "Stop an allocation, so that it is replaced",
		Example:           "berth alloc stop 5e3a81c2",
		Args:              takes(1, 1),
		ValidArgsFunction: completes(api.SearchAllocs),
	}
	skipDelay := cmd.Flags().Bool("no-shutdown-delay", false, "Skip the shutdown_delay of the group and its tasks")
	addProgressFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		alloc, err := s.findAlloc(args[0])
		if err != nil {
			return err
		}
		var result api.AllocStopResponse
		if err := s.client.Put(s.ctx, "allocation/"+alloc.ID+"/stop", url.Values{"no_shutdown_delay": flagValue(*skipDelay)}, nil, &result); err != nil {
			return err
		}
		if s.is("detach") {
			s.linef("%s", result.EvalID)
			return nil
		}
		s.linef("Allocation %s (%s) told to stop", s.id(alloc.ID), alloc.Name)
		if result.EvalID == "" {
			return nil
		}
		return s.follow(result.EvalID)
	})
}

func newAllocStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status ALLOC",
		Short:             "Show an allocation with its addresses, tasks and events",
		Long:              "Show an allocation with its addresses, tasks and events.\nWith -json or -t and no ALLOC, list all allocations.",
		Example:           "berth alloc status 5e3a81c2",
		Args:              takes(0, 1),
		ValidArgsFunction: completes(api.SearchAllocs),
	}
	cmd.Flags().Bool("short", false, "Show one line for each task")
	cmd.Flags().Bool("stats", false, "Show what the running tasks use")
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		if len(args) > 0 {
			return showAlloc(s, args)
		}
		if !s.wantsData() {
			return takes(1, 1)(cmd, args)
		}
		allocs, err := fetch[[]*api.AllocationStub](s, "allocations", nil)
		if err != nil {
			return err
		}
		return s.printData(allocs)
	})
}

func showAlloc(s *session, args []string) error {
	alloc, err := s.findAlloc(args[0])
	if err != nil {
		return err
	}
	if s.wantsData() {
		return s.printData(alloc)
	}
	s.fields(s.allocFields(alloc))

	s.explainAlloc(alloc)
	s.section("Networks", addressTable(alloc))
	s.section("ENI", eniTable(alloc))
	s.section("Ports", portTable(alloc))
	s.section("CSI Volumes", volumeClaimTable(alloc))
	s.showCheckSummary(alloc)

	if s.is("stats") {
		s.showUsage(alloc)
	}
	if s.is("short") {
		s.section("Tasks", taskTable(alloc.TaskStates))
		return nil
	}
	for _, name := range sortedKeys(alloc.TaskStates) {
		s.showTask(name, alloc.TaskStates[name], alloc.TaskResources[name])
	}
	return nil
}

func (s *session) allocFields(alloc *api.Allocation) (t table) {
	t.add("ID", alloc.ID)
	t.add("Eval ID", s.id(alloc.EvalID))
	t.add("Name", alloc.Name)
	t.add("Node ID", s.id(alloc.NodeID))
	t.add("Node Name", alloc.NodeName)
	t.add("Job ID", alloc.JobID)
	t.add("Job Version", alloc.Job.Version)
	t.add("Client Status", alloc.ClientStatus)
	t.add("Client Description", alloc.ClientDescription)
	t.add("Desired Status", alloc.DesiredStatus)
	t.add("Desired Description", alloc.DesiredDescription)
	t.add("Created", s.when(alloc.CreateTime))
	t.add("Modified", s.when(alloc.ModifyTime))
	addID := func(name, id string) {
		if id != "" {
			t.add(name, s.id(id))
		}
	}
	if waits(alloc) {
		addID("Starts After Alloc", alloc.WaitsFor)
	}
	addID("Deployment ID", alloc.DeploymentID)
	if verdict := alloc.DeploymentStatus; verdict != nil {
		t.add("Deployment Health", healthOf(verdict))
	}
	addID("Preempted By Alloc", alloc.PreemptedByAllocation)
	addID("Previous Alloc ID", alloc.PreviousAllocation)
	if alloc.Disk != nil {
		t.add("Ephemeral Disk", s.describeDisk(alloc.Disk))
	}
	addID("Replacement Alloc ID", alloc.NextAllocation)
	addID("Reschedule Eval ID", alloc.FollowupEvalID)
	return t
}

func waits(alloc *api.Allocation) bool {
	return alloc.WaitsFor != "" && alloc.ClientStatus == structs.AllocClientPending && alloc.DesiredStatus == structs.AllocDesiredRun
}

// explainAlloc says what keeps an allocation from starting, from serving, or from being released.
func (s *session) explainAlloc(alloc *api.Allocation) {
	note := func(format string, args ...any) {
		s.linef("")
		s.paintf(yellow, format, args...)
	}
	for _, network := range alloc.Networks {
		if network.Problem != "" && alloc.ClientStatus == structs.AllocClientRunning {
			note("Its network %s is broken: %s. It is replaced unless that ends soon.", network.Mode, network.Problem)
		}
	}
	s.warnOfConflicts(alloc.AddressConflicts)
	switch {
	case alloc.ClientStatus == structs.AllocClientUnknown:
		note("Its node is silent. It may still run, and keeps what it holds until the node returns or is purged.")
	case alloc.ClientStatus == structs.AllocClientLost && !alloc.Vacated:
		note("What it holds is stranded until its node returns or is purged: berth node purge %s", s.id(alloc.NodeID))
	case len(alloc.Evicts) > 0:
		note("It starts once %s that it preempts, such as %s, has made room.", count(len(alloc.Evicts), "allocation"), s.id(alloc.Evicts[0]))
	case waits(alloc):
		// Without the predecessor, the field above still names it.
		if before, err := fetch[*api.Allocation](s, "allocation/"+alloc.WaitsFor, nil); err == nil && !before.Released {
			note("It starts once %s (%s), which is %s on node %s, has released what it holds.",
				s.id(before.ID), before.Name, before.ClientStatus, before.NodeName)
		}
	}
}

// addressTable has a row for each address that an allocation has or is about to get.
func addressTable(alloc *api.Allocation) table {
	t := table{{"Mode", "Interface", "Address", "Pool"}}
	unattached := slices.Clone(alloc.Addresses)
	for _, network := range alloc.Networks {
		if len(network.Addresses) == 0 {
			t.add(network.Mode, network.InterfaceName, "", "-")
		}
		for _, address := range network.Addresses {
			pool := "-"
			if i := slices.IndexFunc(unattached, func(claimed structs.AllocatedAddress) bool {
				return claimed.Network == network.Mode && claimed.Address.Addr() == address.Addr()
			}); i >= 0 {
				pool = cmp.Or(unattached[i].Pool, pool)
				unattached = slices.Delete(unattached, i, i+1)
			}
			t.add(network.Mode, network.InterfaceName, address, pool)
		}
	}
	for _, claimed := range unattached {
		t.add(claimed.Network, "-", claimed.Address, cmp.Or(claimed.Pool, "-"))
	}
	return t
}

func portTable(alloc *api.Allocation) table {
	t := table{{"Label", "Address"}}
	for _, port := range alloc.AllocatedResources.Shared.Ports {
		t.add(port.Label, portRoute(port))
	}
	for _, task := range sortedKeys(alloc.TaskResources) {
		for _, network := range alloc.TaskResources[task].Networks {
			for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
				unmapped := api.IsUnmapped(alloc.Networks, port.Value)
				t.add(task+"/"+port.Label, portRoute(api.PortMapping{Value: port.Value, To: port.To, HostIP: network.IP, Unmapped: unmapped}))
			}
		}
	}
	return t
}

func taskTable(tasks map[string]*structs.TaskState) table {
	t := table{{"Name", "State", "Last Event", "Time"}}
	for _, name := range sortedKeys(tasks) {
		last := &structs.TaskEvent{}
		if events := tasks[name].Events; len(events) > 0 {
			last = events[len(events)-1]
		}
		t.add(name, tasks[name].State, last.Type, timestamp(time.Unix(0, last.Time)))
	}
	return t
}

func (s *session) showTask(name string, task *structs.TaskState, resources *structs.Resources) {
	s.heading("Task %q is %q", name, task.State)
	var head table
	if resources != nil {
		head.add("Resources", fmt.Sprintf("%d MHz, %s", resources.CPU, mebibytes(resources.MemoryMB)))
	}
	head.add("Started At", timestamp(task.StartedAt))
	head.add("Finished At", timestamp(task.FinishedAt))
	head.add("Total Restarts", task.Restarts)
	head.add("Last Restart", timestamp(task.LastRestart))
	s.fields(head)
	events := table{{"Time", "Type", "Description"}}
	for _, event := range slices.Backward(task.Events) {
		events.add(timestamp(time.Unix(0, event.Time)), event.Type, event.DisplayMessage)
	}
	s.section("Recent Events", events)
}
