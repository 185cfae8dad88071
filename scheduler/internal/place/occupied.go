package place

import (
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// occupancy has the addresses that are in use on a node without a reservation.
type occupancy struct {
	shared []netip.Addr // no node may hand these out
	local  []netip.Addr // this one may not
}

func occupancyOf(node *structs.Node, holders []*structs.Allocation) occupancy {
	found := occupancy{shared: ipam.WithheldBy(node)}
	for _, alloc := range holders {
		shared, local := ipam.Unreserved(node, alloc)
		found.shared = append(found.shared, shared...)
		found.local = append(found.local, local...)
	}
	return found
}

// SetServers replaces the servers' own addresses, which no allocation gets.
func (c *Cluster) SetServers(addresses []netip.Addr) {
	c.reoccupy(c.servers, addresses)
	c.servers = addresses
}

// reoccupy replaces one holder's part of c.occupied.
func (c *Cluster) reoccupy(before, now []netip.Addr) {
	if slices.Equal(before, now) {
		return
	}
	for _, address := range now {
		c.occupied[address]++
		c.refreshAddress(address)
	}
	c.occupancyChange = max(c.occupancyChange, OccupancyGrew)
	if slices.ContainsFunc(now, c.mayBeGiven) || slices.ContainsFunc(before, c.mayBeGiven) {
		c.journal.shared++
	}
	for _, address := range before {
		c.occupied[address]--
		if c.occupied[address] == 0 {
			delete(c.occupied, address)
			c.refreshAddress(address)
			c.occupancyChange = OccupancyShrank
		}
	}
}

// OccupancyChange says what became of the addresses that are in use without a reservation.
type OccupancyChange uint8

// The changes, each of which includes those before it.
const (
	OccupancySame OccupancyChange = iota
	OccupancyGrew                 // or their holders changed
	OccupancyShrank
)

// TakeOccupancyChange returns the change since the last call.
func (c *Cluster) TakeOccupancyChange() OccupancyChange {
	change := c.occupancyChange
	c.occupancyChange = OccupancySame
	return change
}

// refreshAddress brings the sets of taken and free addresses in line with an address's holders.
func (c *Cluster) refreshAddress(address netip.Addr) {
	taken := c.claims[address] != nil || c.occupied[address] > 0
	if taken {
		c.taken.Add(ipam.One(address))
	} else {
		c.taken.Remove(ipam.One(address))
	}
	for _, pools := range c.pools {
		switch pool := poolWith(pools, address); {
		case pool == nil:
		case taken:
			pool.free.Remove(ipam.One(address))
		default:
			pool.free.Add(ipam.One(address))
		}
	}
}
