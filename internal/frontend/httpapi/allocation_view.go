package httpapi

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// allocView expands the allocations of one snapshot into Nomad's shape.
type allocView struct {
	snapshot  *state.Snapshot
	nodeNames map[string]string
	// These spare each allocation a walk through all of its job.
	jobs   map[*structs.Job]*structs.Job
	groups map[*structs.Job]map[string]*structs.TaskGroup

	// Replicas are listed together and, without ports, hold the same.
	last          *structs.Allocation
	lastResources *api.AllocatedResources
}

func newAllocView(snapshot *state.Snapshot) *allocView {
	return &allocView{snapshot: snapshot, nodeNames: map[string]string{}}
}

func (v *allocView) nodeName(id string) string {
	name, known := v.nodeNames[id]
	if !known {
		if node := v.snapshot.Node(id); node != nil {
			name = node.Name
		}
		v.nodeNames[id] = name
	}
	return name
}

func (v *allocView) stub(a *structs.Allocation, withResources, withTasks bool) *api.AllocationStub {
	stub := &api.AllocationStub{
		ID: a.ID, EvalID: a.EvalID, Name: a.Name(), Namespace: a.Namespace, NodeID: a.NodeID, NodeName: v.nodeName(a.NodeID),
		JobID: a.JobID, JobType: a.Job.Type, JobVersion: a.Job.Version, TaskGroup: a.TaskGroup,
		DesiredStatus: a.DesiredStatus, DesiredDescription: a.StopMessage(),
		ClientStatus: a.ClientStatus, ClientDescription: a.ClientDescription,
		FollowupEvalID: a.FollowupEvalID, NextAllocation: a.NextAllocation, RescheduleTracker: rescheduleTracker(a),
		DeploymentID: deploymentOf(a), DeploymentStatus: deploymentStatus(a), PreemptedByAllocation: a.PreemptedBy, Disk: a.Disk,
		CreateIndex: a.CreateIndex, ModifyIndex: a.ModifyIndex, CreateTime: a.CreateTime, ModifyTime: a.ModifyTime,
	}
	if withResources {
		stub.AllocatedResources = v.resources(a)
		stub.NetworkStatus = networkStatus(a)
		stub.Networks, stub.Addresses = a.Networks, a.Addresses
	}
	if withTasks {
		stub.TaskStates = a.TaskStates
	}
	return stub
}

// job returns an allocation's job as it is shown.
func (v *allocView) job(a *structs.Allocation) *structs.Job {
	if v.jobs == nil {
		v.jobs = map[*structs.Job]*structs.Job{}
	}
	if v.jobs[a.Job] == nil {
		status := structs.JobStatusDead
		if record := v.snapshot.Job(state.AllocJob(a)); record != nil {
			status = record.Status()
		}
		v.jobs[a.Job] = withStatus(a.Job, status)
	}
	return v.jobs[a.Job]
}

// group is a.Group.
func (v *allocView) group(a *structs.Allocation) *structs.TaskGroup {
	const fewGroups = 32
	if len(a.Job.TaskGroups) <= fewGroups || v.last == nil {
		return a.Group()
	}
	if v.groups == nil {
		v.groups = map[*structs.Job]map[string]*structs.TaskGroup{}
	}
	if v.groups[a.Job] == nil {
		v.groups[a.Job] = make(map[string]*structs.TaskGroup, len(a.Job.TaskGroups))
		for _, group := range a.Job.TaskGroups {
			v.groups[a.Job][group.Name] = group
		}
	}
	return v.groups[a.Job][a.TaskGroup]
}

func (v *allocView) whole(a *structs.Allocation) *api.Allocation {
	whole := v.withoutJob(a)
	whole.Job = v.job(a)
	return whole
}

func (v *allocView) withoutJob(a *structs.Allocation) *api.Allocation {
	whole := &api.Allocation{
		ID: a.ID, EvalID: a.EvalID, Name: a.Name(), Namespace: a.Namespace, NodeID: a.NodeID, NodeName: v.nodeName(a.NodeID),
		JobID: a.JobID, TaskGroup: a.TaskGroup,
		AllocatedResources: v.resources(a), NetworkStatus: networkStatus(a), Metrics: &structs.AllocMetric{NodesEvaluated: 1},
		DesiredStatus: a.DesiredStatus, DesiredDescription: a.StopMessage(),
		ClientStatus: a.ClientStatus, ClientDescription: a.ClientDescription, TaskStates: a.TaskStates,
		DeploymentID: deploymentOf(a), DeploymentStatus: deploymentStatus(a), PreemptedByAllocation: a.PreemptedBy, Evicts: a.Evicts,
		PreviousAllocation: a.PreviousAllocation, NextAllocation: a.NextAllocation,
		FollowupEvalID: a.FollowupEvalID, RescheduleTracker: rescheduleTracker(a),
		CreateIndex: a.CreateIndex, ModifyIndex: a.ModifyIndex, AllocModifyIndex: a.AllocModifyIndex,
		CreateTime: a.CreateTime, ModifyTime: a.ModifyTime,
		ENI: a.ENI, VolumeClaims: v.volumeClaims(a), Vacated: a.Vacated, Disk: a.Disk, NodeFault: a.NodeFault,
		Networks: a.Networks, NetworkError: a.NetworkError, Addresses: a.Addresses, Released: a.Released, WaitsFor: a.WaitsFor,
	}
	if a.SkipShutdownDelay {
		whole.DesiredTransition.NoShutdownDelay = new(true)
	}
	if a.WhyStopped() == structs.StopMigrated {
		whole.DesiredTransition.Migrate = new(true)
	}
	addLegacyResources(whole, a.Resources)
	return whole
}

func addLegacyResources(a *api.Allocation, held *structs.AllocatedResources) {
	shared := a.AllocatedResources.Shared
	a.SharedResources = &structs.Resources{DiskMB: int(shared.DiskMB), Networks: shared.Networks}
	cpu, memory := held.Peak()
	a.Resources = &structs.Resources{CPU: int(cpu), MemoryMB: int(memory), DiskMB: int(shared.DiskMB)}
	a.Resources.Cores = int(ledger.AmountsOf(held).Of(ledger.Row{Kind: ledger.Cores}))
	a.Resources.Networks = append(a.Resources.Networks, shared.Networks...)
	a.TaskResources = map[string]*structs.Resources{}
	for name, task := range a.AllocatedResources.Tasks {
		own := &structs.Resources{CPU: int(task.Cpu.CpuShares), MemoryMB: int(task.Memory.MemoryMB), Networks: task.Networks}
		own.Cores = len(task.Cpu.ReservedCores)
		a.TaskResources[name] = own
		a.Resources.Networks = append(a.Resources.Networks, own.Networks...)
	}
}

func (v *allocView) resources(a *structs.Allocation) *api.AllocatedResources {
	if v.last != nil && len(a.Ports) == 0 && len(v.last.Ports) == 0 &&
		a.Resources == v.last.Resources && a.Job == v.last.Job && a.TaskGroup == v.last.TaskGroup {
		return v.lastResources
	}
	resources := &api.AllocatedResources{
		Tasks:  make(map[string]*api.AllocatedTaskResources, len(a.Resources.Tasks)),
		Shared: api.AllocatedSharedResources{DiskMB: a.Resources.DiskMB},
	}
	for _, task := range a.Resources.Tasks {
		resources.Tasks[task.Name] = &api.AllocatedTaskResources{}
		resources.Tasks[task.Name].Cpu.CpuShares = task.CPU
		resources.Tasks[task.Name].Cpu.ReservedCores = task.Cores
		resources.Tasks[task.Name].Memory.MemoryMB = task.MemoryMB
	}
	for _, port := range a.Ports {
		if port.Task == "" {
			resources.Shared.Ports = append(resources.Shared.Ports, api.PortMapping{
				Label: port.Label, Value: port.Value, To: port.To, HostIP: port.HostIPs[0].String(),
				Unmapped: api.IsUnmapped(a.Networks, port.Value),
			})
		}
	}
	if group := v.group(a); group != nil {
		resources.Shared.Networks = grantedNetworks(group.Networks, a.Ports, "")
		for _, task := range group.Tasks {
			if own := resources.Tasks[task.Name]; own != nil {
				own.Networks = grantedNetworks(task.Resources.Networks, a.Ports, task.Name)
			}
		}
	}
	v.last, v.lastResources = a, resources
	return resources
}

// grantedNetworks returns the networks that a group or, if one is named, a task
// asked for, with the ports and the host address that it got.
func grantedNetworks(asked []*structs.NetworkResource, ports []structs.AllocatedPort, task string) []*structs.NetworkResource {
	var networks []*structs.NetworkResource
	for _, ask := range asked {
		network := *ask
		grant := func(wanted []structs.Port) (granted []structs.Port) {
			for _, want := range wanted {
				for _, port := range ports {
					if port.Label == want.Label && port.Task == task {
						want.Value = port.Value
						network.IP = cmp.Or(network.IP, port.HostIPs[0].String())
					}
				}
				granted = append(granted, want)
			}
			return granted
		}
		reserved := grant(ask.ReservedPorts)
		dynamic := grant(ask.DynamicPorts)
		network.ReservedPorts = reserved
		network.DynamicPorts = dynamic
		networks = append(networks, &network)
	}
	return networks
}

func networkStatus(a *structs.Allocation) *api.NetworkStatus {
	if len(a.Networks) == 0 {
		if a.ClientStatus == structs.AllocClientPending {
			return nil
		}
		return &api.NetworkStatus{}
	}
	first := a.Networks[0]
	status := &api.NetworkStatus{InterfaceName: first.InterfaceName, DNS: first.DNS}
	for _, address := range first.Addresses {
		if address.Addr().Is4() {
			status.Address = cmp.Or(status.Address, address.Addr().String())
		} else {
			status.AddressIPv6 = cmp.Or(status.AddressIPv6, address.Addr().String())
		}
	}
	status.Address = cmp.Or(status.Address, status.AddressIPv6)
	return status
}

func rescheduleTracker(a *structs.Allocation) *api.RescheduleTracker {
	attempts := a.RescheduleAttempts()
	if len(attempts) == 0 {
		return nil
	}
	return &api.RescheduleTracker{Events: attempts}
}
