package reconcile

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// A service that runs a CSI plugin cannot leave a draining node as others do, by
// stopping first: the volumes there can only be given back through it. Nor can it
// simply go last, since their users may need the plugin on their next node. So its
// replacement starts beside it, and it stops once it is no longer in use.

// pluginInUse reports whether an allocation runs a CSI plugin whose volumes are held on its node.
func (r *reconciler) pluginInUse(alloc *structs.Allocation) bool {
	return slices.ContainsFunc(alloc.Group().CSIPlugins(), func(plugin *structs.TaskCSIPluginConfig) bool {
		return r.nodes.UsesPlugin(alloc.NodeID, plugin.ID)
	})
}

// isReplacedPlugin reports whether an allocation runs a CSI plugin beside its own replacement.
func isReplacedPlugin(alloc *structs.Allocation) bool {
	return alloc.NextAllocation != "" && len(alloc.Group().CSIPlugins()) > 0
}

// stopUnusedPlugin stops a replaced plugin as soon as nothing on its node needs it.
func (r *reconciler) stopUnusedPlugin(alloc *structs.Allocation) {
	if alloc.Ended() || !r.pluginInUse(alloc) {
		r.stop(alloc, migrated)
		return
	}
	r.Ignored++
}

// replacePlugin asks for a replacement that leaves the allocation running.
func (r *reconciler) replacePlugin(replica Replica) {
	replica.Predecessor = nil
	r.Place = append(r.Place, replica)
}
