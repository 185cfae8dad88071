package api

import (
	"net/netip"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// NoOwnNode is the body of the refusal to call a node, when the request names none and the agent is not one.
const NoOwnNode = "this agent is not a client: name a node with ?node_id="

// NodeStub is a node in a list.
type NodeStub struct {
	ID                    string
	Name                  string
	Address               string
	Datacenter            string
	Zone                  string
	NodePool              string
	NodeClass             string
	Version               string
	Drain                 bool
	LastDrain             *DrainMetadata
	SchedulingEligibility string
	Status                string
	StatusDescription     string
	Drivers               map[string]structs.DriverInfo
	CIDRs                 []netip.Prefix
	CIDRNotAvailable      bool
	Managed               bool
	CreateIndex           uint64
	ModifyIndex           uint64

	Attributes        map[string]string              `json:",omitempty"` // with os=true
	NodeResources     *NodeResources                 `json:",omitempty"` // with resources=true
	ReservedResources *structs.NodeReservedResources `json:",omitempty"`
}

// NodeTunnel is a node's end of the cluster network.
type NodeTunnel struct {
	// Backend is the one that the cluster has, or is changing to.
	Backend string
	// Encrypted is set if no node sends or accepts traffic in the clear.
	Encrypted bool
	// Changing is set during a change of keys or of the backend, and Hold if this node keeps that from ending.
	Changing bool
	Hold     string `json:",omitempty"`
	// PublicKey is the node's newest. Userspace is set if wireguard-go stands in for the kernel.
	PublicKey string `json:",omitempty"`
	Userspace bool   `json:",omitempty"`
}

// Node is a whole node.
type Node struct {
	ID                    string
	Name                  string
	Datacenter            string
	Zone                  string
	NodePool              string
	NodeClass             string
	FeatureLevel          int    // as far as the cluster's own reaches
	HTTPAddr              string // empty: a node is reached through the servers
	Attributes            map[string]string
	Meta                  map[string]string
	Drivers               map[string]structs.DriverInfo
	NodeResources         *NodeResources
	ReservedResources     *structs.NodeReservedResources
	HostVolumes           map[string]structs.HostVolume
	CSIControllerPlugins  map[string]*PluginInstance
	CSINodePlugins        map[string]*PluginInstance
	AddressConflicts      []AddressConflict `json:",omitempty"`
	NetworkFaults         []structs.NetworkFault
	CIDRs                 []netip.Prefix
	CIDRNotAvailable      bool
	Tunnel                *NodeTunnel `json:",omitempty"`
	Drain                 bool
	SchedulingEligibility string
	Status                string
	StatusDescription     string
	StatusUpdatedAt       int64
	DrainStrategy         *DrainStrategy
	LastDrain             *DrainMetadata
	NodeMaxAllocs         int `json:",omitempty"`
	Events                []NodeEvent
	CreateIndex           uint64
	ModifyIndex           uint64

	// Managed says whether Berth may give out ENIs there. For the next four, see structs.Node.
	Managed         bool
	Cloud           *structs.CloudInstance
	ENI             *structs.NodeENI
	CloudCapacity   *structs.CloudCapacity
	AttachmentSlots *int64
	ENIs            *Allowance // nil if the node offers none
	Slots           *Allowance // nil if no limit is known
	// Capacity has what is reserved of each resource with a known limit.
	Capacity []Capacity
}

// NodeResources is everything a node has.
type NodeResources struct {
	Cpu            structs.NodeCPU
	Memory         structs.NodeMemory
	Disk           structs.NodeDisk
	Networks       []NodeNetwork
	NodeNetworks   []structs.HostInterface
	MinDynamicPort int
	MaxDynamicPort int
}

// NodeNetwork is a network mode that a node offers; see structs.NodeNetwork.
type NodeNetwork struct {
	Mode            string
	Device          string `json:",omitempty"`
	CIDR            string `json:",omitempty"`
	IP              string `json:",omitempty"`
	MBits           int    `json:",omitempty"`
	Source          string `json:",omitempty"`
	Ready           bool
	Problem         string `json:",omitempty"`
	AddressesUsed   int64
	AddressCapacity *int64
	Pools           []string `json:",omitempty"` // the address pools that serve it on this node
	SharedLink      bool     `json:",omitempty"`
	Ranges          []string `json:",omitempty"` // of its file, if the servers hand them out
}

// NodeEvent is a notable moment in a node's life.
type NodeEvent struct {
	Message     string
	Subsystem   string
	Timestamp   time.Time
	CreateIndex uint64
}

// NodeEligibilityRequest is the body of PUT /v1/node/:id/eligibility.
type NodeEligibilityRequest struct {
	NodeID      string
	Eligibility string
}

// NodeUpdateResponse answers a change to a node.
type NodeUpdateResponse struct {
	NodeModifyIndex uint64
	Index           uint64
}
