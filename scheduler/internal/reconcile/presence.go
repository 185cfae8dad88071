package reconcile

import "iter"

// Presence counts a group's live allocations on one node.
type Presence struct {
	NodeID string
	Live   int32
	// Leaving are to be dropped, to leave their node, or to give way to canaries. An allocation
	// that awaits a rolling update is not among them: its successor may well stay where it is.
	Leaving  int32
	Canaries int32
	// Hint is the reader's to keep. It spares each pass a search for the node.
	Hint struct{ Layout, Slot int32 }
}

// presences has a group's in one array, since ranking the nodes reads them all.
type presences struct {
	all    []Presence
	byNode map[string]int32
	unused []int32
}

// present is one allocation's part in a Presence.
type present struct {
	on              int32
	leaving, canary bool
}

func (p *presences) add(live liveAlloc) present {
	part := present{on: p.placeOf(live.alloc.NodeID), leaving: live.leaving, canary: isCanary(live.alloc)}
	p.count(part, +1)
	return part
}

func (p *presences) remove(part present) {
	p.count(part, -1)
	if on := &p.all[part.on]; on.Live == 0 {
		delete(p.byNode, on.NodeID)
		p.unused = append(p.unused, part.on)
	}
}

func (p *presences) count(part present, delta int32) {
	on := &p.all[part.on]
	on.Live += delta
	if part.leaving {
		on.Leaving += delta
	}
	if part.canary {
		on.Canaries += delta
	}
}

func (p *presences) placeOf(nodeID string) int32 {
	if at, known := p.byNode[nodeID]; known {
		return at
	}
	if p.byNode == nil {
		p.byNode = map[string]int32{}
	}
	at := int32(len(p.all))
	if last := len(p.unused) - 1; last >= 0 {
		at = p.unused[last]
		p.unused = p.unused[:last]
	} else {
		p.all = append(p.all, Presence{})
	}
	p.all[at] = Presence{NodeID: nodeID}
	p.byNode[nodeID] = at
	return at
}

// Presence yields, by node and in any order, the allocations that run on, outdated ones included.
func (c *Changes) Presence() iter.Seq[*Presence] {
	return func(yield func(*Presence) bool) {
		all := c.r.presence.all
		for i := range all {
			if all[i].Live > 0 && !yield(&all[i]) {
				return
			}
		}
	}
}
