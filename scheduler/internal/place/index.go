package place

// index orders the open nodes of each class from the fullest to the emptiest, so that finding the best few costs
// about the logarithm of their number.
//
// Each class is a treap whose vertices are the nodes' slots. A vertex knows the most room that any node
// under it has, which lets a search pass over full nodes together. No library's tree keeps such totals.
type index struct {
	roots    []int32  // by class
	vertices []vertex // by slot
	// pending has the slots that are to be entered again before the next search.
	pending []int32
}

const noSlot = -1

type vertex struct {
	left, right int32
	class       int32 // the tree that it is in, or noSlot
	pending     bool
	spare       float64
	own, most   extent
}

// extent is room in the terms in which it can be compared with an ask.
type extent struct {
	cpu, memory int64
	// lesser is the smaller of the two as shares of the node. It rules out a mix of nodes that each lack one.
	lesser float64
}

func (r *room) extentOf(cpu, memory int64) extent {
	cpu = max(cpu, 0)
	memory = max(memory, 0)
	return extent{cpu, memory, min(float64(cpu)*r.perCPU, float64(memory)*r.perMemory)}
}

func (e extent) holds(asked extent) bool {
	return e.cpu >= asked.cpu && e.memory >= asked.memory && e.lesser >= asked.lesser
}

func (e extent) widened(by extent) extent {
	return extent{max(e.cpu, by.cpu), max(e.memory, by.memory), max(e.lesser, by.lesser)}
}

// markChanged notes that a slot's room has changed.
func (x *index) markChanged(slot int) {
	if v := &x.vertices[slot]; !v.pending {
		v.pending = true
		x.pending = append(x.pending, int32(slot))
	}
}

// update enters the changed slots again. No session may be at work in rooms.
func (x *index) update(rooms []room) {
	for _, slot := range x.pending {
		if int(slot) >= len(rooms) { // its node was removed
			continue
		}
		room, v := &rooms[slot], &x.vertices[slot]
		v.pending = false
		own := room.extentOf(room.freeCPU, room.freeMemory)
		if room.open && v.class == room.class && v.own == own && v.spare == room.spare() {
			continue
		}
		x.remove(int(slot))
		if room.open {
			*v = vertex{left: noSlot, right: noSlot, class: room.class, spare: room.spare(), own: own, most: own}
			x.roots[v.class] = x.insert(x.roots[v.class], slot)
		}
	}
	x.pending = x.pending[:0]
}

// remove takes a slot out of its tree, if it is in one.
func (x *index) remove(slot int) {
	if v := &x.vertices[slot]; v.class != noSlot {
		x.roots[v.class] = x.without(x.roots[v.class], int32(slot))
		v.class = noSlot
	}
}

// walk yields in order the slots under a vertex that have the room. It reports whether it got to the end.
func (x *index) walk(at int32, asked extent, yield func(slot int) bool) bool {
	for at != noSlot && x.vertices[at].most.holds(asked) {
		v := &x.vertices[at]
		if !x.walk(v.left, asked, yield) || v.own.holds(asked) && !yield(int(at)) {
			return false
		}
		at = v.right
	}
	return true
}

func (x *index) precedes(a, b int32) bool {
	first, second := x.vertices[a].spare, x.vertices[b].spare
	return first < second || first == second && a < b
}

// heightOf scatters the slots, which keeps a tree balanced whatever their order. No two have the same.
func heightOf(slot int32) uint32 {
	h := uint32(slot)
	h = (h ^ h>>16) * 0x7feb352d
	h = (h ^ h>>15) * 0x846ca68b
	return h ^ h>>16
}

// summed brings a vertex's totals in line with its children's, and returns it.
func (x *index) summed(at int32) int32 {
	v := &x.vertices[at]
	v.most = v.own
	if v.left != noSlot {
		v.most = v.most.widened(x.vertices[v.left].most)
	}
	if v.right != noSlot {
		v.most = v.most.widened(x.vertices[v.right].most)
	}
	return at
}

func (x *index) insert(at, slot int32) (root int32) {
	if at == noSlot || heightOf(slot) > heightOf(at) {
		x.vertices[slot].left, x.vertices[slot].right = x.split(at, slot)
		return x.summed(slot)
	}
	if v := &x.vertices[at]; x.precedes(slot, at) {
		v.left = x.insert(v.left, slot)
	} else {
		v.right = x.insert(v.right, slot)
	}
	return x.summed(at)
}

func (x *index) without(at, slot int32) (root int32) {
	switch v := &x.vertices[at]; {
	case at == slot:
		return x.join(v.left, v.right)
	case x.precedes(slot, at):
		v.left = x.without(v.left, slot)
	default:
		v.right = x.without(v.right, slot)
	}
	return x.summed(at)
}

func (x *index) split(at, slot int32) (before, after int32) {
	if at == noSlot {
		return noSlot, noSlot
	}
	v := &x.vertices[at]
	if x.precedes(at, slot) {
		v.right, after = x.split(v.right, slot)
		return x.summed(at), after
	}
	before, v.left = x.split(v.left, slot)
	return before, x.summed(at)
}

func (x *index) join(before, after int32) (root int32) {
	switch {
	case before == noSlot:
		return after
	case after == noSlot:
		return before
	case heightOf(before) > heightOf(after):
		x.vertices[before].right = x.join(x.vertices[before].right, after)
		return x.summed(before)
	}
	x.vertices[after].left = x.join(before, x.vertices[after].left)
	return x.summed(after)
}
