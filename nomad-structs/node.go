package structs

import "net/netip"

// Values of Node.Status.
const (
	// NodeStatusInitializing is for a node that may hold what the servers do not know of.
	NodeStatusInitializing = "initializing"
	NodeStatusReady        = "ready"
	NodeStatusDown         = "down"
)

// Values of Node.SchedulingEligibility.
const (
	NodeEligible   = "eligible"
	NodeIneligible = "ineligible"
)

// Node is a machine that runs allocations, as its fingerprints describe it.
type Node struct {
	ID         string
	Name       string
	Datacenter string
	NodePool   string
	NodeClass  string
	Zone       string
	// FeatureLevel is that of the node's agent. It is 0 for the first release, and while the cluster is at level 1.
	FeatureLevel int `msg:",omitempty" level:"2"`

	// Attributes and Meta feed constraints. A key that starts with "unique."
	// is expected to differ between nodes that are otherwise alike.
	Attributes map[string]string
	Meta       map[string]string

	Drivers           map[string]DriverInfo
	NodeResources     NodeResources
	ReservedResources NodeReservedResources
	// NodeMaxAllocs bounds the allocations that hold room there. Zero sets no limit.
	NodeMaxAllocs int `msg:",omitempty" level:"2"`

	// NetworkFaults lists the CNI files that define no network.
	NetworkFaults []NetworkFault

	Cloud *CloudInstance // nil without a cloud block
	ENI   *NodeENI       // nil if the node has no way to give out interfaces
	// AttachmentSlots is what ENIs and volumes may take together. It outranks the
	// cloud's figure. Nil means that it is not configured.
	AttachmentSlots *int64
	CSIPlugins      []NodeCSIPlugin // sorted by ID
	HostVolumes     map[string]HostVolume

	// The servers set the remaining fields.
	Status                string
	StatusDescription     string
	StatusUpdatedAt       int64 // Unix seconds
	SchedulingEligibility string
	Events                []NodeEvent
	// Unheard is set from the restore of a snapshot until the node next registers.
	Unheard bool
	// CIDRs are the node's blocks of the cluster network, IPv4 first.
	// CIDRNotAvailable is set while it should have them, and none is left.
	CIDRs            []netip.Prefix
	CIDRNotAvailable bool
	// Managed is set if Berth may give out ENIs there. ManagedByOperator is set
	// once that no longer follows the node's configuration.
	Managed           bool
	ManagedByOperator bool
	CloudCapacity     *CloudCapacity // nil until the leader has asked the cloud
	Ceilings          []AttachCeiling
	Drain             *Drain // the current or the last one
	CreateIndex       uint64
	ModifyIndex       uint64
}

// Schedulable reports whether the node takes new allocations.
func (n *Node) Schedulable() bool {
	return n.Status == NodeStatusReady && n.SchedulingEligibility == NodeEligible
}

// DriverInfo is the state of one task driver on a node.
type DriverInfo struct {
	Detected          bool
	Healthy           bool
	HealthDescription string
	Attributes        map[string]string
}

// NodeEvent is a notable moment in a node's life.
type NodeEvent struct {
	Message     string
	Subsystem   string
	Time        int64 // Unix nanoseconds
	CreateIndex uint64
}

// NodeResources is everything a node has, reserved parts included.
type NodeResources struct {
	Cpu    NodeCPU
	Memory NodeMemory
	Disk   NodeDisk

	// Networks has an entry for each network mode and device.
	Networks []NodeNetwork
	// NodeNetworks has the host's interfaces, on whose addresses ports are taken.
	NodeNetworks []HostInterface
	// Listeners are the ports that the host's own programs have on those addresses.
	Listeners []HostListener `msg:",omitempty" level:"2"`

	MinDynamicPort int
	MaxDynamicPort int
}

// NodeCPU is an amount of processor capacity.
type NodeCPU struct {
	CpuShares     int64 // MHz
	TotalCpuCores int
	// ReservableCpuCores, among a node's resources, are those that it can pin tasks to.
	ReservableCpuCores CoreSet `msg:",omitempty" json:",omitempty" level:"2"`
	// ReservedCpuCores, among its reserved resources, are kept from all tasks.
	ReservedCpuCores CoreSet `msg:",omitempty" json:",omitempty" level:"2"`
}

// NodeMemory is an amount of memory.
type NodeMemory struct{ MemoryMB int64 }

// NodeDisk is an amount of space for allocation directories.
type NodeDisk struct{ DiskMB int64 }

// NodeReservedResources is what the operator keeps from allocations.
type NodeReservedResources struct {
	Cpu      NodeCPU
	Memory   NodeMemory
	Disk     NodeDisk
	Networks NodeReservedNetworks
}

// NodeReservedNetworks holds the ports reserved on every host address.
type NodeReservedNetworks struct {
	ReservedHostPorts string // such as "22,8000-8100"
}
