package simnode

import (
	"cmp"
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// reportedPlugins returns what a node reports if the API shows it with these services, each under its plugin's ID.
func reportedPlugins(controllers, nodes map[string]*api.PluginInstance) (plugins []structs.NodeCSIPlugin) {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(controllers)), maps.Keys(nodes))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		plugin := structs.NodeCSIPlugin{ID: id}
		if shown := controllers[id]; shown != nil {
			plugin.Controller = &structs.CSIControllerService{AllocID: shown.AllocID, Problem: problemOf(shown), Capabilities: shown.Capabilities()}
		}
		if shown := nodes[id]; shown != nil {
			info := cmp.Or(shown.NodeInfo, &api.PluginNodeInfo{})
			plugin.Node = &structs.CSINodeService{
				AllocID: shown.AllocID, Problem: problemOf(shown), Capabilities: shown.Capabilities(),
				NodeID: info.ID, MaxVolumes: info.MaxVolumes, Topology: cmp.Or(info.AccessibleTopology, &api.Topology{}).Segments,
			}
		}
		plugins = append(plugins, plugin)
	}
	return plugins
}

func problemOf(shown *api.PluginInstance) string {
	if shown.Healthy {
		return ""
	}
	return cmp.Or(shown.HealthDescription, "the file of nodes does not say that it is Healthy")
}
