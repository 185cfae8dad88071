package reconcile

import (
	"cmp"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// A slot is the history of one replica index or, in a system job, of one node.
type slot struct {
	holder  *structs.Allocation // meant to run, though it may have ended
	last    *structs.Allocation // the newest that is stopped and not replaced
	leaving *structs.Allocation // stopped, not released, and without a successor
	absent  *structs.Allocation // the newest that may be running on a silent node
	// stranded are the others that a node that is down, or was, has not released.
	stranded []*structs.Allocation
	// replacedPlugins run a CSI plugin beside their replacement.
	replacedPlugins []*structs.Allocation
}

// addToSlot files an allocation under its slot, and stops it if another has the better right to the slot.
func (r *reconciler) addToSlot(s *slot, alloc *structs.Allocation) {
	node := r.nodes.Node(alloc.NodeID)
	if r.awaits(alloc) {
		s.absent = newer(s.absent, alloc)
		return
	}
	outOfReach := isDown(node) || alloc.ClientStatus == structs.AllocClientLost
	if outOfReach && !alloc.Vacated && !alloc.Withheld() {
		s.stranded = append(s.stranded, alloc)
	}
	switch {
	case r.lose(alloc, node):
		s.remember(alloc)
	case alloc.ToldToStop():
		s.remember(alloc)
		if !alloc.Released && alloc.MayHaveSuccessor() && !outOfReach {
			s.leaving = newer(s.leaving, alloc)
		}
	case isReplacedPlugin(alloc):
		s.replacedPlugins = append(s.replacedPlugins, alloc)
	case s.holder == nil:
		s.holder = alloc
	case r.awaitsChecks(s.holder, alloc):
		s.holder = newer(s.holder, alloc)
	default:
		surplus := alloc
		if r.survivor(s.holder, alloc) == alloc {
			surplus = s.holder
			s.holder = alloc
		}
		if r.runsSameTasks(surplus) {
			r.stop(surplus, structs.StopDuplicate)
		} else { // as when a canary is promoted
			r.stop(surplus, structs.StopUpdated)
		}
	}
}

func (s *slot) remember(alloc *structs.Allocation) {
	if alloc.NextAllocation == "" {
		s.last = newer(s.last, alloc)
	}
}

func newer(a, b *structs.Allocation) *structs.Allocation {
	if a == nil || cmp.Or(cmp.Compare(b.CreateIndex, a.CreateIndex), cmp.Compare(b.ID, a.ID)) > 0 {
		return b
	}
	return a
}
