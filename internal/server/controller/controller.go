// Package controller runs the server's loops. A controller is a pass that reads
// the state afresh and acts on it; Loop decides when the next pass is.
package controller

import (
	"cmp"
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/horizon"
	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// A Pass does what the state calls for. It returns when the next pass is due, or the zero time.
type Pass func(context.Context) (due time.Time, err error)

// Loop says when passes run. Every field is optional.
type Loop struct {
	// Log gets the failures, as "cannot " + Goal.
	Log  hclog.Logger
	Goal string

	// A change to Topic in Store starts a pass, but does not cut a backoff short.
	Store *state.Store
	Topic state.Topic
	// Wake starts a pass, even during a backoff.
	Wake <-chan struct{}
	// Period is the longest time between passes that succeed.
	Period time.Duration
	// Backoff spaces out the passes that fail.
	Backoff retry.Backoff

	// Gap is the least time between passes. If it is set, a slow pass is followed
	// by as long a gap, up to Period, so that passes take at most half of the time.
	Gap time.Duration
	// Settle delays each pass but the first, so that a burst of changes shares one.
	Settle time.Duration
}

// Run makes a pass at once, and then whenever one is called for, until ctx ends.
func (l Loop) Run(ctx context.Context, pass Pass) {
	attempts := retry.Attempts{Log: cmp.Or(l.Log, hclog.NewNullLogger()), Goal: l.Goal, Backoff: l.Backoff}
	period := cmp.Or(l.Period, horizon.Max)
	for ctx.Err() == nil {
		var seen *state.Snapshot
		if l.Store != nil {
			seen = l.Store.Snapshot()
		}
		started := time.Now()
		due, err := pass(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			due = time.Now().Add(attempts.Failed(err))
			seen = nil
		} else {
			attempts.Succeeded()
			if due.IsZero() || time.Until(due) > period {
				due = time.Now().Add(period)
			}
		}
		if l.Gap > 0 {
			retry.Sleep(ctx, min(max(l.Gap, time.Since(started)), period))
		}
		l.wait(ctx, due, seen)
		if l.Settle > 0 {
			retry.Sleep(ctx, l.Settle)
		}
		notify.Clear(l.Wake) // The next pass sees what the signal was about.
	}
}

// wait returns at the due time, on Wake, or when Topic has changed since seen, which may be nil.
func (l Loop) wait(ctx context.Context, due time.Time, seen *state.Snapshot) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if seen != nil {
		go func() {
			l.Store.Wait(ctx, l.Topic, seen.IndexOf(l.Topic))
			cancel()
		}()
	}
	retry.SleepOrWake(ctx, time.Until(due), l.Wake)
}

// Every makes a pass after each period, until ctx ends. Its failures are logged as "cannot " + goal.
func Every(ctx context.Context, log hclog.Logger, goal string, period time.Duration, pass func(context.Context) error) {
	retry.Sleep(ctx, period)
	loop := Loop{Log: log, Goal: goal, Period: period, Backoff: retry.Backoff{First: period, Limit: period}}
	loop.Run(ctx, func(ctx context.Context) (time.Time, error) { return time.Time{}, pass(ctx) })
}
