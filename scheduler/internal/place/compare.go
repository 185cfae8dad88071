package place

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// Compare describes a way in which two views differ, other than in the order of
// their nodes and the numbers of their classes.
func (c *Cluster) Compare(other *Cluster) error {
	switch {
	case len(c.nodes) != len(other.nodes) || len(c.slots) != len(other.slots):
		return fmt.Errorf("%d nodes against %d", len(c.nodes), len(other.nodes))
	case !sameCounts(c.unreconciled, other.unreconciled) || !sameCounts(c.controllers, other.controllers):
		return fmt.Errorf("the totals %v and %v against %v and %v", c.unreconciled, c.controllers, other.unreconciled, other.controllers)
	case len(c.claims) != len(other.claims):
		return fmt.Errorf("%d claims on addresses against %d", len(c.claims), len(other.claims))
	case !maps.Equal(c.occupied, other.occupied) || !c.taken.Equal(other.taken):
		return fmt.Errorf("the occupied addresses %v and taken %v against %v and %v", c.occupied, c.taken, other.occupied, other.taken)
	case !maps.EqualFunc(c.pools, other.pools, func(a, b []*pool) bool { return slices.EqualFunc(a, b, (*pool).equal) }):
		return errors.New("the pools")
	}
	for address, claim := range c.claims {
		if otherClaim := other.claims[address]; otherClaim == nil || *claim != *otherClaim {
			return fmt.Errorf("the claim %+v against %+v", claim, otherClaim)
		}
	}
	classes := map[int32]int32{}
	for id, slot := range c.slots {
		otherSlot, known := other.slots[id]
		if !known {
			return fmt.Errorf("only one has node %s", id)
		}
		a, b, room, otherRoom := c.nodes[slot], other.nodes[otherSlot], c.room[slot], other.room[otherSlot]
		if class, met := classes[room.class]; met && class != otherRoom.class {
			return fmt.Errorf("the class of node %s", id)
		}
		classes[room.class] = otherRoom.class
		room.class = otherRoom.class
		switch {
		case a.node != b.node && !reflect.DeepEqual(a.node, b.node):
			return fmt.Errorf("the description of node %s", id)
		case !slices.Equal(a.stakes, b.stakes):
			return fmt.Errorf("the priorities on node %s hold %v against %v", id, a.stakes, b.stakes)
		case !a.account.Equal(&b.account) || room != otherRoom:
			return fmt.Errorf("node %s has %v and %+v against %v and %+v", id, a.account, room, b.account, otherRoom)
		}
	}
	return c.checkIndex()
}

// checkIndex holds the index against the nodes' room.
func (c *Cluster) checkIndex() error {
	x := &c.index
	x.update(c.room)
	indexed := map[int]bool{}
	var err error
	for class, root := range x.roots {
		last := int32(noSlot)
		x.walk(root, extent{}, func(slot int) bool {
			room, v := &c.room[slot], x.vertices[slot]
			current := v.own == room.extentOf(room.freeCPU, room.freeMemory) && v.spare == room.spare() && int(room.class) == class
			if !current || x.vertices[x.summed(int32(slot))] != v || last != noSlot && !x.precedes(last, int32(slot)) {
				err = fmt.Errorf("the index has %+v for %+v", v, *room)
			}
			indexed[slot] = true
			last = int32(slot)
			return true
		})
	}
	for slot := range c.room {
		if c.room[slot].open != indexed[slot] {
			return fmt.Errorf("node %s is open: %t, and in the index: %t", c.nodes[slot].node.ID, c.room[slot].open, indexed[slot])
		}
	}
	return err
}

func (p *pool) equal(other *pool) bool {
	return reflect.DeepEqual(p.IPPool, other.IPPool) && p.free.Equal(other.free)
}

// sameCounts takes a missing count for 0.
func sameCounts(a, b map[string]int) bool {
	within := func(a, b map[string]int) bool {
		for key, count := range a {
			if b[key] != count {
				return false
			}
		}
		return true
	}
	return within(a, b) && within(b, a)
}
