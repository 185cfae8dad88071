package state

import (
	"net/netip"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// foreignDelay is how long an address is skipped after a machine outside the cluster has answered for it.
// A fixed or sticky one is tried again soon, since its replica can take no other.
func foreignDelay(claim *structs.AddressClaim) time.Duration {
	if claim.Kept {
		return 15 * time.Second
	}
	return 5 * time.Minute
}

// noteUnreserved has the scheduler look at a node again if an allocation's plugins chose other addresses by themselves.
func (t *tx) noteUnreserved(old, alloc *structs.Allocation) {
	if len(old.Networks)+len(alloc.Networks) == 0 {
		return
	}
	node := nodes.Get(t.txn, idKey(alloc.NodeID)).Node
	oldShared, oldLocal := ipam.Unreserved(node, old)
	shared, local := ipam.Unreserved(node, alloc)
	if !slices.Equal(oldShared, shared) || !slices.Equal(oldLocal, local) {
		t.changes.Freed.Add(alloc.NodeID)
	}
}

// withheldIn counts the addresses of a set that servers or nodes have, or that nodes know to be taken, and that have no claim.
func (s *Snapshot) withheldIn(set ipam.Set, servers []netip.Addr) int64 {
	var found Set[netip.Addr]
	note := func(addresses []netip.Addr) {
		for _, address := range addresses {
			if set.Contains(address) && s.AddressClaim(address) == nil {
				found.Add(address)
			}
		}
	}
	note(servers)
	for node := range s.Nodes("") {
		note(ipam.WithheldBy(node))
	}
	return int64(len(found))
}
