package reconcile

import (
	"cmp"
	"math"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// A slot has the allocations of one replica index, of one canary or, in a system job, of one node.
type slot struct {
	allocs   []*structs.Allocation // by ID
	nodeID   string
	position int32 // in its group's slice, and so its index unless it is a node's
	canary   bool
	// dirty is set while it is in its group's list of those, and changed until its occupant is found again.
	dirty, changed bool

	// The rest is what was last decided, and is void unless the epoch is the group's.
	epoch    uint32
	occupant occupant
	marks    []mark
	live     []present

	// space spares most slots three more objects.
	space struct {
		allocs [1]*structs.Allocation
		live   [1]present
		marks  [16]mark
	}
}

func newSlot(position int) *slot {
	s := &slot{position: int32(position)}
	s.allocs, s.live, s.marks = s.space.allocs[:0], s.space.live[:0], s.space.marks[:0]
	return s
}

// firstOrder comes before the order of any slot.
const firstOrder = math.MinInt32

// order puts canaries first, and then the lower indexes. It is the same for all nodes.
func (s *slot) order() int32 {
	switch {
	case s.nodeID != "":
		return 0
	case s.canary:
		return firstOrder + 1 + s.position
	}
	return s.position
}

// history sorts a slot's allocations by what they are to it.
type history struct {
	holder  *structs.Allocation // meant to run, though it may have ended
	last    *structs.Allocation // the newest that is stopped and not replaced
	leaving *structs.Allocation // stopped, not released, and without a successor
	absent  *structs.Allocation // the newest that may be running on a silent node
	// stranded are the others that a node that is down, or was, has not released.
	stranded []*structs.Allocation
	// replacedPlugins run a CSI plugin beside their replacement.
	replacedPlugins []*structs.Allocation
}

func (r *reconciler) historyOf(allocs []*structs.Allocation) *history {
	for _, alloc := range allocs {
		r.addToHistory(&r.history, alloc)
	}
	return &r.history
}

// addToHistory files an allocation, and stops it if another has the better right to the slot.
func (r *reconciler) addToHistory(s *history, alloc *structs.Allocation) {
	node := r.node(alloc.NodeID)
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

func (s *history) remember(alloc *structs.Allocation) {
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
