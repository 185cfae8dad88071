package api

import (
	"maps"
	"net/url"
	"slices"
)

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

// flag returns the field for a capability that CSI names so, or nil if the instance has none.
func (i *PluginInstance) flag(capability string) *bool {
	if field := pluginFlags[capability]; field != nil {
		return field(i)
	}
	if field := controllerFlags[capability]; field != nil && i.ControllerInfo != nil {
		return field(i.ControllerInfo)
	}
	if field := nodeFlags[capability]; field != nil && i.NodeInfo != nil {
		return field(i.NodeInfo)
	}
	return nil
}

// SetCapabilities sets the instance's flags, with those of the ControllerInfo or NodeInfo that it has.
func (i *PluginInstance) SetCapabilities(capabilities []string) {
	for _, capability := range capabilities {
		if flag := i.flag(capability); flag != nil {
			*flag = true
		}
	}
}

// Capabilities returns what SetCapabilities set, sorted.
func (i *PluginInstance) Capabilities() []string {
	all := slices.Collect(maps.Keys(pluginFlags))
	all = slices.AppendSeq(all, maps.Keys(controllerFlags))
	all = slices.AppendSeq(all, maps.Keys(nodeFlags))
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(capability string) bool {
		flag := i.flag(capability)
		return flag == nil || !*flag
	})
}

var (
	pluginFlags = map[string]func(*PluginInstance) *bool{
		"CONTROLLER_SERVICE":               func(i *PluginInstance) *bool { return &i.RequiresControllerPlugin },
		"VOLUME_ACCESSIBILITY_CONSTRAINTS": func(i *PluginInstance) *bool { return &i.RequiresTopologies },
	}
	controllerFlags = map[string]func(*ControllerInfo) *bool{
		"CREATE_DELETE_VOLUME":         func(c *ControllerInfo) *bool { return &c.SupportsCreateDelete },
		"PUBLISH_UNPUBLISH_VOLUME":     func(c *ControllerInfo) *bool { return &c.SupportsAttachDetach },
		"PUBLISH_READONLY":             func(c *ControllerInfo) *bool { return &c.SupportsReadOnlyAttach },
		"LIST_VOLUMES":                 func(c *ControllerInfo) *bool { return &c.SupportsListVolumes },
		"LIST_VOLUMES_PUBLISHED_NODES": func(c *ControllerInfo) *bool { return &c.SupportsListVolumesAttachedNodes },
		"GET_VOLUME":                   func(c *ControllerInfo) *bool { return &c.SupportsGet },
		"GET_CAPACITY":                 func(c *ControllerInfo) *bool { return &c.SupportsGetCapacity },
		"CREATE_DELETE_SNAPSHOT":       func(c *ControllerInfo) *bool { return &c.SupportsCreateDeleteSnapshot },
		"LIST_SNAPSHOTS":               func(c *ControllerInfo) *bool { return &c.SupportsListSnapshots },
		"CLONE_VOLUME":                 func(c *ControllerInfo) *bool { return &c.SupportsClone },
		"EXPAND_VOLUME":                func(c *ControllerInfo) *bool { return &c.SupportsExpand },
		"VOLUME_CONDITION":             func(c *ControllerInfo) *bool { return &c.SupportsCondition },
	}
	nodeFlags = map[string]func(*PluginNodeInfo) *bool{
		"STAGE_UNSTAGE_VOLUME": func(n *PluginNodeInfo) *bool { return &n.RequiresNodeStageVolume },
		"GET_VOLUME_STATS":     func(n *PluginNodeInfo) *bool { return &n.SupportsStats },
		"EXPAND_VOLUME":        func(n *PluginNodeInfo) *bool { return &n.SupportsExpand },
		"VOLUME_CONDITION":     func(n *PluginNodeInfo) *bool { return &n.SupportsCondition },
	}
)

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
