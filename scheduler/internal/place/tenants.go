package place

import (
	"cmp"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// tenant is an allocation whose room a preemptor might get.
type tenant struct {
	*structs.Allocation
	charge ledger.Charge
	rank   int // its priority, or 0 if it is being evicted already
	health reconcile.Health
}

// tenants are a node's allocations as one session's preemptors see them.
type tenants struct {
	evictsUpTo int
	leaving    []*tenant // they are going anyway
	evictable  []*tenant // in the order in which they are spared
}

// sort puts the most important first, then the healthiest, and then the oldest.
func (t *tenants) sort() {
	slices.SortFunc(t.evictable, func(a, b *tenant) int {
		if order := cmp.Or(b.rank-a.rank, cmp.Compare(b.health, a.health), cmp.Compare(a.CreateIndex, b.CreateIndex)); order != 0 {
			return order
		}
		return cmp.Compare(a.ID, b.ID)
	})
}

func (g *Group) tenantsOf(slot int) *tenants {
	s := g.session
	if known := s.tenants[slot]; known != nil && known.evictsUpTo == g.Ask.evictsUpTo {
		return known
	}
	found, holders := &tenants{evictsUpTo: g.Ask.evictsUpTo}, s.Holders(g.cluster.nodes[slot].node.ID)
	g.cluster.effort += len(holders)
	for _, alloc := range holders {
		own := alloc.JobID == g.job.ID && alloc.Namespace == g.job.Namespace
		isSuccessor := func(other *structs.Allocation) bool { return other.ID == alloc.Successor }
		add := func(list *[]*tenant, rank int) {
			*list = append(*list, &tenant{alloc, ledger.ChargeOf(alloc), rank, s.Services.HealthOf(alloc)})
		}
		switch {
		case alloc.Blocked() || alloc.Successor != "" && slices.ContainsFunc(holders, isSuccessor):
		case !alloc.Live() && (!s.isEvicted(alloc) || own):
			add(&found.leaving, 0)
		case own || !alloc.MayBeEvicted():
		case s.isEvicted(alloc):
			add(&found.evictable, 0)
		case alloc.Job.Priority > g.Ask.evictsUpTo:
		case len(alloc.Group().CSIPlugins()) > 0: // without it, no volume of the plugin could be given back
		default:
			add(&found.evictable, alloc.Job.Priority)
		}
	}
	found.sort()
	if s.tenants == nil {
		s.tenants = map[int]*tenants{}
	}
	s.tenants[slot] = found
	return found
}

func (s *Session) isEvicted(alloc *structs.Allocation) bool {
	return alloc.PreemptedBy != "" || s.evicted[alloc.ID]
}
