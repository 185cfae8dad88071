package planner

import (
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// wakePlugins schedules the services among a node's holders that run a CSI plugin
// and are to leave it. The last allocation that needed one may just have gone.
func (p *Planner) wakePlugins(node *structs.Node, holders []*structs.Allocation) {
	for _, alloc := range holders {
		leaves := !alloc.ToldToStop() && (alloc.NextAllocation != "" || node.Draining())
		if leaves && alloc.Job.Type == structs.JobTypeService && len(alloc.Group().CSIPlugins()) > 0 {
			p.request(state.AllocJob(alloc))
		}
	}
}
