package reconcile

import (
	"maps"
	"slices"

	"github.com/tidwall/btree"
)

// Excerpt returns a copy for one dry run on another goroutine, or nil if more than most items ask for work. It has the totals
// and the slots of those items. It must follow a CatchUp of every group that succeeded, and serves only that pass's Context.
func (s *Summary) Excerpt(most int) *Summary {
	for _, g := range s.groups {
		most -= g.totalOf(0, firstCounter-1)
	}
	if most < 0 {
		return nil
	}
	excerpt := &Summary{byNode: s.byNode, isExcerpt: true, groups: make(map[string]*groupSummary, len(s.groups)), allocs: s.allocs}
	for name, g := range s.groups {
		excerpt.groups[name] = g.excerpt()
	}
	return excerpt
}

func (g *groupSummary) excerpt() *groupSummary {
	part := &groupSummary{
		slots: make([]*slot, len(g.slots)), canaries: make([]*slot, len(g.canaries)),
		versions: slices.Clone(g.versions), newest: g.newest, same: maps.Clone(g.same),
		premises: g.premises, epoch: g.epoch, decidedAt: g.decidedAt, totals: g.totals, indexes: g.indexes,
		lists:    btree.NewBTreeGOptions(listed.before, btree.Options{NoLocks: true}),
		presence: presences{all: slices.Clone(g.presence.all)},
	}
	if g.byNode != nil {
		part.byNode = map[string]*slot{}
	}
	if g.roster != nil {
		part.roster = &roster{entries: slices.Clone(g.roster.entries)}
	}
	slots := map[*slot]*slot{}
	for item := range g.list(0, firstCounter-1) {
		s := item.slot
		if slots[s] == nil {
			slots[s] = &slot{allocs: slices.Clone(s.allocs), nodeID: s.nodeID, position: s.position, canary: s.canary, occupant: s.occupant}
		}
		item.slot = slots[s]
		part.lists.Load(item)
	}
	return part
}
