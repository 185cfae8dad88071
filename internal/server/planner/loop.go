// Package planner is the leader's scheduling loop. It keeps the scheduler's view
// in step with the state, decides which job is next, and commits plans in batches.
package planner

import (
	"context"
	"crypto/rand"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// maxPending lets one batch be planned and written while the last is applied.
const maxPending = 2

// maxTrials bounds the dry runs under way, each of which may have a copy of the view.
const maxTrials = 4

// Propose appends a command to the log, in call order. The function that it
// returns waits for the outcome.
type Propose func(context.Context, state.Command) func() (*state.Result, error)

// Loop drives a Planner with real time and a real log.
type Loop struct {
	store   *state.Store
	term    uint64
	propose Propose
	servers func() []netip.Addr
	log     hclog.Logger
	dryRuns chan *dryRunRequest
	trials  chan struct{} // a slot for each
	done    chan struct{}

	// proposed and arrived count small jobs for Planner.Expect, and arrival signals the latter.
	proposed, arrived atomic.Uint64
	arrival           chan struct{}
}

type outcome struct {
	result *state.Result
	err    error
}

type dryRunRequest struct {
	key      state.JobKey
	proposed *structs.Job
	survey   *scheduler.Survey
	answer   chan Trial
}

// NewLoop returns a loop for one term, whose earlier entries store has all applied.
// servers returns the servers' addresses, and must not block.
func NewLoop(store *state.Store, term uint64, propose Propose, servers func() []netip.Addr, log hclog.Logger) *Loop {
	return &Loop{
		store: store, term: term, propose: propose, servers: servers, log: log,
		dryRuns: make(chan *dryRunRequest), trials: make(chan struct{}, maxTrials), done: make(chan struct{}), arrival: make(chan struct{}, 1),
	}
}

// Announce precedes the proposal of a user's command, so that bulk work can give way if it brings a small job.
// The function that it returns must be called once the outcome is known, or given up on.
func (l *Loop) Announce(command state.Command) (done func()) {
	if !startsSmallJob(l.store.Snapshot(), command) {
		return func() {}
	}
	l.proposed.Add(1)
	return func() {
		l.arrived.Add(1)
		notify.Send(l.arrival)
	}
}

// Run schedules until ctx ends, or until the view can no longer be trusted. It
// may be called once.
func (l *Loop) Run(ctx context.Context) error {
	defer close(l.done)
	feed := l.store.Follow()
	defer feed.Close()
	var seed [32]byte
	rand.Read(seed[:])
	snapshot, _ := feed.Take()
	planner := New(snapshot, l.term, seed, l.log)

	always := make(chan struct{})
	close(always)
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	var pending []chan outcome
	var held []*dryRunRequest
	for {
		planner.SetServers(l.servers())
		planner.Expect(l.proposed.Load(), l.arrived.Load())
		if err := planner.Observe(feed.Take()); err != nil {
			return err
		}
		var unfinished bool
		held, unfinished = answerDryRuns(planner, held)
		if len(pending) < maxPending {
			if batch := planner.NextBatch(time.Now()); batch != nil {
				pending = append(pending, l.commit(ctx, batch))
			}
		}

		var work <-chan struct{}
		var committed <-chan outcome
		alarm.Stop()
		if len(pending) > 0 {
			committed = pending[0]
		}
		if len(pending) < maxPending {
			if planner.Busy() {
				work = always
			} else if next, set := planner.NextAlarm(); set {
				alarm.Reset(time.Until(next))
			}
		}
		if unfinished {
			work = always
		}
		var arrival <-chan struct{}
		if planner.sharing.holdsBulk() {
			arrival = l.arrival
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-work:
		case <-arrival:
		case <-alarm.C:
		case <-feed.Ready():
		case request := <-l.dryRuns:
			held = append(held, request)
		case outcome := <-committed:
			if outcome.err != nil {
				return outcome.err
			}
			pending = pending[1:]
			planner.Committed(outcome.result)
		}
	}
}

func (l *Loop) commit(ctx context.Context, batch *state.CommitPlans) chan outcome {
	wait := l.propose(ctx, batch)
	committed := make(chan outcome, 1)
	go func() {
		result, err := wait()
		committed <- outcome{result, err}
	}()
	return committed
}

// answerDryRuns returns the requests that must wait. Unless it has left one unfinished, they wait for their job's plan to be committed.
func answerDryRuns(planner *Planner, requests []*dryRunRequest) (held []*dryRunRequest, unfinished bool) {
	for i, request := range requests {
		trial := planner.Try(request.key, request.proposed, request.survey, time.Now())
		switch {
		case trial != nil:
			request.answer <- trial
		case planner.queue.inFlight(request.key):
			held = append(held, request)
		default: // one slice is enough for a round, and the others come first in the next
			return append(append(held, requests[i+1:]...), request), true
		}
	}
	return held, false
}

// Survey has the loop call Planner.Try, and runs the trial on the caller's goroutine. survey may be nil.
func (l *Loop) Survey(ctx context.Context, key state.JobKey, proposed *structs.Job, survey *scheduler.Survey) (*DryRun, error) {
	request := &dryRunRequest{key, proposed, survey, make(chan Trial, 1)}
	var submit chan<- *dryRunRequest
	for slots := l.trials; ; {
		select {
		case slots <- struct{}{}:
			defer func() { <-l.trials }() // this case is met once
			slots = nil
			submit = l.dryRuns
		case submit <- request:
			submit = nil
		case trial := <-request.answer:
			return trial(ctx)
		case <-l.done:
			return nil, errkind.New(errkind.Unavailable, "the leader changed while planning: try again")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
