package structs

import "strings"

// CSIVolume is a volume that is registered with the cluster.
type CSIVolume struct {
	ID        string
	Namespace string
	PluginID  string
	// ControllerRequired is set if the plugin's controller must attach it to a node.
	ControllerRequired bool
	// Capabilities lists the ways in which jobs may use it.
	Capabilities []CSIVolumeCapability
	// Zones lists where it can be attached. Empty means anywhere.
	Zones []string
	// Topologies, if there are any, has one that a node's plugin must match in
	// every segment. Keys are in lower case, and zone keys are left to Zones.
	Topologies []map[string]string

	// Name is what the plugin is asked to create it under, and ExternalID what the plugin calls it.
	Name       string
	ExternalID string
	// Context and Parameters are for the plugin to interpret.
	Context    map[string]string
	Parameters map[string]string
	// Secrets and the mount flags go to the plugin, and nowhere else.
	Secrets      map[string]string
	MountOptions *CSIMountOptions
	// Sealed holds both in their place while the volume is stored, encrypted with the key KeyID.
	Sealed []byte `json:"-" msg:",omitempty" level:"2"`
	KeyID  string `json:"-" msg:",omitempty" level:"2"`

	// The sizes are in bytes, and 0 if unknown or not asked for.
	Capacity    int64
	CapacityMin int64
	CapacityMax int64
	// SnapshotID or CloneID is what the plugin calls the source of its first contents.
	SnapshotID string
	CloneID    string
	// RequiredTopologies and PreferredTopologies are as they were asked for, and
	// AccessibleTopologies as the plugin answered.
	RequiredTopologies   []map[string]string
	PreferredTopologies  []map[string]string
	AccessibleTopologies []map[string]string

	// Deleting is set from before the plugin is asked to delete it. Nothing mounts it meanwhile.
	Deleting bool

	CreateIndex uint64
	ModifyIndex uint64
	CreateTime  int64 // Unix nanoseconds
	ModifyTime  int64
}

// CSIVolumeCapability is one way to use a volume.
type CSIVolumeCapability struct {
	AccessMode     string
	AttachmentMode string
}

// HasPlainSecrets reports whether the volume has secrets or mount flags that are not sealed.
func (v *CSIVolume) HasPlainSecrets() bool {
	return v.KeyID == "" && (len(v.Secrets) > 0 || v.MountOptions != nil && len(v.MountOptions.MountFlags) > 0)
}

// CSIAccessModes lists the ways in which a volume can be shared.
var CSIAccessModes = []string{
	"single-node-reader-only", "single-node-writer", "single-node-single-writer", "single-node-multi-writer",
	"multi-node-reader-only", "multi-node-single-writer", "multi-node-multi-writer",
}

// ReaderOnly reports whether an access mode forbids writing.
func ReaderOnly(accessMode string) bool { return strings.HasSuffix(accessMode, "-reader-only") }
