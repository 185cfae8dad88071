package scheduler

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/scheduler/internal/place"
)

// Cluster is the scheduler's view of the nodes and of what is held on them.
// It is not safe for concurrent use, not even by Schedule alone.
type Cluster struct{ *place.Cluster }

// NewCluster returns a view without nodes.
func NewCluster() *Cluster { return &Cluster{place.NewCluster()} }

// Reserve counts a plan's placements as made, so that later plans avoid them.
// What the plan stops stays held until SetNode says otherwise.
func (c *Cluster) Reserve(plan *Plan) {
	for _, alloc := range plan.Place {
		c.Book(alloc, ledger.ChargeAfter(alloc, plan.predecessors[alloc]))
		c.ClaimAddresses(alloc)
	}
}

// MayMeet reports whether a node might now take one of the waiting replicas.
// It is far cheaper than Schedule, and errs only towards yes.
func (c *Cluster) MayMeet(need *Need, nodeID string) bool {
	return slices.ContainsFunc(need.asks, func(ask *place.Ask) bool { return c.MayTake(ask, nodeID) })
}

// MayAddress is MayMeet for a change of pools or claims instead of a node.
func (c *Cluster) MayAddress(need *Need) bool {
	return slices.ContainsFunc(need.asks, c.Cluster.MayAddress)
}

// Uses reports whether a change to a volume or its holders might help the waiting replicas.
func (n *Need) Uses(namespace, volumeID string) bool {
	return slices.ContainsFunc(n.asks, func(ask *place.Ask) bool { return ask.Uses(namespace, volumeID) })
}

// EvictsUpTo returns the highest priority that the waiting replicas may preempt; 0 for none.
func (n *Need) EvictsUpTo() int { return n.asks[0].EvictsUpTo() }
