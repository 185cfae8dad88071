package server

import (
	"context"
	"time"
)

// Every waiting call is put to a new leader again. Thousands at once would keep
// it and its followers from writes and heartbeats, so they go a few at a time.
const (
	resumeSlots    = 32
	resumeInterval = 16 * time.Millisecond
	// settleTime is how long after an election new waiting calls are paced too: they are the lost server's.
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

func newPacer() pacer { return make(pacer, resumeSlots) }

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
func (s *Server) awaitLeaderFor(ctx context.Context, urgency Urgency) (leadership, error) {
	for {
		current, err := s.awaitLeader(ctx)
		if err != nil || urgency == Prompt || urgency == Waiting && s.office.age() > settleTime {
			return current, err
		}
		if err := s.office.resuming.wait(ctx); err != nil {
			return leadership{}, err
		}
		if current, _ := s.office.get(); current != (leadership{}) {
			return current, nil
		}
	}
}
