package ipam

import (
	"net/netip"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// ClaimOf returns the claim of an allocation on one of its addresses.
func ClaimOf(alloc *structs.Allocation, address structs.AllocatedAddress) *structs.AddressClaim {
	claim := &structs.AddressClaim{
		Address: address.Address.Addr(), Pool: address.Pool, Network: address.Network,
		Namespace: alloc.Namespace, JobID: alloc.JobID, TaskGroup: alloc.TaskGroup, Index: alloc.Index,
		AllocID: alloc.ID, NodeID: alloc.NodeID,
	}
	claim.Kept = Keeps(alloc.Job, claim)
	return claim
}

// Keeps reports whether a job wants an address kept for the claim's replica. A
// sticky address outlasts a stop. A fixed one does not, since the job names it
// and another may be meant to take it over. Only pools keep addresses. job may be nil.
func Keeps(job *structs.Job, claim *structs.AddressClaim) bool {
	if claim.Pool == "" || BeyondCount(job, claim) {
		return false
	}
	for _, network := range job.LookupTaskGroup(claim.TaskGroup).Networks {
		switch request := network.AddressRequest(); {
		case request.Mode != claim.Network:
		case request.Fixed.BitLen() == claim.Address.BitLen():
			return request.Fixed == claim.Address && !job.Stop
		default:
			return request.Sticky
		}
	}
	return false
}

// BeyondCount reports whether a job, which may be nil, has no replica with the claim's group and index.
func BeyondCount(job *structs.Job, claim *structs.AddressClaim) bool {
	group := job.LookupTaskGroup(claim.TaskGroup)
	return group == nil || claim.Index >= *group.Count
}

// SameReplica reports whether two claims are for the same replica.
func SameReplica(a, b *structs.AddressClaim) bool {
	return a.Index == b.Index && a.JobID == b.JobID && a.TaskGroup == b.TaskGroup && a.Namespace == b.Namespace
}

// MayTake reports whether a replica may take an address, given the claim on it, which may be nil. predecessor
// is the ID of the allocation that the replica waits for, if any. An address that is cooling may be taken.
func MayTake(old, replica *structs.AddressClaim, predecessor string) bool {
	if old == nil {
		return true
	}
	keptForAnother := old.Kept && !SameReplica(old, replica)
	heldByAnother := old.AllocID != "" && old.AllocID != predecessor
	return !keptForAnother && !heldByAnother
}

// Has reports whether an address is reserved for an allocation across the cluster.
func Has(alloc *structs.Allocation, address netip.Addr) bool {
	for own := range Claimed(alloc) {
		if own.Address.Addr() == address {
			return true
		}
	}
	return false
}

// DependsOn reports whether a successor needs an address or a volume that its predecessor has.
func DependsOn(successor, predecessor *structs.Allocation) bool {
	return inherits(successor, predecessor) || ledger.Contends(successor, predecessor)
}

// inherits reports whether an allocation has one of its predecessor's addresses.
// One from a file's range may be the predecessor's without a reservation.
func inherits(alloc, predecessor *structs.Allocation) bool {
	for own := range Claimed(alloc) {
		if address := own.Address.Addr(); Has(predecessor, address) || own.Pool == "" && reports(predecessor, address) {
			return true
		}
	}
	return false
}
