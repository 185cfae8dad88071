package ledger

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Holders are the allocations with a claim on one volume. They are grouped by
// their way of using it, so that thousands can share a volume without each new
// one being compared with all the others. The zero value is empty.
type Holders struct{ ways []way }

type way struct {
	claim  structs.AllocatedVolume // only its AccessMode and ReadOnly
	allocs []*structs.Allocation
}

// Add notes an allocation's claims on the volume, if it still has any.
func (h *Holders) Add(alloc *structs.Allocation, volumeID string) {
	for i := range alloc.Volumes {
		claim := &alloc.Volumes[i]
		if claim.ID != volumeID || !Holds(alloc, claim.Stage) {
			continue
		}
		at := slices.IndexFunc(h.ways, func(w way) bool {
			return w.claim.AccessMode == claim.AccessMode && w.claim.ReadOnly == claim.ReadOnly
		})
		if at < 0 {
			at = len(h.ways)
			h.ways = append(h.ways, way{claim: structs.AllocatedVolume{AccessMode: claim.AccessMode, ReadOnly: claim.ReadOnly}})
		}
		h.ways[at].allocs = append(h.ways[at].allocs, alloc)
	}
}

// Empty reports whether nothing holds the volume.
func (h *Holders) Empty() bool { return len(h.ways) == 0 }

// Rivals returns a new list of the holders that would rule a claim out, at least from another node.
func (h *Holders) Rivals(claim *structs.AllocatedVolume) (rivals []*structs.Allocation) {
	for i := range h.ways {
		if Clash(claim, &h.ways[i].claim, false) {
			rivals = append(rivals, h.ways[i].allocs...)
		}
	}
	return rivals
}

// PromisedSlot returns the row in which a claim would keep a slot that a preemptor waits for.
// Sharing an attachment costs nothing, unless the node is overbooked and only evicted allocations have it there.
func (h *Holders) PromisedSlot(node *structs.Node, account *Account, claim *structs.AllocatedVolume,
	evicted func(*structs.Allocation) bool,
) (Row, bool) {
	for _, row := range [...]Row{{Kind: Slots}, {PluginSlots, claim.Plugin}} {
		if claim.Slot && account.Used(row) > Limit(node, row) {
			return row, h.areAll(node.ID, evicted)
		}
	}
	return Row{}, false
}

// areAll reports whether a node has holders, and all of them pass a test.
func (h *Holders) areAll(nodeID string, test func(*structs.Allocation) bool) (found bool) {
	for _, way := range h.ways {
		for _, alloc := range way.allocs {
			if alloc.NodeID != nodeID {
				continue
			}
			found = test(alloc)
			if !found {
				return false
			}
		}
	}
	return found
}
