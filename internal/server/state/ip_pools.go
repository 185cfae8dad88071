package state

import (
	"fmt"
	"iter"
	"net/netip"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// IPPools are the address pools. One can be deleted once nothing of it is held or kept.
// Its cooling addresses go on cooling, in case another pool takes them over.
var IPPools = declare(&Table[structs.IPPool]{
	name: "ip_pools", frame: 12, topic: ipPoolsTopic,
	identify: func(p *structs.IPPool) (string, string) { return "", p.Name },
	onChange: func(t *tx, _ *structs.IPPool) { t.changes.Pools = true },
	commands: &commandRules[structs.IPPool]{
		put: 26, delete: 27, name: "IPPool", field: "Pool", noun: "pool",
		indexes:     func(p *structs.IPPool) (_, _ *uint64) { return &p.CreateIndex, &p.ModifyIndex },
		checkDelete: checkIPPoolUnused,
	},
})

func init() { IPPools.commands.checkPut = checkIPPool }

// IPPool returns an address pool.
func (s *Snapshot) IPPool(name string) *structs.IPPool { return IPPools.Get(s.txn, nameKey(name)) }

// IPPools yields the address pools whose name starts with prefix, by name.
func (s *Snapshot) IPPools(prefix string) iter.Seq[*structs.IPPool] {
	return IPPools.List(s, "", prefix)
}

func checkIPPool(t *tx, old, pool *structs.IPPool) error {
	if old != nil && old.Subnet != "" && pool.Subnet == "" {
		return errkind.New(errkind.Conflict, "pool %q follows a subnet of the cloud, and cannot be edited: choose another name", pool.Name)
	}
	usable, err := ipam.Usable(pool)
	if err != nil {
		return errkind.New(errkind.Invalid, "%w", err)
	}
	if address, overlaps := usable.Shared(ipam.Span(t.marks.Network)); overlaps {
		return errkind.New(errkind.Conflict, "pool %q overlaps the cluster network %v at %s: give it other addresses",
			pool.Name, t.marks.Network.CIDRs, address)
	}
	if address, overlaps := usable.Shared(spanOf(t.marks.virtualRanges())); overlaps && t.has(feature.Directory) {
		return errkind.New(errkind.Conflict, "pool %q overlaps the virtual addresses of services at %s: give it other addresses, "+
			"or change the servers' virtual_cidrs", pool.Name, address)
	}
	if other, address := t.poolOverlapping(usable, pool.Name); other != nil {
		return errkind.New(errkind.Conflict, "pool %q overlaps pool %q at %s: give it other addresses, or exclude those",
			pool.Name, other.Name, address)
	}
	if old == nil {
		return nil
	}
	return t.checkHolders(old, pool, usable)
}

func errOperatorsPool(pool *structs.IPPool) error {
	return errkind.New(errkind.Conflict, "pool %q has the name of a subnet: delete it, so that the subnet can have its own", pool.Name)
}

func (t *tx) poolOverlapping(set ipam.Set, except string) (*structs.IPPool, netip.Addr) {
	for other := range IPPools.Scan(t.txn, byID, nil) {
		usable, _ := ipam.Usable(other) // it was checked when it was stored
		if address, overlaps := set.Shared(usable); overlaps && other.Name != except {
			return other, address
		}
	}
	return nil, netip.Addr{}
}

func (t *tx) checkHolders(old, pool *structs.IPPool, usable ipam.Set) error {
	for claim := range t.claimsOn(old) {
		switch {
		case !usable.Contains(claim.Address):
			return inUse(claim, "pool %q cannot give up that address", pool.Name)
		case old.Network != pool.Network || old.Zone != pool.Zone && pool.Zone != "":
			return inUse(claim, "pool %q cannot move to another network or zone", pool.Name)
		}
	}
	return nil
}

// claimsOn yields the claims on a pool's addresses that are held or kept.
func (t *tx) claimsOn(pool *structs.IPPool) iter.Seq[*structs.AddressClaim] {
	return where(claims.Scan(t.txn, byID, nil), func(c *structs.AddressClaim) bool { return c.Pool == pool.Name && c.Wanted() })
}

func inUse(claim *structs.AddressClaim, format string, args ...any) error {
	holder := "is held by allocation " + claim.AllocID + " of"
	remedy := "stop that allocation first"
	if claim.AllocID == "" {
		holder = "is kept for"
	}
	if claim.Kept {
		remedy = "scale that job down or purge it first"
	}
	return errkind.New(errkind.Conflict, "%s %s job %q in namespace %q, so %s: %s",
		claim.Address, holder, claim.JobID, claim.Namespace, fmt.Sprintf(format, args...), remedy)
}

func checkIPPoolUnused(t *tx, pool *structs.IPPool) error {
	for claim := range t.claimsOn(pool) {
		return inUse(claim, "pool %q cannot be deleted", pool.Name)
	}
	return nil
}
