package consensus

import (
	"context"
	"strings"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// mostVoters reports whether this server and the followers that count are a majority.
func (r *Replica) mostVoters(term uint64, counts func(raft.Server, follower) bool) bool {
	lead := 0
	for _, server := range r.servers() {
		switch {
		case server.Suffrage != raft.Voter:
		case server.ID == r.id || counts(server, r.transport.follower(server.ID, term)):
			lead++
		default:
			lead--
		}
	}
	return lead > 0
}

// Confirm returns nil only if no server had been elected after term when it was called. Callers
// share a round of asking the followers, so that runs until leading ends, whatever becomes of ctx.
func (r *Replica) Confirm(ctx, leading context.Context, term uint64) error {
	if len(r.servers()) == 1 { // nobody else could have been elected
		return nil
	}
	if err := r.quorum.confirm(ctx, func() error { return r.askFollowers(leading, term) }); err != nil {
		return ErrNotLeader
	}
	return nil
}

// askFollowers is one round of Confirm.
//
// Raft's VerifyLeader is not enough. It counts servers without a vote, and answers to
// requests that were sent earlier: such as those that wait for a leader that was paused.
func (r *Replica) askFollowers(ctx context.Context, term uint64) error {
	round := r.transport.round.Add(1)
	// Questions that nobody waits for would fill a queue of Raft's, on which its heartbeats, and so Shutdown, then block for good.
	for ctx.Err() == nil {
		if err := await(ctx, r.raft.VerifyLeader()); err != nil {
			return err
		}
		if r.raft.CurrentTerm() != term {
			return ErrNotLeader
		}
		if r.mostVoters(term, func(_ raft.Server, f follower) bool { return f.round >= round }) {
			return nil
		}
	}
	return ctx.Err()
}

// CheckWritable refuses a write that would wait for as long as followers' disks
// are full. They still answer heartbeats, so Raft sees no reason to give up.
func (r *Replica) CheckWritable(term uint64) error {
	var full []string
	enough := r.mostVoters(term, func(server raft.Server, f follower) bool {
		if f.cannotStore {
			full = append(full, string(server.Address))
		}
		return !f.cannotStore && !f.unreached
	})
	if enough || len(full) == 0 {
		return nil
	}
	return errkind.New(errkind.Unavailable,
		"too few servers can store a write: see whether the disk is full at %s", strings.Join(full, " and "))
}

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
