package place

import (
	"slices"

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
