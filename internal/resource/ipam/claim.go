package ipam

import (
	"net/netip"
	"strconv"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Wish is what a network block says about its addresses.
type Wish struct {
	Mode   string
	Fixed  netip.Addr
	Sticky bool
	// Supplied is the CNI argument IP, in which the job gives the plugin an address itself.
	Supplied string
	// MAC is the CNI argument of that name, which outranks the file's.
	MAC string
	// Subnets, if there are any, names the only subnets or pools that may serve it.
	Subnets []string
	// SecurityGroups, if there are any, take the place of the node's on an ENI.
	SecurityGroups []string
}

// WishOf reads a valid network block.
func WishOf(network *structs.NetworkResource) Wish {
	wish := Wish{Mode: network.Mode}
	if network.CNI != nil {
		wish.Fixed, _ = netip.ParseAddr(network.CNI.Args["berth.address"])
		wish.Sticky, _ = strconv.ParseBool(network.CNI.Args["berth.sticky"])
		wish.Supplied, wish.MAC = network.CNI.Args["IP"], network.CNI.Args["MAC"]
		list := func(key string) []string { return strings.Fields(strings.ReplaceAll(network.CNI.Args[key], ",", " ")) }
		wish.Subnets, wish.SecurityGroups = list("berth.eni.subnets"), list("berth.eni.security_groups")
	}
	return wish
}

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
		switch wish := WishOf(network); {
		case wish.Mode != claim.Network:
		case wish.Fixed.BitLen() == claim.Address.BitLen():
			return wish.Fixed == claim.Address && !job.Stop
		default:
			return wish.Sticky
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

// Has reports whether an address is reserved for an allocation across the cluster.
func Has(alloc *structs.Allocation, address netip.Addr) bool {
	for own := range Claimed(alloc) {
		if own.Address.Addr() == address {
			return true
		}
	}
	return false
}

// Inherits reports whether an allocation has one of its predecessor's addresses.
// One from a file's range may be the predecessor's without a reservation.
func Inherits(alloc, predecessor *structs.Allocation) bool {
	for own := range Claimed(alloc) {
		if address := own.Address.Addr(); Has(predecessor, address) || own.Pool == "" && reports(predecessor, address) {
			return true
		}
	}
	return false
}
