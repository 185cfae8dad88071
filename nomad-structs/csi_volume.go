package structs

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

	CreateIndex uint64
	ModifyIndex uint64
}

// CSIVolumeCapability is one way to use a volume.
type CSIVolumeCapability struct {
	AccessMode     string
	AttachmentMode string
}
