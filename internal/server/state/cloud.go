package state

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// ManageNode says whether a node may give out ENIs, whatever its configuration says from then on.
type ManageNode struct {
	Time    int64
	NodeID  string
	Managed bool
}

func (c *ManageNode) apply(t *tx) error {
	old := nodes.getByID(t.txn, c.NodeID)
	if old == nil {
		return errNodeNotFound
	}
	if old.Node.Managed == c.Managed && old.Node.ManagedByOperator {
		return nil
	}
	record := old.edit()
	event := "Node marked as unmanaged: it takes no new ENIs"
	if c.Managed {
		event = "Node marked as managed: it may take ENIs"
	}
	record.Node.Managed = c.Managed
	record.Node.ManagedByOperator = true
	t.addEvent(record.Node, event, c.Time)
	t.putNode(record)
	return nil
}

// SetCloudCapacity records what the leader has learned of instances.
type SetCloudCapacity struct{ Nodes []NodeCapacity }

// NodeCapacity is the capacity of one node's instance.
type NodeCapacity struct {
	NodeID     string
	InstanceID string
	Capacity   structs.CloudCapacity
}

func (c *SetCloudCapacity) apply(t *tx) error {
	for _, learned := range c.Nodes {
		old := nodes.getByID(t.txn, learned.NodeID)
		if old == nil || old.Node.Cloud == nil || old.Node.Cloud.InstanceID != learned.InstanceID {
			continue
		}
		record := old.edit()
		record.Node.CloudCapacity = &learned.Capacity
		// Room has been made, so an earlier refusal of an ENI says nothing any more.
		if was := old.Node.CloudCapacity; was != nil && (learned.Capacity.ENIs > was.ENIs || learned.Capacity.Slots > was.Slots) {
			record.Node.Ceilings = withoutCeilings(old.Node, func(ceiling structs.AttachCeiling) bool { return ceiling.Plugin == "" })
		}
		t.putNode(record)
	}
	return nil
}

// PutSubnet keeps a pool in step with a cloud's subnet. Unlike an operator, the
// cloud cannot be refused: the pool may be empty, and may exclude what is claimed.
type PutSubnet struct{ Pool *structs.IPPool }

func (c *PutSubnet) apply(t *tx) error {
	old := IPPools.Get(t.txn, nameKey(c.Pool.Name))
	if old != nil && old.Subnet == "" {
		return errOperatorsPool(old)
	}
	IPPools.replace(t, old, t.fitSubnet(c.Pool))
	return nil
}

// HasSubnet reports whether a PutSubnet would change nothing.
func (s *Snapshot) HasSubnet(c *PutSubnet) bool {
	old := s.IPPool(c.Pool.Name)
	if old == nil {
		return false
	}
	pool := (&tx{txn: s.txn, marks: s.marks}).fitSubnet(c.Pool)
	pool.CreateIndex, pool.ModifyIndex = old.CreateIndex, old.ModifyIndex
	return reflect.DeepEqual(old, pool)
}

// fitSubnet returns a copy of the pool, emptied if it overlaps anything: an
// address has one holder in the whole cluster, whatever its VPC.
func (t *tx) fitSubnet(subnet *structs.IPPool) *structs.IPPool {
	pool := *subnet
	pool.Exclude = nil
	whole, _ := ipam.Usable(&pool)
	pool.Exclude = subnet.Exclude
	overlapped := ""
	if _, overlaps := whole.Shared(ipam.Span(t.marks.Network)); overlaps {
		overlapped = "cluster_network"
	} else if other, _ := t.poolOverlapping(whole, pool.Name); other != nil {
		overlapped = fmt.Sprintf("pool %q", other.Name)
	}
	if overlapped != "" {
		pool.Exclude = pool.Addresses
		pool.Problem = fmt.Sprintf("%s overlaps %s: change that, or leave the subnet out of subnets in the servers' cloud block",
			strings.Join(pool.Addresses, ", "), overlapped)
	}
	return &pool
}
