package structs

import "slices"

// CSIPlugins returns the csi_plugin blocks of the group's tasks.
func (g *TaskGroup) CSIPlugins() (plugins []*TaskCSIPluginConfig) {
	for _, task := range g.Tasks {
		if task.CSIPluginConfig != nil {
			plugins = append(plugins, task.CSIPluginConfig)
		}
	}
	return plugins
}

// NeedsPlugin reports whether the allocation has a volume of a CSI plugin that it has yet to give back.
func (a *Allocation) NeedsPlugin(id string) bool {
	return !a.Released && slices.ContainsFunc(a.Volumes, func(v AllocatedVolume) bool { return v.Plugin == id })
}
