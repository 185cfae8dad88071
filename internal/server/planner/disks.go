package planner

import (
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// wakeUpgraded schedules the jobs whose data kept them on a draining node that can now send it.
// It must precede the node's update in the view.
func (p *Planner) wakeUpgraded(node *structs.Node, holders []*structs.Allocation) {
	old := p.cluster.Node(node.ID)
	if old == nil || feature.SendsDisks(old) || !feature.SendsDisks(node) || !node.Draining() {
		return
	}
	for _, alloc := range holders {
		if alloc.Group().MigratesDisk() {
			p.request(state.AllocJob(alloc))
		}
	}
}
