package api

import "net/url"

// PluginPath returns the path of a CSI plugin.
func PluginPath(id string) string { return "plugin/csi/" + url.PathEscape(id) }

// PluginHealth counts a plugin's instances. Those on every node that the servers know are expected.
type PluginHealth struct {
	Provider            string
	ControllerRequired  bool
	ControllersHealthy  int
	ControllersExpected int
	NodesHealthy        int
	NodesExpected       int
}

// Plugin is a CSI plugin. In a list it lacks the last three fields.
type Plugin struct {
	ID      string
	Version string
	PluginHealth
	CreateIndex uint64
	ModifyIndex uint64

	// Controllers and Nodes are by node ID.
	Controllers map[string]*PluginInstance `json:",omitempty"`
	Nodes       map[string]*PluginInstance `json:",omitempty"`
	Allocations []*AllocationStub          `json:",omitempty"`
}

// PluginInstance is one service of a plugin on one node.
type PluginInstance struct {
	PluginID                 string
	AllocID                  string
	Healthy                  bool
	HealthDescription        string
	RequiresControllerPlugin bool
	RequiresTopologies       bool
	ControllerInfo           *ControllerInfo `json:",omitempty"`
	NodeInfo                 *PluginNodeInfo `json:",omitempty"`
}

// ControllerInfo has a controller's capabilities.
type ControllerInfo struct {
	SupportsCreateDelete             bool
	SupportsAttachDetach             bool
	SupportsListVolumes              bool
	SupportsGetCapacity              bool
	SupportsCreateDeleteSnapshot     bool
	SupportsListSnapshots            bool
	SupportsClone                    bool
	SupportsReadOnlyAttach           bool
	SupportsExpand                   bool
	SupportsListVolumesAttachedNodes bool
	SupportsCondition                bool
	SupportsGet                      bool
}

// PluginNodeInfo is what a plugin says of its node.
type PluginNodeInfo struct {
	ID                      string
	MaxVolumes              int64 // 0 for no limit
	VolumesUsed             int64 // of MaxVolumes
	AccessibleTopology      *Topology
	RequiresNodeStageVolume bool
	SupportsStats           bool
	SupportsExpand          bool
	SupportsCondition       bool
}
