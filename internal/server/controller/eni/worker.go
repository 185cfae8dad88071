package eni

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	dispatchPause = 20 * time.Millisecond
	firstRetry    = 250 * time.Millisecond
	lastRetry     = 15 * time.Second
)

// goal is what an allocation's interface needs from the leader.
type goal uint8

const (
	nothing goal = iota
	attaching
	detaching
)

func goalOf(alloc *structs.Allocation) goal {
	switch {
	case !hasInterface(alloc):
		return nothing
	case alloc.Vacated:
		return detaching
	case alloc.ENI.Stage == structs.AttachWanted && alloc.Live() && !alloc.Blocked():
		return attaching
	}
	return nothing
}

// hasInterface reports whether the cloud has, or may have, an interface for the allocation.
func hasInterface(alloc *structs.Allocation) bool {
	return alloc != nil && alloc.ENI != nil && alloc.ENI.Stage.Outstanding()
}

// worker looks after one allocation's interface for as long as that has a goal.
type worker struct {
	*manager
	allocID string
	log     hclog.Logger
	// wake has a signal once the goal has changed from announced.
	wake      chan struct{}
	announced goal

	// mayExist is set if a creation may have succeeded, whatever the state says.
	mayExist bool
	// accepted is set once the cloud has taken the order to attach.
	accepted bool
	missing  grace
	// refusedPlaces are taken, whatever the lists say.
	refusedPlaces []int
}

// workerSet has the workers that are running.
type workerSet struct {
	mu      sync.Mutex
	workers map[string]*worker
	running sync.WaitGroup
}

func (c *manager) dispatch(ctx context.Context) {
	set := &workerSet{workers: map[string]*worker{}}
	defer set.running.Wait()
	c.follow(ctx, state.AttachmentsTopic, dispatchPause, func(snapshot *state.Snapshot) {
		set.mu.Lock()
		defer set.mu.Unlock()
		for alloc := range snapshot.Attachments() {
			switch goal, w := goalOf(alloc), set.workers[alloc.ID]; {
			case goal == nothing:
			case w == nil:
				w = &worker{
					manager: c, allocID: alloc.ID, log: c.Log.With("alloc_id", alloc.ID), wake: make(chan struct{}, 1),
					announced: goal, mayExist: placeOf(c.latest(alloc).ENI) != 0,
				}
				set.workers[alloc.ID] = w
				set.running.Go(func() { w.run(ctx, set) })
			case w.announced != goal:
				w.announced = goal
				notify.Send(w.wake)
			}
		}
	})
}

// latest returns the allocation as it is now, or as it was if it is gone.
func (c *manager) latest(alloc *structs.Allocation) *structs.Allocation {
	if now := c.Store.Snapshot().Alloc(alloc.ID); now != nil {
		return now
	}
	return alloc
}

// removeIfIdle removes a worker if it has no goal. Under the lock, a new goal is either
// seen here or finds the worker gone.
func (c *workerSet) removeIfIdle(w *worker) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if goalOf(w.Store.Snapshot().Alloc(w.allocID)) != nothing {
		return false
	}
	delete(c.workers, w.allocID)
	return true
}

func (w *worker) run(ctx context.Context, set *workerSet) {
	// Workers that begin together then queue in an order that does not depend on the Go scheduler.
	retry.Sleep(ctx, time.Duration(retry.Chance(w.allocID).Int64N(int64(time.Millisecond))))
	backoff := retry.Backoff{First: firstRetry, Limit: min(lastRetry, w.Settings.RefreshPeriod), Key: w.allocID}
	for ctx.Err() == nil && !set.removeIfIdle(w) {
		progressed, err := w.advance(ctx)
		if progressed {
			backoff.Reset()
		}
		if cooling, ok := errors.AsType[coolingError](err); ok {
			retry.Sleep(ctx, time.Until(cooling.until))
		} else if err != nil {
			w.explain(ctx, err)
			retry.SleepOrWake(ctx, backoff.Next(), w.wake)
		}
	}
}

// advance makes steps until there is no goal, or one has to wait. Each step
// starts from the state, and ends with a write to it.
func (w *worker) advance(ctx context.Context) (progressed bool, err error) {
	if err := w.slots.acquire(ctx); err != nil {
		return false, err
	}
	defer w.slots.release()
	for ; ; progressed = true {
		switch alloc := w.Store.Snapshot().Alloc(w.allocID); goalOf(alloc) {
		case attaching:
			err = w.attach(ctx, alloc)
		case detaching:
			err = w.detach(ctx, alloc)
		default:
			return progressed, nil
		}
		if err != nil {
			return progressed, err
		}
	}
}

// update stores a change to the interface, and takes that for progress.
func (w *worker) update(ctx context.Context, alloc *structs.Allocation, edit func(*structs.AllocatedENI)) error {
	eni := *alloc.ENI
	eni.Problem = ""
	w.missing = grace{}
	edit(&eni)
	return w.store(ctx, eni)
}

func (w *worker) store(ctx context.Context, eni structs.AllocatedENI) error {
	return w.Write(ctx, &state.UpdateENI{Time: time.Now().UnixNano(), AllocID: w.allocID, ENI: eni})
}

// explain tells the operator what holds the allocation up, once for each cause.
func (w *worker) explain(ctx context.Context, err error) {
	alloc := w.Store.Snapshot().Alloc(w.allocID)
	if ctx.Err() != nil || errors.Is(err, errNotYet) || goalOf(alloc) == nothing {
		return
	}
	eni := *alloc.ENI
	eni.Problem = problemOf(err)
	if eni.Problem == alloc.ENI.Problem {
		return
	}
	w.log.Log(levelOf(err), "a call for an allocation's interface failed; trying again", "error", err)
	if err := w.store(ctx, eni); err != nil {
		w.log.Debug("cannot store why the interface waits", "error", err)
	}
}

// problemOf leaves out what differs each time, such as a connection's port, so
// that an outage costs one write.
func problemOf(err error) string {
	if answer, ok := errors.AsType[*cloud.Error](err); ok {
		return answer.Message
	}
	return "the leader cannot reach the cloud, or has no credentials for it: see the leader's log"
}

func levelOf(err error) hclog.Level {
	if cloud.FaultOf(err) == cloud.Throttled {
		return hclog.Debug
	}
	return hclog.Warn
}
