package state

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// drainOrder has the allocations that a drain waits for, by when it may stop them.
type drainOrder struct {
	// ordinary are moved by the scheduler, or may finish, until the deadline.
	ordinary []*structs.Allocation
	// system stop once the ordinary ones are gone, which may need them in order to stop.
	system []*structs.Allocation
	// plugins run CSI plugins through which volumes have yet to be given back.
	plugins []*structs.Allocation
}

func drainOrderOf(txn *table.Txn, node *structs.Node, now int64) (order drainOrder) {
	var leaving, staying []*structs.Allocation
	for alloc := range holders(txn, node.ID) {
		switch {
		case node.Status == structs.NodeStatusDown && !alloc.Live(): // it cannot confirm anything
		case drainIgnores(node, alloc):
			staying = append(staying, alloc)
		default:
			leaving = append(leaving, alloc)
		}
	}
	leaving = slices.DeleteFunc(leaving, func(alloc *structs.Allocation) bool { return providesFor(alloc, staying) })
	// Plugins that use each other's volumes have no order.
	circular := !slices.ContainsFunc(leaving, func(alloc *structs.Allocation) bool { return !providesFor(alloc, leaving) })
	for _, alloc := range leaving {
		switch {
		case !circular && providesFor(alloc, leaving), isLastController(txn, alloc, now):
			order.plugins = append(order.plugins, alloc)
		case runsEverywhere(alloc.Job):
			order.system = append(order.system, alloc)
		default:
			order.ordinary = append(order.ordinary, alloc)
		}
	}
	return order
}

// step returns what the drain must stop now, and whether it is over.
func (o drainOrder) step(node *structs.Node, now int64) (stops []*structs.Allocation, over bool) {
	if len(o.ordinary) == 0 {
		return slices.Collect(where(slices.Values(o.system), (*structs.Allocation).Live)), len(o.system)+len(o.plugins) == 0
	}
	for _, alloc := range o.ordinary {
		// An allocation on a silent node must not resume when the node returns.
		replaced := alloc.ClientStatus == structs.AllocClientUnknown && alloc.NextAllocation != ""
		if alloc.Live() && (replaced || drainOverdue(node, now) && !feature.AwaitsUpgrade(alloc, node)) {
			stops = append(stops, alloc)
		}
	}
	return stops, false
}

func runsEverywhere(job *structs.Job) bool {
	return job.Type == structs.JobTypeSystem || job.Type == structs.JobTypeSysBatch
}

func drainIgnores(node *structs.Node, alloc *structs.Allocation) bool {
	return node.Drain.IgnoreSystemJobs && runsEverywhere(alloc.Job) && alloc.Live()
}

func drainOverdue(node *structs.Node, now int64) bool {
	return node.Drain.Deadline != 0 && node.Drain.Deadline <= now
}

// providesFor reports whether an allocation runs a CSI plugin that one of the others needs.
func providesFor(alloc *structs.Allocation, others []*structs.Allocation) bool {
	for _, plugin := range alloc.Group().CSIPlugins() {
		needs := func(other *structs.Allocation) bool { return other != alloc && other.NeedsPlugin(plugin.ID) }
		if alloc.Live() && slices.ContainsFunc(others, needs) {
			return true
		}
	}
	return false
}

// isLastController reports whether other drains could not detach their volumes without an allocation.
func isLastController(txn *table.Txn, alloc *structs.Allocation, now int64) bool {
	return alloc.Live() && slices.ContainsFunc(alloc.Group().CSIPlugins(), func(plugin *structs.TaskCSIPluginConfig) bool {
		return plugin.Type != "node" && onlyDrainsControl(txn, plugin.ID, alloc.NodeID, now)
	})
}

// onlyDrainsControl reports whether a plugin's controllers are all on draining
// nodes, while a drain other than that of nodeID is taking its volumes back.
func onlyDrainsControl(txn *table.Txn, plugin, nodeID string, now int64) bool {
	controls := func(reported structs.NodeCSIPlugin) bool {
		return reported.ID == plugin && reported.Controller != nil && reported.Controller.Problem == ""
	}
	needed := false
	for record := range nodes.Scan(txn, byID, nil) {
		switch node := record.Node; {
		case node.Status == structs.NodeStatusDown || node.ID == nodeID:
		case node.Draining():
			needed = needed || givesVolumesBack(txn, node, plugin, now)
		case slices.ContainsFunc(node.CSIPlugins, controls):
			return false
		}
	}
	return needed
}

func givesVolumesBack(txn *table.Txn, node *structs.Node, plugin string, now int64) bool {
	for alloc := range holders(txn, node.ID) {
		// A plugin may itself be waiting for this answer.
		doomed := drainOverdue(node, now) && !drainIgnores(node, alloc) && len(alloc.Group().CSIPlugins()) == 0
		if alloc.NeedsPlugin(plugin) && (doomed && !feature.AwaitsUpgrade(alloc, node) || !alloc.Live()) {
			return true
		}
	}
	return false
}
