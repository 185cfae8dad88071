package acl

// The capabilities in a namespace that are about volumes.
const (
	CSIListVolume     Capability = "csi-list-volume"
	CSIReadVolume     Capability = "csi-read-volume"
	CSIMountVolume    Capability = "csi-mount-volume"
	CSIWriteVolume    Capability = "csi-write-volume"
	CSIRegisterPlugin Capability = "csi-register-plugin"
)

// The capabilities on a host volume.
const (
	MountReadOnly  Capability = "mount-readonly"
	MountReadWrite Capability = "mount-readwrite"
)

// Plugin is the area of storage plugins. It has ListPlugins, and Read.
const Plugin Area = "plugin"

// ListPlugins is a capability in the area Plugin.
const ListPlugins Capability = "list"
