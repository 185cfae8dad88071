package server

import (
	"context"
	"sync"
)

// quorumCheck lets any number of readers share one round of asking the followers
// whether this server still leads. A round counts only for those who came before it began.
type quorumCheck struct {
	running sync.Mutex // held for a round
	mu      sync.Mutex
	next    *quorumRound
}

type quorumRound struct {
	done chan struct{}
	err  error
}

func (q *quorumCheck) confirm(ctx context.Context, ask func() error) error {
	round := q.join(ask)
	select {
	case <-round.done:
		return round.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *quorumCheck) join(ask func() error) *quorumRound {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == nil {
		q.next = &quorumRound{done: make(chan struct{})}
		go q.run(q.next, ask)
	}
	return q.next
}

func (q *quorumCheck) run(round *quorumRound, ask func() error) {
	q.running.Lock()
	defer q.running.Unlock()
	q.mu.Lock()
	q.next = nil
	q.mu.Unlock()
	round.err = ask()
	close(round.done)
}
