package api

import (
	"net/netip"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// AllocationStub is an allocation in a list.
type AllocationStub struct {
	ID                    string
	EvalID                string
	Name                  string
	Namespace             string
	NodeID                string
	NodeName              string
	JobID                 string
	JobType               string
	JobVersion            uint64
	TaskGroup             string
	DesiredStatus         string
	DesiredDescription    string
	ClientStatus          string
	ClientDescription     string
	TaskStates            map[string]*structs.TaskState
	FollowupEvalID        string
	NextAllocation        string
	RescheduleTracker     *RescheduleTracker
	DeploymentID          string                 `json:",omitempty"`
	DeploymentStatus      *AllocDeploymentStatus `json:",omitempty"`
	PreemptedByAllocation string                 `json:",omitempty"`
	Disk                  *structs.DiskTransfer  `json:",omitempty"`
	CreateIndex           uint64
	ModifyIndex           uint64
	CreateTime            int64
	ModifyTime            int64

	// These come only with resources=true.
	AllocatedResources *AllocatedResources        `json:",omitempty"`
	NetworkStatus      *NetworkStatus             `json:",omitempty"`
	Networks           []structs.AllocNetwork     `json:",omitempty"`
	Addresses          []structs.AllocatedAddress `json:",omitempty"`
}

// Allocation is a whole allocation.
type Allocation struct {
	ID                    string
	EvalID                string
	Name                  string
	Namespace             string
	NodeID                string
	NodeName              string
	JobID                 string
	Job                   *structs.Job
	TaskGroup             string
	AllocatedResources    *AllocatedResources
	NetworkStatus         *NetworkStatus
	DesiredStatus         string
	DesiredDescription    string
	DesiredTransition     DesiredTransition
	DeploymentID          string
	DeploymentStatus      *AllocDeploymentStatus
	PreemptedByAllocation string
	ClientStatus          string
	ClientDescription     string
	TaskStates            map[string]*structs.TaskState
	PreviousAllocation    string
	NextAllocation        string
	FollowupEvalID        string
	RescheduleTracker     *RescheduleTracker
	CreateIndex           uint64
	ModifyIndex           uint64
	AllocModifyIndex      uint64
	CreateTime            int64
	ModifyTime            int64

	// Nomad's tools cannot do without these. The first three repeat
	// AllocatedResources. Berth keeps no account of a placement that succeeded,
	// so Metrics counts only the chosen node.
	Resources       *structs.Resources
	SharedResources *structs.Resources
	TaskResources   map[string]*structs.Resources
	Metrics         *structs.AllocMetric

	// Berth's additions; see structs.Allocation.
	Networks     []structs.AllocNetwork
	NetworkError string
	NodeFault    bool `json:",omitempty"`
	Addresses    []structs.AllocatedAddress
	ENI          *structs.AllocatedENI
	VolumeClaims []VolumeClaim         `json:",omitempty"`
	Disk         *structs.DiskTransfer `json:",omitempty"`
	Vacated      bool
	Released     bool
	WaitsFor     string
	Evicts       []string

	AddressConflicts []AddressConflict `json:",omitempty"`
}

// AllocatedResources is what an allocation holds on its node.
type AllocatedResources struct {
	Tasks  map[string]*AllocatedTaskResources
	Shared AllocatedSharedResources
}

// AllocatedTaskResources is one task's share.
type AllocatedTaskResources struct {
	Cpu struct {
		CpuShares     int64
		ReservedCores structs.CoreSet `json:",omitempty"`
	}
	Memory   struct{ MemoryMB int64 }
	Networks []*structs.NetworkResource
}

// AllocatedSharedResources is what an allocation's tasks share.
type AllocatedSharedResources struct {
	DiskMB   int64
	Networks []*structs.NetworkResource
	Ports    []PortMapping
}

// PortMapping is a host port and the port it leads to.
type PortMapping struct {
	Label  string
	Value  int
	To     int
	HostIP string
	// Unmapped is set if the host does not forward the port, so that callers need the allocation's own address.
	Unmapped bool `json:",omitempty"`
}

// IsUnmapped reports whether one of an allocation's networks lacks the mapping of a host port.
func IsUnmapped(networks []structs.AllocNetwork, port int) bool {
	return slices.ContainsFunc(networks, func(n structs.AllocNetwork) bool { return slices.Contains(n.UnmappedPorts, port) })
}

// HostAddress returns where the port is reached, such as 10.0.0.5:8080.
func (p PortMapping) HostAddress() string {
	ip, _ := netip.ParseAddr(p.HostIP) // written by the server from an address
	return netip.AddrPortFrom(ip, uint16(p.Value)).String()
}

// NetworkStatus is an allocation's first interface.
type NetworkStatus struct {
	InterfaceName string
	Address       string
	AddressIPv6   string
	DNS           *structs.DNSConfig
}

// DesiredTransition is how an allocation is to be stopped.
type DesiredTransition struct{ Migrate, NoShutdownDelay *bool }

// RescheduleTracker lists the failures that led to an allocation.
type RescheduleTracker struct{ Events []structs.RescheduleEvent }

// AllocStopResponse answers PUT /v1/allocation/:id/stop.
type AllocStopResponse struct {
	EvalID string
	Index  uint64
}

// StreamFrame is one piece of a log. An empty frame keeps the stream alive.
type StreamFrame struct {
	Data      []byte
	File      string
	Offset    int64
	FileEvent string
}
