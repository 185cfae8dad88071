package api

import (
	"net/url"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// HeaderCSISecrets carries the secrets of a deletion, as KEY=VALUE,KEY=VALUE.
const HeaderCSISecrets = "X-Nomad-CSI-Secrets"

// The kinds of storage object that a search covers.
const (
	SearchVolumes = "volumes"
	SearchPlugins = "plugins"
)

// VolumePath returns the path of a CSI volume.
func VolumePath(id string) string { return "volume/csi/" + url.PathEscape(id) }

// Volumes is the body of a request to register or create volumes, and of its answer.
type Volumes struct {
	Volumes        []*Volume
	PolicyOverride bool `json:",omitempty"` // it has no effect
	Scope
}

// VolumeSpec is what a volume's author says of it. Answers have no secrets or mount flags.
type VolumeSpec struct {
	ID                    string
	Namespace             string
	Name                  string
	ExternalID            string
	PluginID              string
	Zones                 []string
	RequestedTopologies   *TopologyRequest
	RequestedCapabilities []structs.CSIVolumeCapability
	RequestedCapacityMin  int64
	RequestedCapacityMax  int64
	CloneID               string
	SnapshotID            string
	MountOptions          *structs.CSIMountOptions
	Secrets               map[string]string
	Parameters            map[string]string
	Context               map[string]string
}

// TopologyRequest says where a volume must be reachable from, and where it would best be.
type TopologyRequest struct{ Required, Preferred []Topology }

// Topology is a place, in a plugin's own terms.
type Topology struct{ Segments map[string]string }

// Topologies returns places in the API's shape.
func Topologies(places []map[string]string) (topologies []Topology) {
	for _, segments := range places {
		topologies = append(topologies, Topology{segments})
	}
	return topologies
}

func placesOf(topologies []Topology) (places []map[string]string) {
	for _, topology := range topologies {
		places = append(places, topology.Segments)
	}
	return places
}

// Volume returns the volume that the author asks for.
func (s *VolumeSpec) Volume() *structs.CSIVolume {
	volume := &structs.CSIVolume{
		ID: s.ID, Namespace: s.Namespace, Name: s.Name, ExternalID: s.ExternalID, PluginID: s.PluginID, Zones: s.Zones,
		Capabilities: s.RequestedCapabilities, CapacityMin: s.RequestedCapacityMin, CapacityMax: s.RequestedCapacityMax,
		CloneID: s.CloneID, SnapshotID: s.SnapshotID, MountOptions: s.MountOptions,
		Secrets: s.Secrets, Parameters: s.Parameters, Context: s.Context,
	}
	if asked := s.RequestedTopologies; asked != nil {
		volume.RequiredTopologies = placesOf(asked.Required)
		volume.PreferredTopologies = placesOf(asked.Preferred)
	}
	return volume
}

// VolumeState is what the cluster knows of a volume. A write ignores it.
type VolumeState struct {
	Topologies []Topology
	Capacity   int64
	// AccessMode and AttachmentMode are those of a present claim.
	AccessMode     string
	AttachmentMode string
	CurrentReaders int
	CurrentWriters int
	Schedulable    bool
	Deleting       bool `json:",omitempty"`
	PluginHealth
	ProviderVersion string

	CreateIndex uint64
	ModifyIndex uint64
	CreateTime  int64
	ModifyTime  int64
}

// Volume is a CSI volume. In a list it lacks the last four fields, and all that only its plugin reads.
type Volume struct {
	VolumeSpec
	VolumeState
	// ReadAllocs and WriteAllocs have the holders' IDs, and no values.
	ReadAllocs  map[string]*struct{} `json:",omitempty"`
	WriteAllocs map[string]*struct{} `json:",omitempty"`
	Allocations []*AllocationStub    `json:",omitempty"`
	Claims      []VolumeClaim        `json:",omitempty"`
}

// VolumeClaim is one allocation's hold on a volume.
type VolumeClaim struct {
	VolumeID string
	AllocID  string
	NodeID   string
	NodeName string
	ReadOnly bool
	// State is waiting, attaching, attached, stranded, detaching or detached.
	State string
	// Problem is the last failure to attach or detach, and Code its gRPC code.
	Problem string `json:",omitempty"`
	Code    uint32 `json:",omitempty"`
}
