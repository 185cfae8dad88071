package scheduler

import (
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/place"
)

// Cluster is the scheduler's view of the nodes and of what is held on them.
// It is not safe for concurrent use, not even by Schedule alone.
type Cluster struct{ *place.Cluster }

// NewCluster returns a view without nodes.
func NewCluster() *Cluster { return &Cluster{place.NewCluster()} }

// Description is a node with its unreleased allocations, ready for Install.
type Description = place.Description

// Describe is the part of SetNode that needs no view. It keeps no hold of the slice.
func Describe(node *structs.Node, holders []*structs.Allocation) Description {
	return place.Describe(node, holders)
}

// Reserve counts a plan's placements as made, so that later plans avoid them.
// What the plan stops stays held until SetNode says otherwise.
func (c *Cluster) Reserve(plan *Plan) {
	for _, alloc := range plan.Place {
		c.Book(alloc, ledger.ChargeAfter(alloc, plan.predecessors[alloc]))
		c.ClaimAddresses(alloc)
	}
}

// Fork returns a copy of the view for dry runs on another goroutine.
func (c *Cluster) Fork() *Cluster { return &Cluster{c.Cluster.Fork()} }

// Openings are nodes on which there may be more room than before.
type Openings = place.Openings

// The changes in the addresses that are in use without a reservation.
const (
	OccupancySame   = place.OccupancySame
	OccupancyShrank = place.OccupancyShrank
)

// Among yields the IDs of the nodes that might now take one of the waiting replicas, once for each group.
// It is far cheaper than Schedule, and errs only towards yes.
func (n *Need) Among(openings *Openings) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, ask := range n.asks {
			for id := range openings.For(ask) {
				if !yield(id) {
					return
				}
			}
		}
	}
}

// MayMeet reports whether Among would yield any of the nodes.
func (c *Cluster) MayMeet(need *Need, nodeIDs ...string) bool {
	openings := c.Openings(nodeIDs)
	for range need.Among(&openings) {
		return true
	}
	return false
}

// ReasonsHold reports whether the replicas would still wait, for the same reasons, if the job is unchanged.
// It looks only at the nodes that have changed, and errs towards no.
func (n *Need) ReasonsHold() bool {
	return n.explanations != nil && !slices.ContainsFunc(n.explanations, func(e *place.Explanation) bool { return !e.Holds() })
}

// DoubtReasons follows a change that the view does not have, after which ReasonsHold cannot tell.
func (n *Need) DoubtReasons() { n.explanations = nil }

// Inherits reports whether a waiting replica has a predecessor.
func (n *Need) Inherits() bool { return slices.ContainsFunc(n.asks, (*place.Ask).Inherits) }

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
