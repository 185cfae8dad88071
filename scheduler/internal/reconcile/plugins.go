package reconcile

import (
	"cmp"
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
		r.asksOfPlugins = true
		return r.nodes().UsesPlugin(alloc.NodeID, plugin.ID)
	})
}

// isReplacedPlugin reports whether an allocation runs a CSI plugin beside its own replacement.
func isReplacedPlugin(alloc *structs.Allocation) bool {
	return alloc.NextAllocation != "" && len(alloc.Group().CSIPlugins()) > 0
}

// stopReplacedPlugins stops each once nothing on its node needs it, and the slot's holder has taken over.
func (r *reconciler) stopReplacedPlugins(s *history) {
	takenOver := s.holder != nil && r.health(s.holder) > Failing
	for _, alloc := range s.replacedPlugins {
		if alloc.Ended() || takenOver && !r.pluginInUse(alloc) {
			r.stop(alloc, structs.StopMigrated)
			continue
		}
		r.mark(ignored)
		r.mark(paced)
	}
}

// replacePlugin asks for a replacement that leaves the allocation running.
func (r *reconciler) replacePlugin(replica Replica) {
	replica.Predecessor = nil
	r.want(replica)
}

// lacksPlugin reports whether a system job's CSI plugin has ended on a node whose drain cannot finish without it.
func (r *reconciler) lacksPlugin(s *history) bool {
	last := cmp.Or(s.holder, s.last)
	if last == nil || r.job.Type != structs.JobTypeSystem || *r.group.Count == 0 {
		return false
	}
	node := r.node(last.NodeID)
	r.asksOfPlugins = r.asksOfPlugins || node != nil && node.Draining() && len(r.group.CSIPlugins()) > 0
	return r.nodes().MissesPlugin(last) && r.nodes().Feasible(last.NodeID)
}
