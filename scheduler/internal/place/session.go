package place

import (
	"iter"
	"math/rand/v2"
	"net/netip"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// Session places the groups of one job. It works in the cluster's own arrays,
// and Close puts them back as they were.
type Session struct {
	Lookup
	// Replicas gains the session's own placements and stops.
	Replicas
	cluster  *Cluster
	job      *structs.Job
	random   *rand.ChaCha8
	touched  []int
	replaced map[*structs.Allocation]bool // those of Live whose successor the session has placed
	// unclaimed has the claim, or nil, that each address had before the session took it.
	unclaimed map[netip.Addr]*structs.AddressClaim
	evicted   map[string]bool
	// copies counts the placements of replicas with Copies, which Live leaves out.
	copies  map[copyKey]*copies
	tenants map[int]*tenants // by slot; a cache
	// volumeClaimants has the session's own placements, by volume. volumes is a cache.
	volumeClaimants map[string][]*structs.Allocation
	volumes         map[string]*knownVolume
}

// Lookup finds what the view does not keep. Any function may be nil.
type Lookup struct {
	Volume   func(id string) (*structs.CSIVolume, []*structs.Allocation)
	Holders  func(nodeID string) []*structs.Allocation
	Services reconcile.Registry
	Kept     KeptAddresses
}

// KeptAddresses yields the claims on a group's fixed and sticky addresses, by replica index from the given one.
type KeptAddresses func(group string, from int) iter.Seq[*structs.AddressClaim]

// work is what a session knows of a node beyond the cluster's view.
type work struct {
	account *ledger.Account // with the session's placements; nil before the first
	// The remaining fields concern the group being placed.
	ofJob, ofGroup int
	stopping       int // those that distinct_hosts must wait for
	avoid          bool
}

// Begin starts a session.
func (c *Cluster) Begin(job *structs.Job, replicas Replicas, random *rand.ChaCha8) *Session {
	c.index.update(c.room)
	c.works = append(c.works, make([]work, max(0, len(c.room)-len(c.works)))...)
	return &Session{
		cluster: c, job: job, random: random, Replicas: replicas, replaced: map[*structs.Allocation]bool{},
		unclaimed: map[netip.Addr]*structs.AddressClaim{}, evicted: map[string]bool{},
	}
}

// Close ends the session.
func (s *Session) Close() {
	for _, slot := range s.touched {
		entry, room := s.cluster.nodes[slot], &s.cluster.room[slot]
		if room.work.account != nil {
			room.measure(entry, &entry.account)
		}
		*room.work = work{}
		room.work = nil
	}
	for address, claim := range s.unclaimed {
		s.cluster.SetAddress(address, claim)
	}
}

func (s *Session) workOn(slot int) *work {
	room := &s.cluster.room[slot]
	if room.work == nil {
		room.work = &s.cluster.works[slot]
		s.touched = append(s.touched, slot)
	}
	return room.work
}

func (s *Session) account(slot int) *ledger.Account {
	if work := s.cluster.room[slot].work; work != nil && work.account != nil {
		return work.account
	}
	return &s.cluster.nodes[slot].account
}

func (s *Session) book(slot int, charge ledger.Charge) {
	entry, work := s.cluster.nodes[slot], s.workOn(slot)
	if work.account == nil {
		work.account = new(entry.account.Clone())
	}
	work.account.Add(charge)
	s.cluster.room[slot].measure(entry, work.account)
}

func (s *Session) claimAddresses(alloc *structs.Allocation) {
	for address := range ipam.Claimed(alloc) {
		s.unclaimed[address.Address.Addr()] = s.cluster.claims[address.Address.Addr()]
	}
	s.cluster.ClaimAddresses(alloc)
}
