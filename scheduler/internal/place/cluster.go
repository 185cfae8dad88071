// Package place decides where replicas go.
//
// Placing a group costs one pass over a dense array of nodes, then a heap
// operation for each replica. Constraints are evaluated once for each class of
// like nodes, and remembered between jobs.
package place

import (
	"crypto/sha256"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/match"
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
	// doubted counts, by network, the nodes that may hold any address on it.
	doubted map[string]int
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
		claims: map[netip.Addr]*structs.AddressClaim{}, doubted: map[string]int{}, controllers: map[string]int{},
		occupied: map[netip.Addr]int{},
	}
}

// SetNode adds or replaces a node with its unreleased allocations.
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
			c.doubted[network.Mode] += delta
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

// Reserve books an allocation's charge on its node.
func (c *Cluster) Reserve(alloc *structs.Allocation, charge ledger.Charge) {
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

// classify gives the same number to nodes that no class-wide check can tell apart.
func (c *Cluster) classify(entry *entry) int32 {
	node := entry.node
	var key signature
	key.add(node.Datacenter, node.NodePool, node.NodeClass, node.Zone, strconv.FormatBool(node.CIDRNotAvailable), strconv.Itoa(node.FeatureLevel))
	for _, facts := range []map[string]string{node.Attributes, node.Meta} {
		for _, name := range slices.Sorted(maps.Keys(facts)) {
			if !match.UniqueKey(name) {
				key.add(name, facts[name])
			}
		}
		key.end()
	}
	for _, name := range slices.Sorted(maps.Keys(node.Drivers)) {
		key.add(name, strconv.FormatBool(driverReady(node, name)))
	}
	key.end()
	for _, network := range node.NodeResources.Networks {
		key.add(network.Mode, strconv.FormatBool(networkProblem(node, network.Mode) == ""), network.StacksOn)
	}
	key.end()
	for _, name := range slices.Sorted(maps.Keys(entry.hosts)) {
		key.add(name, strconv.FormatBool(entry.hosts[name].carrier))
	}
	key.end()
	key.add(strconv.FormatBool(whyUnmanaged(node) == ""))
	for _, name := range slices.Sorted(maps.Keys(node.HostVolumes)) {
		key.add(name, strconv.FormatBool(node.HostVolumes[name].ReadOnly))
	}

	sum := sha256.Sum256(key)
	class, known := c.classes[sum]
	if !known {
		class = int32(len(c.classes))
		c.classes[sum] = class
	}
	return class
}

// dropDeadClasses renumbers the classes once most of them have no node.
func (c *Cluster) dropDeadClasses() {
	if len(c.classes) <= 2*len(c.nodes)+64 {
		return
	}
	clear(c.classes)
	c.epoch++
	for slot := range c.nodes {
		c.room[slot].class = c.classify(&c.nodes[slot])
	}
}

// signature is an unambiguous encoding of lists of strings.
type signature []byte

func (s *signature) add(words ...string) {
	for _, word := range words {
		*s = append(append(strconv.AppendInt(*s, int64(len(word)), 10), ':'), word...)
	}
}

func (s *signature) end() { *s = append(*s, ';') }
