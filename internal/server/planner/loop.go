// Package planner is the leader's scheduling loop. It keeps the scheduler's view
// in step with the state, decides which job is next, and commits plans in batches.
package planner

import (
	"context"
	"crypto/rand"
	"net/netip"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler"
)

// maxPending lets one batch be planned and written while the last is applied.
const maxPending = 2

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
	trials  chan *trialRequest
	done    chan struct{}
}

type outcome struct {
	result *state.Result
	err    error
}

type trialRequest struct {
	key      state.JobKey
	proposed *structs.Job
	survey   *scheduler.Survey
	answer   chan *Trial
}

// NewLoop returns a loop for one term, whose earlier entries store has all applied.
// servers returns the servers' addresses, and must not block.
func NewLoop(store *state.Store, term uint64, propose Propose, servers func() []netip.Addr, log hclog.Logger) *Loop {
	return &Loop{store, term, propose, servers, log, make(chan *trialRequest), make(chan struct{})}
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
	var held []*trialRequest
	for {
		planner.SetServers(l.servers())
		if err := planner.Observe(feed.Take()); err != nil {
			return err
		}
		held = answerTrials(planner, held)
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
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-work:
		case <-alarm.C:
		case <-feed.Ready():
		case request := <-l.trials:
			held = append(held, request)
		case outcome := <-committed:
			if outcome.err != nil {
				return outcome.err
			}
			pending = pending[1:]
			planner.Landed(outcome.result)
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

// answerTrials returns the requests that must wait for their job's plan to be committed.
func answerTrials(planner *Planner, requests []*trialRequest) (held []*trialRequest) {
	for _, request := range requests {
		if trial, ok := planner.Try(request.key, request.proposed, request.survey, time.Now()); ok {
			request.answer <- trial
		} else {
			held = append(held, request)
		}
	}
	return held
}

// Try has the loop call Planner.Try.
func (l *Loop) Try(ctx context.Context, key state.JobKey, proposed *structs.Job) (*Trial, error) {
	return l.Survey(ctx, key, proposed, nil)
}

// Survey is Try with further questions for the scheduler.
func (l *Loop) Survey(ctx context.Context, key state.JobKey, proposed *structs.Job, survey *scheduler.Survey) (*Trial, error) {
	request := &trialRequest{key, proposed, survey, make(chan *Trial, 1)}
	for submit := l.trials; ; {
		select {
		case submit <- request:
			submit = nil
		case trial := <-request.answer:
			return trial, nil
		case <-l.done:
			return nil, errkind.New(errkind.Unavailable, "the leader changed while planning: try again")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
