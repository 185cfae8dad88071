package place

import (
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// pool is an address pool with what is left of it.
type pool struct {
	*structs.IPPool
	usable, free ipam.Set
	bitLen       int // its family
}

func (p *pool) among(names []string) bool {
	return len(names) == 0 || slices.Contains(names, p.Name) || slices.Contains(names, p.Subnet)
}

func (p *pool) hasFree() bool {
	_, found := p.free.Lowest()
	return found
}

// SetPools replaces all pools, and all claims on their addresses.
func (c *Cluster) SetPools(pools []*structs.IPPool, claims iter.Seq[*structs.AddressClaim]) {
	c.pools, c.claims = map[string][]*pool{}, map[netip.Addr]*structs.AddressClaim{}
	byName := func(a, b *structs.IPPool) int { return strings.Compare(a.Name, b.Name) }
	for _, spec := range slices.SortedFunc(slices.Values(pools), byName) {
		usable, _ := ipam.Usable(spec)
		if first, valid := usable.Lowest(); valid {
			c.pools[spec.Network] = append(c.pools[spec.Network], &pool{spec, usable, usable.Clone(), first.BitLen()})
		}
	}
	c.taken = ipam.Set{}
	c.journal.shared++
	for address := range c.occupied {
		c.refreshAddress(address)
	}
	for claim := range claims {
		c.SetAddress(claim.Address, claim)
	}
}

// SetAddress records the claim on an address; nil frees it.
func (c *Cluster) SetAddress(address netip.Addr, claim *structs.AddressClaim) {
	if claim == nil {
		delete(c.claims, address)
	} else {
		c.claims[address] = claim
	}
	c.journal.shared++
	c.refreshAddress(address)
}

// ClaimAddresses records an allocation's claims, except on what its predecessor still holds.
func (c *Cluster) ClaimAddresses(alloc *structs.Allocation) {
	for address := range ipam.Claimed(alloc) {
		if old := c.claims[address.Address.Addr()]; old == nil || old.AllocID == "" {
			c.SetAddress(address.Address.Addr(), ipam.ClaimOf(alloc, address))
		}
	}
}

func poolWith(pools []*pool, address netip.Addr) *pool {
	for _, pool := range pools {
		if pool.usable.Contains(address) {
			return pool
		}
	}
	return nil
}

// Inherits reports whether a waiting replica has a predecessor, whose addresses it may take.
func (a *Ask) Inherits() bool { return a.inherits }

// MayAddress reports whether a change of pools or claims might have helped a
// replica. It errs towards yes.
func (c *Cluster) MayAddress(ask *Ask) bool {
	return slices.ContainsFunc(ask.addressRequests, func(request structs.AddressRequest) bool {
		pools := c.pools[request.Mode]
		return len(pools) == 0 || ask.inherits || request.Keeps() || slices.ContainsFunc(pools, (*pool).hasFree)
	})
}
