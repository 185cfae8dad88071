package state

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// CommitPlans applies a batch of the scheduler's plans, each whole or not at all.
//
// The checks here are frozen: every version of Berth must reach the same result
// on the same entry. They ask only whether what the scheduler saw still stands,
// and whether the ledger has room.
type CommitPlans struct {
	Term          uint64 // in which the scheduler built its view
	Sequence      uint64 // counts the batches
	SnapshotIndex uint64 // the state that the plans were made from
	Time          int64
	Plans         []Plan
}

// Plan is the outcome of scheduling one job.
type Plan struct {
	Job            JobKey
	JobModifyIndex uint64 // 0 for a purged job
	EvalID         string // to which the placements are credited

	// Deployment begins one or, if it is the job's latest, sets its DesiredTotals.
	Deployment *structs.Deployment `msg:",omitempty"`

	Stops     []Stop
	Updates   []string // allocations that move to this version of the job as they run
	Groups    []structs.GroupPlacements
	Postponed []Postponement
	Queued    map[string]int // replicas without an allocation, by group
	Evals     []*structs.Evaluation
	// Deferred names the groups that keep replicas beyond their count, and so those replicas' sticky addresses.
	Deferred []string `msg:",omitempty" level:"2"`
}

// Postponement names the evaluation that will replace a failed allocation.
type Postponement struct{ AllocID, EvalID string }

func (c *CommitPlans) apply(t *tx) error {
	if c.Term != t.term {
		return errkind.New(errkind.Unavailable, "the plans were made in term %d and reached the log in term %d", c.Term, t.term)
	}
	t.marks.PlanSequence = c.Sequence
	for i := range c.Plans {
		check := planCheck{tx: t, batch: c, plan: &c.Plans[i], nodes: map[string]*tentative{}}
		if err := check.run(); err != nil {
			t.result.reject(i, err)
			continue
		}
		check.commit()
	}
	return nil
}

// planCheck tries a plan out without writing anything.
type planCheck struct {
	tx    *tx
	batch *CommitPlans
	plan  *Plan

	job           *structs.Job // nil if purged
	stopping      Set[string]
	awaited       Set[string]
	nodes         map[string]*tentative
	claims        map[netip.Addr]*structs.AddressClaim
	placed        []*structs.Allocation
	volumeHolders map[string]*ledger.Holders
}

// tentative is a node's account with the plan's placements so far.
type tentative struct {
	node    *structs.Node
	account ledger.Account
}

func (c *planCheck) run() error {
	var revision uint64
	if record := c.tx.job(c.plan.Job); record != nil {
		c.job, revision = record.Job(), record.Job().JobModifyIndex
		if record.RolloutIndex > c.batch.SnapshotIndex {
			return errors.New("the job's deployment has changed")
		}
	}
	if revision != c.plan.JobModifyIndex {
		return errors.New("the job has changed")
	}
	for _, stop := range c.plan.Stops {
		c.stopping.Add(stop.AllocID)
	}
	for _, group := range c.plan.Groups {
		if len(group.Resources.Addressed) > 0 && c.tx.marks.Pools > c.batch.SnapshotIndex {
			return errors.New("the address pools have changed")
		}
		amounts := ledger.AmountsOf(group.Resources)
		for i := range group.Placements {
			if err := c.place(&group, &group.Placements[i], amounts); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *planCheck) place(group *structs.GroupPlacements, placement *structs.Placement, amounts ledger.Amounts) error {
	target, err := c.target(placement.NodeID)
	if err != nil {
		return err
	}
	version := c.job
	if group.Retained {
		previous := allocs.getByID(c.tx.txn, placement.Previous)
		if previous == nil {
			return fmt.Errorf("allocation %s is gone", placement.Previous)
		}
		version = previous.Job
	}
	alloc := group.Allocation(placement, version)
	alloc.NodeID = target.node.ID // shares the node's string
	alloc.EvalID = c.plan.EvalID
	alloc.CreateIndex = c.tx.index
	alloc.CreateTime, alloc.ModifyTime = c.batch.Time, c.batch.Time
	alloc.WaitsFor, alloc.Evicts = "", nil // it waits only for those that are not released yet
	predecessor, err := c.predecessor(alloc, placement.WaitsFor)
	if err != nil {
		return err
	}
	if predecessor != nil {
		alloc.WaitsFor = predecessor.ID
	}
	if err := c.claim(alloc); err != nil {
		return err
	}
	if len(c.placed) > 0 {
		shareRollout(alloc, c.placed[len(c.placed)-1])
	}
	c.placed = append(c.placed, alloc)
	switch {
	case len(placement.Evicts) > 0:
		return c.bookInPlaceOf(placement.Evicts, target, alloc, ledger.ChargeAfter(alloc, predecessor))
	case predecessor == nil:
		return c.book(target, alloc, ledger.Charge{Amounts: amounts, Items: ledger.ItemsOf(alloc)}.WithAttachments(alloc))
	}
	return c.book(target, alloc, ledger.ChargeAfter(alloc, predecessor))
}

func (c *planCheck) book(target *tentative, alloc *structs.Allocation, charge ledger.Charge) error {
	if err := c.claimVolumes(target, alloc); err != nil {
		return err
	}
	return target.account.Book(target.node, charge)
}

func (c *planCheck) target(nodeID string) (*tentative, error) {
	if target, ok := c.nodes[nodeID]; ok {
		return target, nil
	}
	record := nodes.getByID(c.tx.txn, nodeID)
	if record == nil || record.Node.ModifyIndex > c.batch.SnapshotIndex {
		return nil, fmt.Errorf("node %s has changed", nodeID)
	}
	c.nodes[nodeID] = &tentative{record.Node, c.tx.accountRow(nodeID).account.Clone()}
	return c.nodes[nodeID], nil
}

// predecessor returns the allocation that a placement must still wait for, if any.
func (c *planCheck) predecessor(alloc *structs.Allocation, id string) (*structs.Allocation, error) {
	predecessor := allocs.getByID(c.tx.txn, id)
	if predecessor == nil || mayStartAfter(alloc, predecessor) {
		return nil, nil
	}
	_, stopping := c.stopping[predecessor.ID]
	_, awaited := c.awaited[predecessor.ID]
	if awaited || !predecessor.MayHaveSuccessor() || !stopping && !predecessor.ToldToStop() {
		return nil, fmt.Errorf("allocation %s cannot take a successor", predecessor.ID)
	}
	c.awaited.Add(predecessor.ID)
	return predecessor, nil
}

// commit writes placements before stops, since a stop may let a successor start.
func (c *planCheck) commit() {
	t, now := c.tx, c.batch.Time
	for nodeID, target := range c.nodes {
		t.setAccount(nodeID, target.account)
	}
	if c.plan.Deployment != nil {
		t.planDeployment(c.plan.Deployment, now)
	}
	for _, alloc := range c.placed {
		t.putAlloc(nil, alloc)
	}
	joinCohorts(t.txn, slices.Values(c.placed))
	for _, claim := range c.claims {
		claims.put(t, claim)
	}
	edit := func(id string, change func(*structs.Allocation)) {
		if alloc := allocs.getByID(t.txn, id); alloc != nil {
			t.updateAlloc(alloc, now, change)
		}
	}
	for _, alloc := range c.placed {
		if alloc.WaitsFor != "" {
			t.setSuccessor(allocs.getByID(t.txn, alloc.WaitsFor), alloc.ID, now)
		}
		if alloc.PreviousAllocation != "" {
			edit(alloc.PreviousAllocation, func(a *structs.Allocation) { a.NextAllocation = alloc.ID })
		}
		t.evict(alloc, now)
	}
	for _, stop := range c.plan.Stops {
		if alloc := allocs.getByID(t.txn, stop.AllocID); alloc != nil {
			t.applyStop(alloc, stop, now)
		}
	}
	deployment := t.activeDeployment(c.plan.Job)
	for _, id := range c.plan.Updates {
		edit(id, func(a *structs.Allocation) {
			a.Job = c.job
			a.JobModifyIndex = c.job.JobModifyIndex
			a.EvalID = c.plan.EvalID
			t.keepAddresses(a, now)
			joinDeployment(a, deployment)
		})
	}
	for _, postponed := range c.plan.Postponed {
		edit(postponed.AllocID, func(a *structs.Allocation) { a.FollowupEvalID = postponed.EvalID })
	}
	for _, eval := range c.plan.Evals {
		t.putEval(evals.Get(t.txn, idKey(eval.ID)), eval)
	}
	c.dropBeyondCount()
	c.recordQueued()
}

func (c *planCheck) recordQueued() {
	record := c.tx.editJob(c.plan.Job)
	if record == nil {
		return
	}
	for name, counts := range record.Summary.Summary {
		if counts.Queued != c.plan.Queued[name] {
			counts.Queued = c.plan.Queued[name]
			record.Summary.Summary[name] = counts
			c.tx.summaryChanged(record)
			if counts.Queued == 0 {
				c.tx.endWaitForRoom(c.plan.Job, name, c.batch.Time)
			}
		}
	}
}
