package planner

import (
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	// While small jobs arrive, which is until sharingTime after the last, plans and batches change at most sharedLimit
	// allocations. A small job has to wait for the entries in flight before it is stored.
	sharedLimit = 200
	sharingTime = time.Second
)

// sharing keeps bulk work out of the way of small jobs. Each batch of it first lets the small jobs that are on their way
// through the log be stored, and then their plans. It waits for no later ones, so a stream of them cannot stop it.
type sharing struct {
	until time.Time // when small jobs will have ceased to arrive
	// expected counts the small jobs that have been proposed, and arrived those whose outcome is known.
	expected, arrived uint64
	// lastSmall is the last batch with a small job's plan, and committed the last whose outcome is known.
	lastSmall, committed uint64

	stage   givingWay
	awaited uint64 // the value of arrived, or of committed, that ends the stage
}

type givingWay uint8

const (
	toNobodyYet givingWay = iota
	toArrivals
	toPlans
)

func (s *sharing) limit(now time.Time) int {
	if now.Before(s.until) {
		return sharedLimit
	}
	return planLimit
}

func (s *sharing) notePlan(batch uint64, now time.Time) {
	s.lastSmall = batch
	s.until = now.Add(sharingTime)
}

// holdsBulk reports whether admitBulk would refuse, without changing anything.
func (s *sharing) holdsBulk() bool {
	return s.stage == toArrivals && s.arrived < s.awaited || s.stage == toPlans && s.committed < s.awaited
}

// admitBulk reports whether the bulk work that is next in line may have its pass.
func (s *sharing) admitBulk() bool {
	for !s.holdsBulk() {
		switch s.stage {
		case toNobodyYet:
			s.stage, s.awaited = toArrivals, s.expected
		case toArrivals:
			s.stage, s.awaited = toPlans, s.lastSmall
		default:
			s.stage = toNobodyYet
			return true
		}
	}
	return false
}

// Expect says how many small jobs have been proposed in this term, and for how many of them
// the outcome is known. The Observe that follows must have the changes of the latter.
func (p *Planner) Expect(proposed, arrived uint64) {
	p.sharing.expected, p.sharing.arrived = proposed, arrived
}

// startsSmallJob reports whether a command is a user's that a small job's pass will follow.
func startsSmallJob(snapshot *state.Snapshot, command state.Command) bool {
	isSmall := func(key state.JobKey) bool {
		record := snapshot.Job(key)
		return record != nil && sizeOf(record.Job()) == small
	}
	switch c := command.(type) {
	case *state.RegisterJob:
		return sizeOf(c.Job) == small
	case *state.DispatchJob:
		return isSmall(c.Parent)
	case *state.ScaleJob:
		return isSmall(c.Job)
	}
	return false
}
