package place

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// Screen tells which nodes would refuse a system job's replica, far more cheaply than trying one on each.
type Screen struct {
	group    *Group
	refusals *refusals
	refused  []int
}

// MayScreen is false if one replica's placement changes what the next asks for.
func (t *Target) MayScreen() bool {
	return len(t.Ask.volumes) == 0 && !slices.ContainsFunc(t.Ask.addressRequests, func(r structs.AddressRequest) bool { return r.Keeps() })
}

// Screen is for replicas without a predecessor. It holds until the session begins another group.
func (s *Session) Screen(target *Target, replica *reconcile.Replica) *Screen {
	g := s.group(target, nil, 0)
	g.demand = g.demandOf(replica)
	return &Screen{group: g, refusals: g.newRefusals()}
}

// Refuses reports whether a node has an obstacle that no eviction would remove. It errs towards no.
func (s *Screen) Refuses(nodeID string) bool {
	g, c := s.group, s.group.cluster
	slot, known := c.slots[nodeID]
	if !known || c.thorough || !c.room[slot].open || c.room[slot].lowest <= g.Ask.evictsUpTo || !g.Ask.filter.admits(c, slot) {
		return false
	}
	if g.Ask.fitsIn(&c.room[slot]) && g.obstacleAmong(s.refusals, slot).reason == "" {
		return false
	}
	s.refused = append(s.refused, slot)
	return true
}

// Refused returns the number of nodes that have refused. The screen may be nil.
func (s *Screen) Refused() int {
	if s == nil {
		return 0
	}
	return len(s.refused)
}

// AddRefused counts the nodes that a screen has refused as if a replica had been tried on each.
func (g *Group) AddRefused(screen *Screen) {
	g.refused = append(g.refused, screen.refused...)
	if g.unmet == nil {
		g.unmet = &screen.group.demand
	}
}

// LacksRoom reports whether no node has the CPU and memory for a replica without a predecessor, even by eviction.
// It errs towards no, and looks again only after a placement.
func (g *Group) LacksRoom() bool {
	if c := g.cluster; !g.lookedForRoom && !c.thorough {
		g.lookedForRoom, g.lacksRoom = true, true
		g.Ask.homeFilter.prepare(c)
		c.effort += len(c.room) / roomsPerEffort
		for slot := range c.room {
			room := &c.room[slot]
			if room.open && (g.Ask.fitsIn(room) || room.lowest <= g.Ask.evictsUpTo) && g.Ask.homeFilter.admits(c, slot) {
				g.lacksRoom = false
				break
			}
		}
	}
	return g.lacksRoom
}
