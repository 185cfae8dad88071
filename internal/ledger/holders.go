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
		at := slices.IndexFunc(h.ways, func(w way) bool { return w.claim.AccessMode == claim.AccessMode && w.claim.ReadOnly == claim.ReadOnly })
		if at < 0 {
			at, h.ways = len(h.ways), append(h.ways, way{claim: structs.AllocatedVolume{AccessMode: claim.AccessMode, ReadOnly: claim.ReadOnly}})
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
