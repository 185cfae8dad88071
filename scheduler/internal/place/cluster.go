// Package place decides where replicas go.
//
// Placing a group costs a search in each class of like nodes, then a heap
// operation for each replica. Constraints are evaluated once for each class,
// and remembered between jobs.
package place

import (
	"crypto/sha256"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Cluster is the view of the nodes, with running totals.
type Cluster struct {
	// room and nodes are parallel. What looks at many nodes reads only room.
	room  []room
	nodes []*entry
	slots map[string]int
	// layout changes when a node leaves its slot. It is never 0.
	layout int32
	works  []work // the space for what a session knows of each slot
	level  int    // the cluster's feature level

	policies *netpolicy.Set

	index            index
	journal          journal
	effort, examined int
	thorough         bool
	// forks counts the calls of Fork. slotsShared is set while the last of them has the same slots.
	forks       int
	slotsShared bool

	classes map[[sha256.Size]byte]int32
	// epoch changes when classes are renumbered, which voids what filters remember.
	epoch   int
	filters map[string]*filter
	pins    map[string]pins // by reference; made when a job first asks

	pools  map[string][]*pool // by network, then by name
	claims map[netip.Addr]*structs.AddressClaim
	// occupied counts the users of each address that have no claim on it; servers are among them.
	occupied        map[netip.Addr]int
	servers         []netip.Addr
	occupancyChange OccupancyChange
	taken           ipam.Set // claimed or occupied
	// sharedRanges has the addresses that any node's CNI file has ever offered on a shared link.
	sharedRanges ipam.Set
	// unreconciled counts, by network, the nodes that may hold any address on it.
	unreconciled map[string]int
	// controllers counts, by plugin, the healthy CSI controllers on ready nodes.
	controllers map[string]int
}

// room is what ranking needs to know of a node.
type room struct {
	freeCPU, freeMemory int64
	perCPU, perMemory   float64 // one unit's share of the node
	site                uint64
	class               int32
	open                bool
	bridgeOpen          bool  // its bridge can take another allocation
	lowest              int   // the least priority among its holders
	work                *work // set only during a Session
}

var (
	cpuRow     = ledger.Row{Kind: ledger.CPU}
	memoryRow  = ledger.Row{Kind: ledger.Memory}
	bridgeRow  = ledger.Row{Kind: ledger.Addresses, Of: structs.NetworkModeBridge}
	onlyBridge = []string{structs.NetworkModeBridge}
)

// NewCluster returns a view without nodes.
func NewCluster() *Cluster {
	return &Cluster{
		layout: 1, slots: map[string]int{}, classes: map[[sha256.Size]byte]int32{}, filters: map[string]*filter{},
		claims: map[netip.Addr]*structs.AddressClaim{}, unreconciled: map[string]int{}, controllers: map[string]int{},
		occupied: map[netip.Addr]int{},
	}
}

// SetNode adds or replaces a node with its unreleased allocations. The node must not be modified afterwards.
func (c *Cluster) SetNode(node *structs.Node, holders []*structs.Allocation) {
	if slot, known := c.slots[node.ID]; known && c.nodes[slot].node == node {
		c.Install(Description{entryOf(c.nodes[slot].profile, holders)})
		return
	}
	c.Install(Describe(node, holders))
}

// Install is SetNode for a node that is described already.
func (c *Cluster) Install(described Description) {
	now := described.entry
	now.forks = c.forks
	slot, known := c.slots[now.node.ID]
	if !known {
		slot = len(c.nodes)
		c.ownSlots()
		c.slots[now.node.ID] = slot
		c.room = append(c.room, room{})
		c.nodes = append(c.nodes, &entry{})
		c.index.vertices = append(c.index.vertices, vertex{class: noSlot})
	}
	before := c.nodes[slot]
	c.nodes[slot] = now
	if node := now.node; before.node != node {
		c.retally(before.node, node)
		c.repin(before.node, node)
		c.room[slot] = room{
			perCPU: 1 / float64(max(1, ledger.Limit(node, cpuRow))), perMemory: 1 / float64(max(1, ledger.Limit(node, memoryRow))),
			site: now.site, class: c.classify(now), open: node.Schedulable(),
		}
		c.dropDeadClasses()
	}
	c.reoccupy(before.occupancy.shared, now.occupancy.shared)
	c.remeasure(slot)
}

// remeasure follows every change of a node or its account outside a session.
func (c *Cluster) remeasure(slot int) {
	entry := c.nodes[slot]
	c.room[slot].measure(entry, &entry.account)
	c.room[slot].lowest = entry.lowestPriority()
	c.index.markChanged(slot)
	c.journal.note(entry.node.ID)
}

// retally replaces a node in the totals for the whole cluster. Either may be nil.
func (c *Cluster) retally(before, now *structs.Node) {
	// The new one goes first, so that a total to which both add does not pass through 0.
	c.tally(now, +1)
	c.tally(before, -1)
	c.noteHolderChange(before, now)
	if now == nil {
		return
	}
	for i := range now.NodeResources.Networks {
		if network := &now.NodeResources.Networks[i]; network.SharedLink {
			c.addSharedRanges(network.RangeSets)
		}
	}
}

func (c *Cluster) addSharedRanges(sets []structs.RangeSet) {
	for _, set := range sets {
		for _, within := range set.Ranges {
			if addresses := netipx.IPRangeFrom(within.First, within.Last); addresses.IsValid() {
				c.sharedRanges.Add(addresses)
			}
		}
	}
}

// tally counts a node into, or out of, the totals for the whole cluster.
func (c *Cluster) tally(node *structs.Node, delta int) {
	if node == nil {
		return
	}
	if node.Unheard || node.Status == structs.NodeStatusInitializing {
		for _, network := range node.NodeResources.Networks {
			c.addTo(c.unreconciled, network.Mode, delta)
		}
	}
	for _, plugin := range node.CSIPlugins {
		if plugin.Controller != nil && plugin.Controller.Problem == "" && node.Status == structs.NodeStatusReady {
			c.addTo(c.controllers, plugin.ID, delta)
		}
	}
}

// addTo changes a total of which placement only asks whether it is 0.
func (c *Cluster) addTo(totals map[string]int, key string, delta int) {
	before := totals[key]
	totals[key] += delta
	if before == 0 || totals[key] == 0 {
		c.journal.shared++
	}
}

// spare adds up the shares of the node's CPU and memory that are free.
func (r *room) spare() float64 { return r.shareOf(r.freeCPU, r.freeMemory) }

// shareOf rounds each product, which keeps the compiler from fusing them in one caller and not in another.
func (r *room) shareOf(cpu, memory int64) float64 {
	return float64(float64(cpu)*r.perCPU) + float64(float64(memory)*r.perMemory)
}

func (r *room) measure(entry *entry, account *ledger.Account) {
	node := entry.node
	r.bridgeOpen = ledger.Limit(node, bridgeRow) > account.Used(bridgeRow) &&
		entry.limits.networkShortage(onlyBridge, account, nil).reason == ""
	r.freeCPU = ledger.Limit(node, cpuRow) - account.Used(cpuRow)
	r.freeMemory = ledger.Limit(node, memoryRow) - account.Used(memoryRow)
}

// RemoveNode drops a node, if it is there.
func (c *Cluster) RemoveNode(id string) {
	slot, known := c.slots[id]
	if !known {
		return
	}
	c.retally(c.nodes[slot].node, nil)
	c.repin(c.nodes[slot].node, nil)
	c.reoccupy(c.nodes[slot].occupancy.shared, nil)
	c.journal.note(id)
	c.ownSlots()
	c.layout++
	last := len(c.nodes) - 1
	c.index.remove(slot)
	c.index.remove(last)
	c.index.markChanged(slot)
	c.index.vertices = c.index.vertices[:last]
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
		entry := c.ownEntry(slot)
		entry.addStake(alloc)
		entry.notePlugins(alloc)
		entry.account.Add(charge)
		c.remeasure(slot)
	}
	if len(alloc.Volumes) > 0 {
		c.journal.shared++
	}
}

// Effort grows by about one for each node or allocation that a session examines. It stands in for a clock.
func (c *Cluster) Effort() int { return c.effort }

// Examined counts the times that a node was checked for obstacles.
func (c *Cluster) Examined() int { return c.examined }
