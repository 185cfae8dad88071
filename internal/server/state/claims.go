package state

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const byFreeAt = "free_at"

// claims has a row for each address that is not free, so an address has one
// holder by construction. Few rows are kept or cooling, and only those are in
// the second and third index.
var claims = declare(&Table[structs.AddressClaim]{
	name: "claims", frame: 13, topic: claimsTopic,
	indexes: table.Indexes[structs.AddressClaim]{
		byID: func(c *structs.AddressClaim) []byte { return appendAddress(nil, c.Address) },
		byJob: func(c *structs.AddressClaim) []byte {
			if !c.Kept {
				return nil
			}
			return appendAddress(keptKey(JobKey{c.Namespace, c.JobID}, c.TaskGroup, c.Index), c.Address)
		},
		byFreeAt: func(c *structs.AddressClaim) []byte {
			if c.FreeAt == 0 {
				return nil
			}
			return appendAddress(binary.BigEndian.AppendUint64(nil, uint64(c.FreeAt)), c.Address)
		},
	},
})

func appendAddress(key []byte, address netip.Addr) []byte {
	return append(appendFlag(key, address.Is6()), address.AsSlice()...)
}

// keptKey gives the group's length first, so that it needs no character that a name cannot have.
func keptKey(job JobKey, group string, index int) []byte {
	key := append(binary.AppendUvarint(job.key(), uint64(len(group))), group...)
	return binary.BigEndian.AppendUint32(key, uint32(index))
}

// AddressClaim returns the claim on an address, or nil if it is free.
func (s *Snapshot) AddressClaim(address netip.Addr) *structs.AddressClaim {
	return claims.Get(s.txn, appendAddress(nil, address))
}

// AddressClaims yields the claims on all addresses that are not free, by address.
func (s *Snapshot) AddressClaims() iter.Seq[*structs.AddressClaim] {
	return claims.Scan(s.txn, byID, nil)
}

// KeptAddresses yields a job's fixed and sticky addresses.
func (s *Snapshot) KeptAddresses(key JobKey) iter.Seq[*structs.AddressClaim] {
	return claims.Scan(s.txn, byJob, key.key())
}

// KeptFrom yields those of one group, by replica index from the given one.
func (s *Snapshot) KeptFrom(key JobKey, group string, index int) iter.Seq[*structs.AddressClaim] {
	return keptFrom(s.txn, key, group, index)
}

func keptFrom(txn *table.Txn, key JobKey, group string, index int) iter.Seq[*structs.AddressClaim] {
	return func(yield func(*structs.AddressClaim) bool) {
		for claim := range claims.From(txn, byJob, keptKey(key, group, index), false) {
			if (JobKey{claim.Namespace, claim.JobID}) != key || claim.TaskGroup != group || !yield(claim) {
				return
			}
		}
	}
}

// KeptBeyondCount yields those beyond the counts of a job, which may be nil, except in the deferred groups.
// It reads one other claim for each group.
func (s *Snapshot) KeptBeyondCount(key JobKey, job *structs.Job, deferred []string) iter.Seq[*structs.AddressClaim] {
	return keptBeyondCount(s.txn, key, job, deferred)
}

func keptBeyondCount(txn *table.Txn, key JobKey, job *structs.Job, deferred []string) iter.Seq[*structs.AddressClaim] {
	return func(yield func(*structs.AddressClaim) bool) {
		for group := range groupsThatKeep(txn, key) {
			if slices.Contains(deferred, group) {
				continue
			}
			count := 0
			if spec := job.LookupTaskGroup(group); spec != nil {
				count = *spec.Count
			}
			for claim := range keptFrom(txn, key, group, count) {
				if !yield(claim) {
					return
				}
			}
		}
	}
}

func groupsThatKeep(txn *table.Txn, key JobKey) iter.Seq[string] {
	return func(yield func(string) bool) {
		for start := key.key(); ; {
			var first *structs.AddressClaim
			for first = range claims.From(txn, byJob, start, false) {
				break
			}
			if first == nil || (JobKey{first.Namespace, first.JobID}) != key || !yield(first.TaskGroup) {
				return
			}
			start = keptKey(key, first.TaskGroup, math.MaxInt32)
		}
	}
}

// NextFreeAt returns when the next reuse delay ends, if an address is cooling.
func (s *Snapshot) NextFreeAt() (time.Time, bool) {
	for claim := range claims.Scan(s.txn, byFreeAt, nil) {
		return time.Unix(0, claim.FreeAt), true
	}
	return time.Time{}, false
}

// claim tries out a new allocation's claims. A cooling address may be taken:
// the delay is the scheduler's to keep, and yields to a job that names the address.
func (c *planCheck) claim(alloc *structs.Allocation) error {
	for address := range ipam.Claimed(alloc) {
		claim := ipam.ClaimOf(alloc, address)
		planned := *claim
		claim.Kept = claim.Kept && (ipam.Keeps(c.job, claim) || c.defers(claim)) // it may run an older version
		old := claims.Get(c.tx.txn, appendAddress(nil, claim.Address))
		if c.claims[claim.Address] != nil || !ipam.MayTake(old, claim, alloc.WaitsFor) {
			return fmt.Errorf("address %s is taken", claim.Address)
		}
		if old != nil && old.AllocID != "" { // it changes hands with the release
			claim.AllocID, claim.NodeID = old.AllocID, old.NodeID
		}
		if *claim != planned { // the scheduler's view cannot know that from the plan
			c.tx.changes.Addresses.Add(claim.Address)
		}
		if c.claims == nil {
			c.claims = map[netip.Addr]*structs.AddressClaim{}
		}
		c.claims[claim.Address] = claim
	}
	return nil
}

// releaseAddresses passes on what a released allocation held. successor may be nil.
func (t *tx) releaseAddresses(alloc, successor *structs.Allocation, now int64) {
	for address := range ipam.Claimed(alloc) {
		old := claims.Get(t.txn, appendAddress(nil, address.Address.Addr()))
		if old == nil || old.AllocID != alloc.ID { // it never took over from its predecessor
			continue
		}
		claim := *old
		claim.AllocID, claim.NodeID = "", ""
		if successor != nil && ipam.Has(successor, claim.Address) {
			claim.AllocID, claim.NodeID = successor.ID, successor.NodeID
		} else if slices.Contains(alloc.ForeignAddresses, claim.Address) {
			claim.Foreign = true
			claim.FreeAt = now + int64(foreignDelay(&claim))
			t.marks.Resting = t.index
		}
		t.settleClaim(&claim, now)
	}
}

// keepAddresses restores what a version that was never scheduled may have given up.
func (t *tx) keepAddresses(alloc *structs.Allocation, now int64) {
	for address := range ipam.Claimed(alloc) {
		old := claims.Get(t.txn, appendAddress(nil, address.Address.Addr()))
		if !alloc.Released && !old.Kept && ipam.Keeps(alloc.Job, old) {
			claim := *old
			claim.Kept = true
			t.settleClaim(&claim, now)
		}
	}
}

// dropUnwanted gives up the addresses that a job no longer keeps. job is nil if it is purged.
// Those beyond a service's count are left to its plans, since the scheduler may defer that count.
func (t *tx) dropUnwanted(key JobKey, job *structs.Job, now int64) {
	mayDefer := job != nil && !job.Stop && job.Type == structs.JobTypeService && t.has(feature.DeferredCountKeepsAddresses)
	t.dropKept(where(claims.Scan(t.txn, byJob, key.key()), func(claim *structs.AddressClaim) bool {
		return !ipam.Keeps(job, claim) && (!mayDefer || !ipam.BeyondCount(job, claim))
	}), now)
}

// dropBeyondCount gives up the addresses beyond the counts that a plan applies.
func (c *planCheck) dropBeyondCount() {
	if c.tx.has(feature.DeferredCountKeepsAddresses) {
		c.tx.dropKept(keptBeyondCount(c.tx.txn, c.plan.Job, c.job, c.plan.Deferred), c.batch.Time)
	}
}

func (c *planCheck) defers(claim *structs.AddressClaim) bool {
	return slices.Contains(c.plan.Deferred, claim.TaskGroup) && ipam.BeyondCount(c.job, claim)
}

func (t *tx) dropKept(unwanted iter.Seq[*structs.AddressClaim], now int64) {
	for _, old := range slices.Collect(unwanted) {
		claim := *old
		claim.Kept = false
		t.settleClaim(&claim, now)
	}
}

// settleClaim stores a changed claim or, if nobody wants the address, lets it cool or frees it.
func (t *tx) settleClaim(claim *structs.AddressClaim, now int64) {
	t.changes.Addresses.Add(claim.Address)
	if !claim.Wanted() && !claim.Foreign {
		var delay time.Duration
		if claim.Pool != "" {
			delay = IPPools.Get(t.txn, nameKey(claim.Pool)).ReuseDelay
		}
		if delay == 0 {
			claims.delete(t, claim)
			return
		}
		claim.FreeAt = now + int64(delay)
		t.marks.Resting = t.index
	}
	claims.put(t, claim)
}

// EndCooling frees the addresses whose reuse delay is over.
type EndCooling struct{ Time int64 }

func (c *EndCooling) apply(t *tx) error {
	var cooled []*structs.AddressClaim
	for claim := range claims.Scan(t.txn, byFreeAt, nil) {
		if claim.FreeAt > c.Time {
			break
		}
		cooled = append(cooled, claim)
	}
	for _, claim := range cooled {
		if claim.Kept {
			kept := *claim
			kept.Foreign, kept.FreeAt = false, 0
			claims.put(t, &kept)
		} else {
			claims.delete(t, claim)
		}
		t.changes.Addresses.Add(claim.Address)
	}
	return nil
}
