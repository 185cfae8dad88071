package eni

import (
	"context"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// placeOf returns the interface's VLAN or device index. It is stored before
// anything is created, so 0 means that the cloud was never asked.
func placeOf(eni *structs.AllocatedENI) int {
	if eni.Way == structs.ENIBranch {
		return eni.VLAN
	}
	return eni.DeviceIndex
}

// choosePlace stores the lowest place that neither the cloud nor any of the node's
// allocations has. That includes the branches that cool down.
func (w *worker) choosePlace(ctx context.Context, alloc *structs.Allocation, node *structs.Node) error {
	chosen := *alloc.ENI
	if chosen.Way == structs.ENIBranch && chosen.VLAN == 0 {
		if node.CloudCapacity == nil || node.CloudCapacity.TrunkID == "" {
			return w.refuse(ctx, state.RefuseAttachment{Cause: "the node has lost its trunk"})
		}
		chosen.TrunkID, chosen.TrunkMAC = node.CloudCapacity.TrunkID, node.CloudCapacity.TrunkMAC
	}
	taken, err := w.placesInCloud(ctx, &chosen)
	if err != nil {
		return err
	}
	for _, place := range w.refusedPlaces {
		taken[place] = true
	}
	if err := w.choosing.acquire(ctx); err != nil {
		return err
	}
	defer w.choosing.release()
	for other := range w.Store.Snapshot().Holders(node.ID) {
		if hasInterface(other) && other.ENI.Way == chosen.Way {
			taken[placeOf(other.ENI)] = true
		}
	}
	place := 1
	for taken[place] {
		place++
	}
	return w.update(ctx, alloc, func(eni *structs.AllocatedENI) {
		if eni.Way == structs.ENIBranch {
			eni.VLAN, eni.TrunkID, eni.TrunkMAC = place, chosen.TrunkID, chosen.TrunkMAC
		} else {
			eni.DeviceIndex = place
		}
	})
}

func (w *worker) placesInCloud(ctx context.Context, eni *structs.AllocatedENI) (map[int]bool, error) {
	if eni.Way != structs.ENIBranch {
		attached, err := w.Cloud.Interfaces(ctx, cloud.Filter{Instance: eni.InstanceID})
		return deviceIndexes(attached), err
	}
	taken := map[int]bool{}
	if eni.VLAN == 0 { // The trunk is Berth's own, so the state is trusted until it has been wrong.
		return taken, nil
	}
	branches, err := w.branchesOf(ctx, eni.TrunkID)
	for _, branch := range branches {
		taken[branch.VLAN] = true
	}
	return taken, err
}

// branchesOf returns none to an account that may not list them.
func (c *manager) branchesOf(ctx context.Context, trunk string) ([]cloud.Branch, error) {
	branches, err := c.Cloud.Branches(ctx, trunk)
	if fault := cloud.FaultOf(err); fault == cloud.Forbidden || fault == cloud.Invalid || fault == cloud.NotFound {
		return nil, nil
	}
	return branches, err
}

func deviceIndexes(attached []cloud.Interface) map[int]bool {
	taken := map[int]bool{}
	for _, found := range attached {
		taken[found.Attachment.DeviceIndex] = true
	}
	return taken
}
