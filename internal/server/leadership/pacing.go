package leadership

import (
	"context"
	"time"
)

// Every waiting call is put to a new leader again. Thousands at once would keep
// it and its followers from writes and heartbeats, so they go a few at a time.
const (
	resumeSlots    = 32
	resumeInterval = 16 * time.Millisecond
	// settleTime is how long after an election new waiting calls are paced too: they are the lost server't.
	settleTime = 2 * time.Second
)

// Urgency says whether a call may be held back around a change of leader.
type Urgency uint8

const (
	// Prompt is a call that is answered at once. It is never held back.
	Prompt Urgency = iota
	// Waiting is a call that may wait for a change: a blocking query, or a node's watch.
	Waiting
	// Resumed is a Waiting call that was cut off.
	Resumed
)

// pacer lets resumeSlots calls through in each resumeInterval, in order of
// arrival. Unlike a token bucket, it does not make up for time that a busy server loses.
type pacer chan struct{}

func (p pacer) wait(ctx context.Context) error {
	select {
	case p <- struct{}{}:
		time.AfterFunc(resumeInterval, func() { <-p })
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitLeaderFor is awaitLeader that also holds a call back for as long as its urgency allows.
func (t *Tracker) awaitLeaderFor(ctx context.Context, urgency Urgency) (leader, error) {
	for {
		current, err := t.awaitLeader(ctx)
		if err != nil || urgency == Prompt || urgency == Waiting && t.age() > settleTime {
			return current, err
		}
		if err := t.resuming.wait(ctx); err != nil {
			return leader{}, err
		}
		if current, _ := t.get(); current != (leader{}) {
			return current, nil
		}
	}
}
