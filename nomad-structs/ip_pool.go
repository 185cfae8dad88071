package structs

import (
	"net/netip"
	"time"
)

// IPPool is a set of addresses of one subnet, which the servers hand out on one
// network across all nodes.
type IPPool struct {
	Name    string
	Network string // the mode that it serves, such as cni/backend
	// Addresses and Exclude hold addresses, ranges such as "10.0.0.5-10.0.0.9", and CIDRs.
	Addresses []string
	Exclude   []string
	Prefix    int        // the length of the subnet's mask
	Gateway   netip.Addr // optional; never handed out
	Zone      string     // if set, only nodes in this zone are served
	// ReuseDelay is how long a released address cools before it is handed out again.
	ReuseDelay time.Duration
	// Subnet and VPC are set for a pool that the leader keeps in step with a cloud's
	// subnet. It serves only that VPC's instances.
	Subnet string
	VPC    string
	// Problem says why the pool hands out nothing for now, and how to fix that.
	Problem     string
	CreateIndex uint64
	ModifyIndex uint64
}

// AllocatedAddress is an address that is reserved for an allocation.
type AllocatedAddress struct {
	Network string       // the mode of the interface that gets it
	Pool    string       // empty if it is from the ranges of the node's CNI file
	Address netip.Prefix // with the pool's prefix length
	Gateway netip.Addr
	// Local is set if other nodes may use the address too. It then has no AddressClaim.
	Local bool `msg:",omitempty" json:",omitempty" level:"2"`
}

// AddressClaim says why an address of a pool or a shared link is not free: it is held, kept or cooling.
type AddressClaim struct {
	Address netip.Addr
	Pool    string
	Network string
	// The replica that holds or keeps it, or last did.
	Namespace string
	JobID     string
	TaskGroup string
	Index     int `msg:",omitempty"`
	// AllocID is the allocation that holds it, if one does, and NodeID its node.
	AllocID string `msg:",omitempty"`
	NodeID  string `msg:",omitempty"`
	// Kept is set for a fixed or sticky address, which outlives its allocations.
	Kept bool `msg:",omitempty"`
	// FreeAt is when its reuse delay ends, in Unix nanoseconds, if it is cooling.
	FreeAt int64 `msg:",omitempty"`
	// Foreign is set if a machine outside the cluster has answered for it. It is skipped until FreeAt, even if it is kept.
	Foreign bool `msg:",omitempty" level:"2"`
}

// Wanted reports whether the address is held or kept.
func (c *AddressClaim) Wanted() bool { return c.AllocID != "" || c.Kept }
