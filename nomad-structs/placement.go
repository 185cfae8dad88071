package structs

// GroupPlacements are new replicas of one version of a group. The scheduler
// makes them, and they reach the state machine unchanged.
type GroupPlacements struct {
	TaskGroup  string
	Resources  *AllocatedResources
	Placements []Placement
	// Retained is set if they run the version of their Previous allocations.
	Retained bool `msg:",omitempty"`
}

// Placement is what differs between a group's new allocations. The fields are those of Allocation.
type Placement struct {
	ID          string
	NodeID      string
	Index       int                `msg:",omitempty"`
	Ports       []AllocatedPort    `msg:",omitempty"`
	Addresses   []AllocatedAddress `msg:",omitempty"`
	Previous    string             `msg:",omitempty"`
	WaitsFor    string             `msg:",omitempty"`
	Reschedules []RescheduleEvent  `msg:",omitempty"`
	ENI         *AllocatedENI      `msg:",omitempty"`
	Volumes     []AllocatedVolume  `msg:",omitempty"`
	Rollout     *Rollout           `msg:",omitempty"`
	Evicts      []string           `msg:",omitempty"`
}

// Allocation returns the allocation that one of the placements stands for. job is the version that it runs.
func (g *GroupPlacements) Allocation(p *Placement, job *Job) *Allocation {
	return &Allocation{
		Namespace: job.Namespace, JobID: job.ID, Job: job, JobModifyIndex: job.JobModifyIndex,
		TaskGroup: g.TaskGroup, Resources: g.Resources,
		ID: p.ID, NodeID: p.NodeID, Index: p.Index,
		Ports: p.Ports, Addresses: p.Addresses, ENI: p.ENI, Volumes: p.Volumes,
		PreviousAllocation: p.Previous, Reschedules: p.Reschedules, Rollout: p.Rollout,
		WaitsFor: p.WaitsFor, Evicts: p.Evicts,
		DesiredStatus: AllocDesiredRun, ClientStatus: AllocClientPending,
	}
}
