package state

import (
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// dataToLeave returns the data of a node's released allocations that has yet to be copied
// elsewhere. Not even its deadline lets a drain end before that: the machine may be destroyed next.
func (s *Snapshot) dataToLeave(nodeID string) (leaving []keptData) {
	released := slices.Collect(allocs.Scan(s.txn, byNode, nodeAllocsKey(nodeID, true)))
	kept := s.keptDataOn(released)
	for _, id := range slices.Sorted(maps.Keys(kept)) {
		if data := kept[id]; data.leaves && data.holder().NodeID == nodeID && data.holder().Released {
			leaving = append(leaving, data)
		}
	}
	return leaving
}

func (s *Snapshot) upgradeHold(node *structs.Node, message string) structs.DrainHold {
	return structs.DrainHold{Cause: structs.DrainUpgradeNeeded, Message: message, Remedy: s.upgradeRemedy(node)}
}

func (s *Snapshot) dataHold(data keptData) structs.DrainHold {
	if node := s.Node(data.holder().NodeID); !feature.SendsDisks(node) {
		return s.upgradeHold(node, "it has ended, and its data cannot be copied from this node yet")
	}
	heir := data.chain[0]
	if heir.Live() {
		target, progress := heir.NodeID, "it has yet to begin"
		if node := s.Node(heir.NodeID); node != nil {
			target = node.Name
		}
		if heir.Disk.Copying() {
			progress = heir.Disk.Progress()
		}
		return holdf(structs.DrainDataCopying, "its data is being copied to %.8s on node %s: %s", heir.ID, target, progress)
	}
	hold := holdf(structs.DrainDataWaiting, "its data stays here until a replacement is placed")
	if heir.Disk != nil && heir.Disk.Stage == structs.DiskFailed {
		hold.Message += "; the last copy failed: " + heir.Disk.Reason
	}
	hold.Remedy = "`berth job explain` says why there is none; stopping the job lets the drain end without the data"
	return hold
}
