// Package place decides where replicas go.
//
// Placing a group costs one pass over a dense array of nodes, then a heap
// operation for each replica. Constraints are evaluated once for each class of
// like nodes, and remembered between jobs.
package place

import (
	"crypto/sha256"
	"math"
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Cluster is the view of the nodes, with running totals.
type Cluster struct {
	// room and nodes are parallel. The pass over all nodes reads only room.
	room  []room
	nodes []entry
	slots map[string]int
	level int // the cluster's feature level

	classes map[[sha256.Size]byte]int32
	// epoch changes when classes are renumbered, which voids what filters remember.
	epoch   int
	filters map[string]*filter

	pools  map[string][]*pool // by network, then by name
	claims map[netip.Addr]*structs.AddressClaim
	// occupied counts the users of each address that have no claim on it; servers are among them.
	occupied         map[netip.Addr]int
	servers          []netip.Addr
	occupancyChanged bool
	taken            ipam.Set // claimed or occupied
	// unreconciled counts, by network, the nodes that may hold any address on it.
	unreconciled map[string]int
	// controllers counts, by plugin, the healthy CSI controllers on ready nodes.
	controllers map[string]int
}

// room is what ranking needs to know of a node.
type room struct {
	freeCPU, freeMemory int64
	perCPU, perMemory   float64 // one unit's share of the node
	class               int32
	open                bool
	work                *work // set only during a Session
}

type entry struct {
	node      *structs.Node
	account   ledger.Account
	hosts     map[string]*hostNetwork
	traits    []trait
	limits    hostLimits
	lowest    int // the least priority among its holders
	occupancy occupancy
	// usedPlugins are the CSI plugins whose volumes its holders have.
	usedPlugins []string
}

var cpuRow, memoryRow = ledger.Row{Kind: ledger.CPU}, ledger.Row{Kind: ledger.Memory}

// NewCluster returns a view without nodes.
func NewCluster() *Cluster {
	return &Cluster{
		slots: map[string]int{}, classes: map[[sha256.Size]byte]int32{}, filters: map[string]*filter{},
		claims: map[netip.Addr]*structs.AddressClaim{}, unreconciled: map[string]int{}, controllers: map[string]int{},
		occupied: map[netip.Addr]int{},
	}
}

// SetNode adds or replaces a node with its unreleased allocations. The node must not be modified afterwards.
func (c *Cluster) SetNode(node *structs.Node, holders []*structs.Allocation) {
	slot, known := c.slots[node.ID]
	if !known {
		slot = len(c.nodes)
		c.slots[node.ID] = len(c.nodes)
		c.room, c.nodes = append(c.room, room{}), append(c.nodes, entry{})
	}
	if entry := &c.nodes[slot]; entry.node != node {
		c.tally(entry.node, -1)
		c.tally(node, +1)
		entry.node, entry.hosts = node, hostNetworksOf(node)
		entry.traits = traitsOf(node, entry.hosts)
		entry.limits = hostLimitsOf(node)
		c.room[slot] = room{
			perCPU: 1 / float64(max(1, ledger.Limit(node, cpuRow))), perMemory: 1 / float64(max(1, ledger.Limit(node, memoryRow))),
			class: c.classify(entry), open: node.Schedulable(),
		}
		c.dropDeadClasses()
	}
	entry := &c.nodes[slot]
	entry.account, entry.lowest = ledger.Count(holders), math.MaxInt
	c.setOccupancy(entry, occupancyOf(node, holders))
	entry.usedPlugins = nil
	for _, alloc := range holders {
		entry.lowest = min(entry.lowest, alloc.Job.Priority)
		entry.notePlugins(alloc)
	}
	c.room[slot].measure(node, &entry.account)
}

// tally counts a node into, or out of, the totals for the whole cluster.
func (c *Cluster) tally(node *structs.Node, delta int) {
	if node == nil {
		return
	}
	if node.Unheard || node.Status == structs.NodeStatusInitializing {
		for _, network := range node.NodeResources.Networks {
			c.unreconciled[network.Mode] += delta
		}
	}
	for _, plugin := range node.CSIPlugins {
		if plugin.Controller != nil && plugin.Controller.Problem == "" && node.Status == structs.NodeStatusReady {
			c.controllers[plugin.ID] += delta
		}
	}
}

func (r *room) measure(node *structs.Node, account *ledger.Account) {
	r.freeCPU = ledger.Limit(node, cpuRow) - account.Used(cpuRow)
	r.freeMemory = ledger.Limit(node, memoryRow) - account.Used(memoryRow)
}

// RemoveNode drops a node, if it is there.
func (c *Cluster) RemoveNode(id string) {
	slot, known := c.slots[id]
	if !known {
		return
	}
	c.tally(c.nodes[slot].node, -1)
	c.setOccupancy(&c.nodes[slot], occupancy{})
	last := len(c.nodes) - 1
	c.room[slot], c.nodes[slot] = c.room[last], c.nodes[last]
	c.slots[c.nodes[slot].node.ID] = slot
	c.room, c.nodes = c.room[:last], slices.Delete(c.nodes, last, last+1)
	delete(c.slots, id)
}

// Node returns a node, or nil.
func (c *Cluster) Node(id string) *structs.Node {
	if slot, known := c.slots[id]; known {
		return c.nodes[slot].node
	}
	return nil
}

// Book counts an allocation's charge on its node.
func (c *Cluster) Book(alloc *structs.Allocation, charge ledger.Charge) {
	if slot, known := c.slots[alloc.NodeID]; known {
		entry := &c.nodes[slot]
		entry.lowest = min(entry.lowest, alloc.Job.Priority)
		entry.notePlugins(alloc)
		entry.account.Add(charge)
		c.room[slot].measure(entry.node, &entry.account)
	}
}

// MayTake reports whether a node might take a replica. It errs towards yes.
func (c *Cluster) MayTake(ask *Ask, nodeID string) bool {
	slot, known := c.slots[nodeID]
	if !known || !c.room[slot].open || ask.homeFilter.failure(c, slot) != nil {
		return false
	}
	entry := &c.nodes[slot]
	if ask.inherits || ask.deferred || entry.lowest <= ask.evictsUpTo { // it needs less than a whole replica's room here
		return true
	}
	charge := ledger.Charge{Amounts: ask.request.Amounts}.WithAttachments(&structs.Allocation{ENI: ask.eniOn(entry.node)})
	if ask.shortage(entry, &entry.account, charge, ledger.Charge{}).reason != "" {
		return false
	}
	_, lacking := ask.choosePorts(entry, &entry.account, nil, 0, nil)
	return lacking.reason == ""
}
