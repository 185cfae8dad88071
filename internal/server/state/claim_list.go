package state

import (
	"fmt"
	"iter"
	"net/netip"

	"github.com/tidwall/btree"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore SeenNodes ClaimList ListedClaim

// SeenNodes is the nodes and their accounts as a reader last saw them. The zero value has none.
type SeenNodes struct {
	nodes    table.Seen[NodeRecord]
	accounts table.Seen[accountRow]
}

// Changed returns the IDs of the nodes that differ in a snapshot, or of which an allocation does. That is then the one seen.
func (seen *SeenNodes) Changed(s *Snapshot) (ids Set[string]) {
	nodes.Changed(&seen.nodes, s.txn, func(record *NodeRecord) { ids.Add(record.Node.ID) })
	accounts.Changed(&seen.accounts, s.txn, func(row *accountRow) { ids.Add(row.nodeID) })
	return ids
}

// ListedClaim is a claim with its place in the list: by job, group and address.
type ListedClaim struct {
	*Claim
	At Position
}

// ClaimList keeps what Snapshot.Claims yields in order, and describes again only those that may have changed.
// The zero value is ready for use, by one goroutine at a time.
type ClaimList struct {
	nodes  SeenNodes
	claims table.Seen[structs.AddressClaim]
	jobs   table.Seen[JobRecord]
	pools  table.Seen[structs.IPPool]

	sorted    *btree.BTreeG[ListedClaim]
	byAddress map[netip.Addr]ListedClaim
	byNode    map[string]Set[netip.Addr]
	unmet     map[JobKey][]ListedClaim
}

// At returns the list of a snapshot, which any goroutine may read.
func (l *ClaimList) At(s *Snapshot) Pager[ListedClaim] {
	if l.sorted == nil {
		l.sorted = btree.NewBTreeGOptions(func(a, b ListedClaim) bool { return a.At.Compare(b.At) < 0 }, btree.Options{NoLocks: true})
		l.byAddress, l.byNode, l.unmet = map[netip.Addr]ListedClaim{}, map[string]Set[netip.Addr]{}, map[JobKey][]ListedClaim{}
	}
	var addresses Set[netip.Addr]
	claims.Changed(&l.claims, s.txn, func(claim *structs.AddressClaim) { addresses.Add(claim.Address) })
	for id := range l.nodes.Changed(s) {
		addresses.merge(l.byNode[id])
	}
	var changed []*Claim
	for address := range addresses {
		if claim := l.vacate(s, address); claim != nil {
			changed = append(changed, claim)
		}
	}
	jobKeys := l.changedJobs(s)
	for key := range jobKeys {
		for _, old := range l.unmet[key] {
			l.sorted.Delete(old)
		}
		delete(l.unmet, key)
	}
	// Only now, since a claim may take the place that another had.
	for _, claim := range changed {
		l.addStored(claim)
	}
	for key := range jobKeys {
		l.addUnmet(s, key)
	}
	return pagerOf(l.sorted.Copy())
}

func (l *ClaimList) changedJobs(s *Snapshot) (keys Set[JobKey]) {
	jobs.Changed(&l.jobs, s.txn, func(record *JobRecord) { keys.Add(record.Key()) })
	all := !s.Has(feature.CollectionWakesJob)
	IPPools.Changed(&l.pools, s.txn, func(*structs.IPPool) { all = true }) // a claim that waits may name one
	if all {
		for key := range l.unmet {
			keys.Add(key)
		}
	}
	return keys
}

// vacate takes out the claim on an address unless it is the same, and returns the one to add, if any.
func (l *ClaimList) vacate(s *Snapshot, address netip.Addr) (now *Claim) {
	if stored := s.AddressClaim(address); stored != nil && stored.Wanted() {
		now = s.describe(stored)
	}
	old, listed := l.byAddress[address]
	if !listed {
		return now
	}
	if now != nil && *now == *old.Claim {
		return nil
	}
	l.sorted.Delete(old)
	delete(l.byAddress, address)
	delete(l.byNode[old.NodeID], address)
	if len(l.byNode[old.NodeID]) == 0 {
		delete(l.byNode, old.NodeID)
	}
	return now
}

func (l *ClaimList) addStored(claim *Claim) {
	listed := ListedClaim{claim, positionOf(claim, 0)}
	l.sorted.Set(listed)
	l.byAddress[claim.Address] = listed
	onNode := l.byNode[claim.NodeID]
	onNode.Add(claim.Address)
	l.byNode[claim.NodeID] = onNode
}

func (l *ClaimList) addUnmet(s *Snapshot, key JobKey) {
	record := s.Job(key)
	if record == nil {
		return
	}
	waiting := map[string]int{} // by group
	s.unmetClaims(record, func(claim *Claim) bool {
		if !claim.Address.IsValid() {
			waiting[claim.TaskGroup]++
		}
		listed := ListedClaim{claim, positionOf(claim, waiting[claim.TaskGroup])}
		l.sorted.Set(listed)
		l.unmet[key] = append(l.unmet[key], listed)
		return true
	})
}

// positionOf uses nth for a claim without an address.
func positionOf(claim *Claim, nth int) Position {
	at := Position{Namespace: claim.Namespace, ID: claim.JobID + "," + claim.TaskGroup + ","}
	if claim.Address.IsValid() {
		at.ID += fmt.Sprintf("%x,%s", claim.Address.As16(), claim.AllocID)
	} else {
		at.ID += fmt.Sprintf("waiting,%09d", nth)
	}
	return at
}

func pagerOf(sorted *btree.BTreeG[ListedClaim]) Pager[ListedClaim] {
	return func(c Cursor) iter.Seq[ListedClaim] {
		return func(yield func(ListedClaim) bool) {
			from := ListedClaim{At: c.From}
			switch {
			case !c.Reverse:
				sorted.Ascend(from, yield)
			case c.atStart():
				sorted.Reverse(yield)
			default:
				sorted.Descend(from, yield)
			}
		}
	}
}
