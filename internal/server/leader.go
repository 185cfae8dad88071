package server

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/server/planner"
)

// leaderPatience is how long a call waits for an election to finish.
const leaderPatience = 10 * time.Second

var errNoLeader = refusal.New(refusal.Unavailable, "No cluster leader")

// duties are what only the leader does.
type duties struct {
	planner    *planner.Loop
	heartbeats *heartbeats
}

// office holds the duties while this server leads and has applied the whole log.
type office struct {
	mu      sync.Mutex
	duties  *duties
	changed chan struct{}
}

func (o *office) get() (*duties, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.duties, o.changed
}

func (o *office) set(duties *duties) {
	o.mu.Lock()
	defer o.mu.Unlock()
	close(o.changed)
	o.duties, o.changed = duties, make(chan struct{})
}

func (s *Server) awaitLeading(ctx context.Context) (*duties, error) {
	var patience <-chan time.Time
	for {
		duties, changed := s.office.get()
		if duties != nil {
			return duties, nil
		}
		if patience == nil {
			patience = time.After(leaderPatience)
		}
		select {
		case <-changed:
		case <-patience:
			return nil, errNoLeader
		case <-s.ctx.Done():
			return nil, errNoLeader
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// AwaitConsistent returns once State has every write acknowledged so far.
func (s *Server) AwaitConsistent(ctx context.Context) error {
	_, err := s.awaitLeading(ctx)
	return err
}

func (s *Server) followLeadership() {
	resign := func() {}
	defer func() { resign() }()
	for {
		select {
		case <-s.ctx.Done():
			return
		case leading := <-s.consensus.raft.LeaderCh():
			// Two elections may arrive without the loss between them.
			resign()
			if leading {
				resign = s.startLeading()
			}
		}
	}
}

func (s *Server) startLeading() (resign func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	var leading sync.WaitGroup
	leading.Go(func() {
		for ctx.Err() == nil {
			err := s.lead(ctx)
			select {
			case <-ctx.Done():
			case <-time.After(100 * time.Millisecond):
				s.log.Warn("rebuilding the leader's view of the cluster", "cause", err)
			}
		}
	})
	return func() {
		cancel()
		leading.Wait()
	}
}

// lead does the leader's duties until ctx ends or a write's outcome is unknown.
func (s *Server) lead(ctx context.Context) error {
	term := s.consensus.raft.CurrentTerm()
	if err := await(ctx, s.consensus.raft.Barrier(0)); err != nil {
		return fmt.Errorf("catch up with the log: %w", err)
	}
	if ctx.Err() != nil { // the log had an entry that this server cannot read
		return ctx.Err()
	}
	duties := &duties{
		planner:    planner.NewLoop(s.store, term, s.consensus.propose, s.log.Named("scheduler")),
		heartbeats: newHeartbeats(s.config, s.store.Snapshot(), time.Now()),
	}
	ctx, cancel := context.WithCancel(ctx)
	var controllers sync.WaitGroup
	defer controllers.Wait()
	defer cancel()
	controllers.Go(func() { s.expireHeartbeats(ctx, duties.heartbeats) })

	s.office.set(duties)
	defer s.office.set(nil)
	s.log.Info("leading the cluster", "term", term)
	return duties.planner.Run(ctx)
}
