package eni

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const capacitiesPerEntry = 256

func (s *surveyor) keepCapacities(ctx context.Context, p *listing) error {
	var changed []state.NodeCapacity
	for _, node := range p.nodes {
		if capacity := s.measure(p, node); node.CloudCapacity == nil || *node.CloudCapacity != capacity {
			changed = append(changed, state.NodeCapacity{NodeID: node.ID, InstanceID: node.Cloud.InstanceID, Capacity: capacity})
		}
	}
	for some := range slices.Chunk(changed, capacitiesPerEntry) {
		if err := s.Write(ctx, &state.SetCloudCapacity{Nodes: some}); err != nil {
			return err
		}
	}
	return nil
}

// measure takes from the type's limits all that the ledger does not count: whatever
// is attached and is not one of this node's allocations'.
func (s *surveyor) measure(p *listing, node *structs.Node) structs.CloudCapacity {
	id, instanceType := node.Cloud.InstanceID, node.Cloud.InstanceType
	limits, known := s.limits[instanceType]
	if !known {
		problem := fmt.Sprintf("the cloud does not know the instance type %q: check region in the servers' cloud block", instanceType)
		return structs.CloudCapacity{Problem: problem}
	}
	instance, listed := p.instances[id]
	interfaces, volumes := max(1, p.countOthers(p.attached[id], node)), int64(node.Cloud.Disks)
	if len(instance.Volumes) > 0 {
		volumes = p.countOtherVolumes(instance, node)
	}
	capacity := structs.CloudCapacity{ENIs: limits.Interfaces - interfaces, Slots: limits.Slots - volumes, SlotsShared: limits.SlotsShared}
	if limits.SlotsShared {
		capacity.Slots -= interfaces - 1 // The primary interface is left out of the limit already.
	}
	if wayOf(node) == structs.ENIBranch {
		capacity.ENIs = limits.Branches
		if trunk := p.trunkOf(id); trunk != nil && trunk.Attachment.Settled {
			capacity.TrunkID, capacity.TrunkMAC = trunk.ID, trunk.MAC
			capacity.ENIs -= p.countOthers(p.branches[trunk.ID], node)
		} else if order := s.trunks[id]; order != nil {
			capacity.Problem = order.problem
		}
		if !s.takesBranches(node) {
			capacity.Problem = fmt.Sprintf("Berth knows of no branch limit for %s: set limit in the client's eni block, or trunk = false",
				instanceType)
		}
	}
	switch {
	case !listed:
		capacity.Problem = fmt.Sprintf("the cloud does not list instance %s: give the servers its account and region", id)
	case instance.Ending:
		capacity.Problem = fmt.Sprintf("instance %s is terminated", id)
	}
	capacity.ENIs, capacity.Slots = max(0, capacity.ENIs), max(0, capacity.Slots)
	return capacity
}

func (s *surveyor) takesBranches(node *structs.Node) bool {
	return node.ENI.Limit > 0 || s.limits[node.Cloud.InstanceType].Branches > 0
}

// countOthers counts the interfaces that are not those of the node's allocations.
func (p *listing) countOthers(interfaces []cloud.Interface, node *structs.Node) (others int64) {
	for _, found := range interfaces {
		if holder := p.holder(found); holder == nil || holder.NodeID != node.ID {
			others++
		}
	}
	return others
}

func (p *listing) countOtherVolumes(instance cloud.Instance, node *structs.Node) (others int64) {
	claimed := map[string]bool{}
	for _, snapshot := range []*state.Snapshot{p.before, p.after} {
		for alloc := range snapshot.Holders(node.ID) {
			for _, claim := range alloc.Volumes {
				if volume := snapshot.Volume(alloc.Namespace, claim.ID); volume != nil && claim.Stage != structs.AttachUndone {
					claimed[path.Base(volume.ExternalID)] = true // It may be written as aws://ZONE/ID.
				}
			}
		}
	}
	for _, id := range instance.Volumes {
		if !claimed[id] {
			others++
		}
	}
	return others
}
