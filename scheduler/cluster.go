package scheduler

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/place"
)

// Cluster is the scheduler's view of the nodes and of what is claimed on them.
// It is not safe for concurrent use, not even by Schedule alone.
type Cluster struct {
	view *place.Cluster
}

// NewCluster returns a view without nodes.
func NewCluster() *Cluster { return &Cluster{place.NewCluster()} }

// Compare reports how two views differ, for the simulation.
func (c *Cluster) Compare(other *Cluster) error { return c.view.Compare(other.view) }

// SetNode adds or replaces a node. holders are its allocations that are not
// released. The node must not be modified afterwards: pass a new one instead.
func (c *Cluster) SetNode(node *structs.Node, holders []*structs.Allocation) {
	c.view.SetNode(node, holders)
}

// Node returns a node, or nil.
func (c *Cluster) Node(id string) *structs.Node { return c.view.Node(id) }

// SetFeatureLevel sets the level that all servers support. No plan uses what is above it.
func (c *Cluster) SetFeatureLevel(level int) { c.view.SetFeatureLevel(level) }

// RemoveNode drops a node, if it is there.
func (c *Cluster) RemoveNode(id string) { c.view.RemoveNode(id) }

// SetPools replaces all address pools, and all claims on their addresses.
func (c *Cluster) SetPools(pools []*structs.IPPool, claims iter.Seq[*structs.AddressClaim]) {
	c.view.SetPools(pools, claims)
}

// SetAddress replaces the claim on one address; nil frees it.
func (c *Cluster) SetAddress(address netip.Addr, claim *structs.AddressClaim) {
	c.view.SetAddress(address, claim)
}

// SetServers replaces the servers' own addresses, which no allocation gets. The list must not be modified afterwards.
func (c *Cluster) SetServers(addresses []netip.Addr) { c.view.SetServers(addresses) }

// TakeOccupancyChange reports whether, since the last call, nodes, servers or allocations
// have begun or ceased to use addresses that were not reserved for them.
func (c *Cluster) TakeOccupancyChange() bool { return c.view.TakeOccupancyChange() }

// ClaimAddresses counts an allocation's addresses as taken, as Reserve does. It
// is for placements that SetPools or SetAddress could not know of yet.
func (c *Cluster) ClaimAddresses(alloc *structs.Allocation) { c.view.ClaimAddresses(alloc) }

// Reserve counts a plan's placements as made, so that later plans avoid them.
// What the plan stops stays claimed until SetNode says otherwise.
func (c *Cluster) Reserve(plan *Plan) {
	for _, alloc := range plan.Place {
		c.view.Reserve(alloc, ledger.ChargeAfter(alloc, plan.predecessors[alloc]))
		c.view.ClaimAddresses(alloc)
	}
}

// MayMeet reports whether a node might now take one of the waiting replicas.
// It is far cheaper than Schedule, and errs only towards yes.
func (c *Cluster) MayMeet(need *Need, nodeID string) bool {
	return slices.ContainsFunc(need.asks, func(ask *place.Ask) bool { return c.view.MayTake(ask, nodeID) })
}

// MayAddress is MayMeet for a change of pools or claims instead of a node.
func (c *Cluster) MayAddress(need *Need) bool {
	return slices.ContainsFunc(need.asks, c.view.MayAddress)
}

// Uses reports whether a change to a volume or its holders might help the waiting replicas.
func (n *Need) Uses(namespace, volumeID string) bool {
	return slices.ContainsFunc(n.asks, func(ask *place.Ask) bool { return ask.Uses(namespace, volumeID) })
}

// EvictsUpTo returns the highest priority that the waiting replicas may preempt; 0 for none.
func (n *Need) EvictsUpTo() int { return n.asks[0].EvictsUpTo() }
