package place

import "slices"

// census counts the nodes that cannot take a replica, by cause and class.
type census map[censusKey]headcount

type censusKey struct {
	cause cause
	class int32
}

type headcount struct{ first, nodes int }

func (h *headcount) add(other headcount) {
	if h.nodes == 0 {
		h.first = other.first
	}
	h.nodes += other.nodes
}

// likeness is a way in which a node's room shows that its cause is that of others in its class.
type likeness uint8

const (
	filteredOut likeness = iota
	shortOfCPU
	shortOfMemory
	unlike // it must be examined by itself
)

// roomsPerEffort is how many nodes' room can be read in the time that examining one takes.
const roomsPerEffort = 32

// census examines the nodes that refused a replica or, if none did, one node for each set of like ones.
func (g *Group) census() census {
	found := census{}
	examine := func(like headcount) {
		g.cluster.effort++
		if cause := g.causeOn(like.first); cause.reason != "" {
			key := censusKey{cause, g.cluster.room[like.first].class}
			sum := found[key]
			sum.add(like)
			found[key] = sum
		}
	}
	for _, slot := range g.refused {
		examine(headcount{slot, 1})
	}
	if len(g.refused) > 0 {
		return found
	}
	alike := make([][unlike]headcount, len(g.cluster.index.roots))
	roomFirst := g.checksRoomFirst()
	g.Ask.filter.prepare(g.cluster)
	g.cluster.effort += len(g.cluster.room) / roomsPerEffort
	for slot := range g.cluster.room {
		if way := g.likenessOf(slot, roomFirst); way == unlike {
			examine(headcount{slot, 1})
		} else {
			alike[g.cluster.room[slot].class][way].add(headcount{slot, 1})
		}
	}
	for class := range alike {
		for _, like := range alike[class] {
			if like.nodes > 0 {
				examine(like)
			}
		}
	}
	return found
}

// checksRoomFirst reports whether obstacle comes to CPU and memory before anything that room does not tell.
func (g *Group) checksRoomFirst() bool {
	ask, modes := g.Ask, g.Ask.request.Resources.Addressed
	return ask.isLocal() && !ask.request.WantsItems() && len(g.rules.limits) == 0 && (len(modes) == 0 || slices.Equal(modes, onlyBridge))
}

func (g *Group) likenessOf(slot int, roomFirst bool) likeness {
	ask, room := g.Ask, &g.cluster.room[slot]
	switch {
	case !room.open || ask.filter.hasUnique:
		return unlike
	case !ask.filter.admitsClassOf(g.cluster, slot):
		return filteredOut
	case !roomFirst || room.work != nil || !room.bridgeOpen && len(ask.request.Resources.Addressed) > 0:
		return unlike
	case ask.cpu > max(room.freeCPU, 0):
		return shortOfCPU
	case ask.memory > max(room.freeMemory, 0):
		return shortOfMemory
	}
	return unlike
}
