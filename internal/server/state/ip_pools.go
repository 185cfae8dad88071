package state

import (
	"fmt"
	"iter"
	"net/netip"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var ipPools = table[structs.IPPool]{"ip_pools", indexes[structs.IPPool]{byID: func(p *structs.IPPool) []byte { return nameKey(p.Name) }}}

// IPPool returns an address pool.
func (s *Snapshot) IPPool(name string) *structs.IPPool { return ipPools.get(s.read(), nameKey(name)) }

// IPPools yields the address pools whose name starts with prefix, by name.
func (s *Snapshot) IPPools(prefix string) iter.Seq[*structs.IPPool] {
	return ipPools.scan(s.read(), byID, []byte(prefix))
}

// PutIPPool creates or replaces an address pool.
type PutIPPool struct{ Pool *structs.IPPool }

func (*PutIPPool) kind() commandKind { return kindPutIPPool }

func (c *PutIPPool) apply(t *tx) error {
	pool, old := c.Pool, ipPools.get(t.txn, nameKey(c.Pool.Name))
	if old != nil && old.Subnet != "" && pool.Subnet == "" {
		return errkind.New(errkind.Conflict, "pool %q follows a subnet of the cloud, and cannot be edited: choose another name", pool.Name)
	}
	usable, err := ipam.Usable(pool)
	if err != nil {
		return errkind.New(errkind.Invalid, "%w", err)
	}
	if address, overlaps := usable.Shared(ipam.Span(t.marks.Network)); overlaps {
		return errkind.New(errkind.Conflict, "pool %q overlaps the cluster network %v at %s: give it other addresses", pool.Name, t.marks.Network.CIDRs, address)
	}
	if other, address := t.poolOverlapping(usable, pool.Name); other != nil {
		return errkind.New(errkind.Conflict, "pool %q overlaps pool %q at %s: give it other addresses, or exclude those", pool.Name, other.Name, address)
	}
	pool.CreateIndex, pool.ModifyIndex = t.index, t.index
	if old != nil {
		if err := t.checkHolders(old, pool, usable); err != nil {
			return err
		}
		pool.CreateIndex = old.CreateIndex
	}
	ipPools.put(t.txn, pool)
	t.marks.Pools, t.changes.Pools = t.index, true
	return nil
}

func errOperatorsPool(pool *structs.IPPool) error {
	return errkind.New(errkind.Conflict, "pool %q has the name of a subnet: delete it, so that the subnet can have its own", pool.Name)
}

func (t *tx) poolOverlapping(set ipam.Set, except string) (*structs.IPPool, netip.Addr) {
	for other := range ipPools.scan(t.txn, byID, nil) {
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
	return where(claims.scan(t.txn, byID, nil), func(c *structs.AddressClaim) bool { return c.Pool == pool.Name && c.Wanted() })
}

func inUse(claim *structs.AddressClaim, format string, args ...any) error {
	holder, remedy := "is held by allocation "+claim.AllocID+" of", "stop that allocation first"
	if claim.AllocID == "" {
		holder = "is kept for"
	}
	if claim.Kept {
		remedy = "scale that job down or purge it first"
	}
	return errkind.New(errkind.Conflict, "%s %s job %q in namespace %q, so %s: %s",
		claim.Address, holder, claim.JobID, claim.Namespace, fmt.Sprintf(format, args...), remedy)
}

// DeleteIPPool removes an address pool of which nothing is held or kept. Its
// resting addresses rest on, in case another pool takes them over.
type DeleteIPPool struct{ Name string }

func (*DeleteIPPool) kind() commandKind { return kindDeleteIPPool }

func (c *DeleteIPPool) apply(t *tx) error {
	old := ipPools.get(t.txn, nameKey(c.Name))
	if old == nil {
		return errkind.New(errkind.NotFound, "pool not found")
	}
	for claim := range t.claimsOn(old) {
		return inUse(claim, "pool %q cannot be deleted", c.Name)
	}
	ipPools.delete(t.txn, old)
	t.marks.Pools, t.changes.Pools = t.index, true
	return nil
}
