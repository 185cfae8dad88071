package state

import (
	"cmp"
	"fmt"
	"iter"
	"net/netip"
	"reflect"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// freeBlocks has one row: the part of the cluster network that no node has.
// Every server keeps it up to date; a snapshot leaves it out and recounts.
var freeBlocks = declare(&Table[ipam.Set]{
	name: "free_blocks",
	indexes: table.Indexes[ipam.Set]{
		byID: func(*ipam.Set) []byte { return onlyRow },
	},
})

var onlyRow = []byte{0}

// ClusterNetwork returns the cluster's network, or nil.
func (s *Snapshot) ClusterNetwork() *structs.ClusterNetwork { return s.marks.Network }

// NodeRecords yields all nodes, by ID.
func (s *Snapshot) NodeRecords() iter.Seq[*NodeRecord] { return nodes.Scan(s.txn, byID, nil) }

// RoutesRemovedSince reports whether a list of routes as of index may have one too many.
func (s *Snapshot) RoutesRemovedSince(index uint64) bool {
	return max(s.marks.RouteRemoved, s.marks.Restored) > index
}

// Endpoint returns the address at which other nodes reach a node's blocks.
func Endpoint(node *structs.Node) netip.Addr {
	for _, device := range node.NodeResources.NodeNetworks {
		for _, member := range device.Addresses {
			if member.Alias == structs.DefaultHostNetwork {
				return member.Address
			}
		}
	}
	return netip.Addr{}
}

func recountBlocks(txn *table.Txn, network *structs.ClusterNetwork) {
	free := ipam.Span(network)
	for record := range nodes.Scan(txn, byID, nil) {
		free.Occupy(record.Node.CIDRs)
	}
	freeBlocks.Insert(txn, &free)
}

// SetClusterNetwork stores the cluster's network and gives the nodes their
// blocks. It may grow, but no block that a node has may become invalid.
type SetClusterNetwork struct {
	Time    int64
	Network *structs.ClusterNetwork
}

func (c *SetClusterNetwork) apply(t *tx) error {
	if err := ipam.CheckClusterNetwork(c.Network); err != nil {
		return errkind.New(errkind.Invalid, "%w", err)
	}
	if reflect.DeepEqual(c.Network, t.marks.Network) {
		return nil
	}
	if pool, address := t.poolOverlapping(ipam.Span(c.Network), ""); pool != nil {
		return errkind.New(errkind.Conflict, "it overlaps pool %q at %s: change one of them", pool.Name, address)
	}
	for record := range nodes.Scan(t.txn, byID, nil) {
		for _, block := range record.Node.CIDRs {
			if !ipam.IsBlock(c.Network, block) {
				return errkind.New(errkind.Conflict,
					"node %q has %s, which would not be one of its blocks: only widen the CIDRs, or purge the nodes first",
					record.Node.Name, block)
			}
		}
	}
	if t.has(feature.Encryption) {
		t.followBackend(c.Network.Backend, c.Time)
	}
	t.marks.Network, t.marks.Routes = c.Network, t.index
	recountBlocks(t.txn, c.Network)
	t.serveWaitingNodes(c.Time)
	return nil
}

func (t *tx) lacksBlocks(node *structs.Node) bool {
	return t.marks.Network != nil && len(node.CIDRs) < len(t.marks.Network.CIDRs)
}

// giveBlocks completes the blocks of a record that is about to be stored, and
// reports whether it changed.
func (t *tx) giveBlocks(record *NodeRecord, now int64) bool {
	node := record.Node
	if !t.lacksBlocks(node) {
		return false
	}
	stored := freeBlocks.Get(t.txn, onlyRow)
	blocks, found := ipam.Offer(t.marks.Network, *stored, slices.Concat(node.CIDRs, t.inUse(node, *stored)))
	switch {
	case found:
		free := stored.Clone()
		free.Occupy(blocks)
		freeBlocks.Insert(t.txn, &free)
		node.CIDRs = blocks
		record.RouteIndex = t.index
		t.marks.Routes = t.index
		t.addEvent(node, fmt.Sprint("Node was given ", blocks), now)
	case node.CIDRNotAvailable:
		return false
	default:
		t.addEvent(node, string(structs.ReasonCIDRNotAvailable)+": the cluster network has no block left", now)
	}
	node.CIDRNotAvailable = !found
	return true
}

// inUse returns the free blocks that a node's bridge has already, as when the
// node joined after the snapshot that the cluster is restored from.
func (t *tx) inUse(node *structs.Node, free ipam.Set) []netip.Prefix {
	bridge := node.Network(structs.NetworkModeBridge)
	if bridge == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(bridge.Subnets), func(subnet netip.Prefix) bool {
		return subnet != subnet.Masked() || !ipam.IsBlock(t.marks.Network, subnet) || !free.Contains(subnet.Addr())
	})
}

// serveWaitingNodes gives blocks to the nodes without: live ones first, then by age.
func (t *tx) serveWaitingNodes(now int64) {
	waiting := slices.Collect(where(nodes.Scan(t.txn, byID, nil), func(r *NodeRecord) bool { return t.lacksBlocks(r.Node) }))
	rank := func(r *NodeRecord) int {
		if r.Node.Status == structs.NodeStatusDown {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(waiting, func(a, b *NodeRecord) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Node.CreateIndex, b.Node.CreateIndex))
	})
	for _, old := range waiting {
		if record := old.edit(); t.giveBlocks(record, now) {
			t.putNode(record)
		}
	}
}

// returnBlocks frees the blocks of a node that has been deleted.
func (t *tx) returnBlocks(blocks []netip.Prefix) {
	if len(blocks) == 0 {
		return
	}
	free := freeBlocks.Get(t.txn, onlyRow).Clone()
	free.Vacate(blocks)
	freeBlocks.Insert(t.txn, &free)
	t.marks.Routes, t.marks.RouteRemoved = t.index, t.index
}
