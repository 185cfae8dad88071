package reconcile

import (
	"cmp"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// shed stops the allocations beyond the group's count. If the seats that remain are
// unfilled, as after the loss of nodes, those would be the only ones that serve. So
// the deployment lets max_parallel of them make room, and the rest go as seats fill.
func (r *reconciler) shed(surplus []*structs.Allocation, unfilled int) {
	spared := 0
	if r.deploymentID != "" {
		spared = unfilled - *r.group.Update.MaxParallel
	}
	slices.SortFunc(surplus, func(a, b *structs.Allocation) int {
		return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.ID, b.ID))
	})
	for _, alloc := range surplus {
		switch node := r.nodes.Node(alloc.NodeID); {
		case r.lose(alloc, node):
		case spared > 0 && alloc.DesiredStatus == structs.AllocDesiredRun && worth(alloc) > 0 && !node.Draining():
			spared--
			r.Live, r.Ignored, r.Paced = append(r.Live, alloc), r.Ignored+1, true
		default:
			r.stop(alloc, notNeeded)
		}
	}
}

// starting reports whether a seat's holder does not serve yet, but may.
func starting(holder *structs.Allocation) bool {
	_, awaited := holder.AwaitsVerdict()
	return !holder.Ended() && (awaited || holder.ClientStatus == structs.AllocClientPending)
}
