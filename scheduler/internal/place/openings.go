package place

import (
	"iter"
	"math"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Openings are some nodes, ready to be held against many waiting asks. They are valid until the view changes.
type Openings struct {
	cluster *Cluster
	slots   []int
	// best has the most room, and the least priority, that any of them has.
	best room
}

// Openings returns those of the nodes that take new allocations.
func (c *Cluster) Openings(nodeIDs []string) Openings {
	o := Openings{cluster: c, best: room{lowest: math.MaxInt}}
	for _, id := range nodeIDs {
		slot, known := c.slots[id]
		if !known || !c.room[slot].open {
			continue
		}
		o.slots = append(o.slots, slot)
		o.best.freeCPU = max(o.best.freeCPU, c.room[slot].freeCPU)
		o.best.freeMemory = max(o.best.freeMemory, c.room[slot].freeMemory)
		o.best.lowest = min(o.best.lowest, c.room[slot].lowest)
	}
	return o
}

// Empty reports whether there are none.
func (o *Openings) Empty() bool { return len(o.slots) == 0 }

// For yields the IDs of the nodes that might take a replica. It errs towards yes.
func (o *Openings) For(ask *Ask) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !ask.needsLess() && o.best.lowest > ask.evictsUpTo && !ask.fitsIn(&o.best) {
			return
		}
		ask.homeFilter.prepare(o.cluster)
		for _, slot := range o.slots {
			if o.cluster.mayTake(ask, slot) && !yield(o.cluster.nodes[slot].node.ID) {
				return
			}
		}
	}
}

// fitsIn reports whether a node has the CPU and memory for a replica.
func (a *Ask) fitsIn(r *room) bool {
	return a.cpu <= max(r.freeCPU, 0) && a.memory <= max(r.freeMemory, 0)
}

// needsLess reports whether a replica may need less than its whole room on some node, without evicting.
func (a *Ask) needsLess() bool { return a.inherits || a.deferred }

func (c *Cluster) mayTake(ask *Ask, slot int) bool {
	room := &c.room[slot]
	if ask.needsLess() || c.mayEvictEnough(ask, slot) {
		return ask.homeFilter.admits(c, slot)
	}
	if !ask.fitsIn(room) || !ask.homeFilter.admits(c, slot) {
		return false
	}
	entry := c.nodes[slot]
	charge := ledger.Charge{Amounts: ask.request.Amounts}.WithAttachments(&structs.Allocation{ENI: ask.eniOn(entry.node)})
	if ask.shortage(entry, &entry.account, charge, ledger.Charge{}).reason != "" ||
		ask.grant(entry, &entry.account, ledger.Charge{}).reason != "" {
		return false
	}
	_, lacking := ask.choosePorts(entry, &entry.account, nil, 0, nil)
	return lacking.reason == ""
}
