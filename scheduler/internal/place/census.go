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
	if h.nodes == 0 || other.first < h.first { // whatever the order of a map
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

// censusTaker examines one node for each set of like ones.
type censusTaker struct {
	*Group
	found    census
	refusals *refusals
	kin      map[classKin]*headcount
}

type classKin struct {
	kinship
	class int32
}

// census counts the nodes that refused a replica or, if none did, all.
func (g *Group) census() census {
	t := censusTaker{g, census{}, g.newRefusals(), map[classKin]*headcount{}}
	g.Ask.filter.prepare(g.cluster)
	alike := make([][unlike]headcount, len(g.cluster.index.roots))
	roomFirst := g.checksRoomFirst()
	count := func(slot int) {
		if way := g.likenessOf(slot, roomFirst); way == unlike {
			t.count(slot)
		} else {
			alike[g.cluster.room[slot].class][way].add(headcount{slot, 1})
		}
	}
	for _, slot := range g.refused {
		count(slot)
	}
	if len(g.refused) == 0 {
		g.cluster.effort += len(g.cluster.room) / roomsPerEffort
		for slot := range g.cluster.room {
			count(slot)
		}
	}
	for class := range alike {
		for _, like := range alike[class] {
			t.examine(like)
		}
	}
	for _, like := range t.kin {
		t.examine(*like)
	}
	return t.found
}

// count adds a node to its kin if their cause is known, and otherwise examines it.
func (t *censusTaker) count(slot int) {
	room := &t.cluster.room[slot]
	if room.open && t.Ask.filter.admits(t.cluster, slot) {
		if kin, found := t.refusals.known(slot); found.reason != "" {
			key := classKin{kin, room.class}
			like := t.kin[key]
			if like == nil {
				like = &headcount{first: slot}
				t.kin[key] = like
			}
			like.nodes++
			return
		}
	}
	t.examine(headcount{slot, 1})
}

func (t *censusTaker) examine(like headcount) {
	if like.nodes == 0 {
		return
	}
	t.cluster.effort++
	if cause := t.causeAmong(t.refusals, like.first); cause.reason != "" {
		key := censusKey{cause, t.cluster.room[like.first].class}
		sum := t.found[key]
		sum.add(like)
		t.found[key] = sum
	}
}

// checksRoomFirst reports whether obstacle comes to CPU and memory before anything that room does not tell.
func (g *Group) checksRoomFirst() bool {
	ask, modes := g.Ask, g.Ask.request.Resources.Addressed
	return ask.isLocal() && !ask.request.WantsItems() && len(g.rules.limits) == 0 && (len(modes) == 0 || slices.Equal(modes, onlyBridge))
}

func (g *Group) likenessOf(slot int, roomFirst bool) likeness {
	ask, room := g.Ask, &g.cluster.room[slot]
	switch {
	case g.cluster.thorough || !room.open || ask.filter.hasUnique:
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
