package place

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// notePlugins records which CSI plugins one of the node's holders depends on.
func (e *entry) notePlugins(alloc *structs.Allocation) {
	for i := range alloc.Volumes {
		if plugin := alloc.Volumes[i].Plugin; !slices.Contains(e.usedPlugins, plugin) {
			e.usedPlugins = append(e.usedPlugins, plugin)
		}
	}
}

// UsesPlugin reports whether any allocation on a node holds a volume of a CSI plugin.
func (t *Target) UsesPlugin(nodeID, plugin string) bool {
	slot, known := t.cluster.slots[nodeID]
	return known && slices.Contains(t.cluster.nodes[slot].usedPlugins, plugin)
}

// MissesPlugin reports whether last ran a CSI plugin on a draining node that still has its volumes
// to unmount. Its replacement may go there although the node is closed, or the drain would never end.
func (t *Target) MissesPlugin(last *structs.Allocation) bool {
	node := t.Node(last.NodeID)
	if node == nil || !node.Draining() || node.Status != structs.NodeStatusReady || !last.Ended() {
		return false
	}
	// Below DrainOrder, or if the plugin has volumes itself, the drain might stop each replacement at once.
	if t.cluster.level < feature.DrainOrder || len(last.Volumes) > 0 {
		return false
	}
	return slices.ContainsFunc(t.spec.CSIPlugins(), func(plugin *structs.TaskCSIPluginConfig) bool {
		boundHere := plugin.Type != "controller" || t.job.Type == structs.JobTypeSystem
		return boundHere && t.UsesPlugin(node.ID, plugin.ID)
	})
}
