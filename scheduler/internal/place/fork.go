package place

import (
	"maps"
	"slices"
)

// Fork returns a copy of the view on which another goroutine can run sessions, whatever becomes of this one.
// It copies the dense arrays, and shares the entries and their slots until this view changes them.
// Nodes cannot be set, removed or booked on the copy.
func (c *Cluster) Fork() *Cluster {
	c.index.update(c.room)
	c.forks++
	c.slotsShared = true
	fork := &Cluster{
		room: slices.Clone(c.room), nodes: slices.Clone(c.nodes), slots: c.slots, layout: c.layout, level: c.level,
		index:   index{roots: slices.Clone(c.index.roots), vertices: slices.Clone(c.index.vertices)},
		filters: map[string]*filter{}, pools: make(map[string][]*pool, len(c.pools)),
		claims: maps.Clone(c.claims), occupied: maps.Clone(c.occupied), taken: c.taken.Clone(),
		unreconciled: maps.Clone(c.unreconciled), controllers: maps.Clone(c.controllers), policies: c.policies,
	}
	for network, pools := range c.pools {
		for _, p := range pools {
			fork.pools[network] = append(fork.pools[network], &pool{p.IPPool, p.usable, p.free.Clone(), p.bitLen})
		}
	}
	return fork
}

// ownEntry returns a slot's entry for changing, which no fork has.
func (c *Cluster) ownEntry(slot int) *entry {
	if shared := c.nodes[slot]; shared.forks != c.forks {
		own := *shared
		own.forks = c.forks
		own.account = shared.account.Clone()
		own.stakes = slices.Clone(shared.stakes)
		own.usedPlugins = slices.Clip(shared.usedPlugins)
		c.nodes[slot] = &own
	}
	return c.nodes[slot]
}

// ownSlots must precede a change of c.slots.
func (c *Cluster) ownSlots() {
	if c.slotsShared {
		c.slots = maps.Clone(c.slots)
		c.slotsShared = false
	}
}
