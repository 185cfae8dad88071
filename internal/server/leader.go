package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/controller/timer"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/server/membership"
	"github.com/berth-scheduler/berth/internal/server/planner"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// leaderState is what the leader keeps in memory only. Each term starts with a new one.
type leaderState struct {
	planner *planner.Loop
	locks   lockTimers
}

// leaderTasks returns what only the leader does, beside scheduling. Each runs until its context ends.
func (s *Server) leaderTasks() []func(context.Context) {
	return []func(context.Context){
		s.Nodes.ExpireHeartbeats,
		func(ctx context.Context) { s.Roster.Keep(ctx, s.storeSettings) },
		s.Keyring.Keep,
		s.storeVirtualRanges,
		func(ctx context.Context) { s.Nodes.HastenDirectory(ctx, s.consensus.Barrier) },
		s.volumes.Run,
		s.manageENIs,
		s.storeBackendOnceUpgraded,
		s.keepTunnels,
		s.launchPeriodicJobs,
		s.freeLapsedLocks,
		s.freeCooledAddresses,
		s.collectPeriodically,
		func(ctx context.Context) { timer.Run(ctx, s.log, s.store, state.NewStamp, s.writeOnly) },
	}
}

// exclusiveOperation is work for which the leader stops its tasks, and then starts them afresh.
type exclusiveOperation struct {
	run  func(context.Context) error
	done chan error
}

func (*exclusiveOperation) Error() string { return "the leader's tasks are suspended" }

func (s *Server) leadWhenElected(ctx context.Context) {
	stopLeading := func() {}
	defer func() { stopLeading() }()
	for {
		select {
		case <-ctx.Done():
			return
		case elected := <-s.consensus.Leadership():
			stopLeading() // two elections may arrive without the loss between them
			if elected {
				stopLeading = s.startLeading(ctx)
			}
		}
	}
}

func (s *Server) startLeading(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var leading sync.WaitGroup
	leading.Go(func() {
		for ctx.Err() == nil {
			err := s.lead(ctx)
			if operation, ok := errors.AsType[*exclusiveOperation](err); ok {
				operation.done <- operation.run(ctx)
			} else if retry.Sleep(ctx, 100*time.Millisecond) {
				s.log.Warn("rebuilding the leader's view of the cluster", "cause", err)
			}
		}
	})
	return func() {
		cancel()
		leading.Wait()
	}
}

// lead runs the leader's tasks until ctx ends, an exclusive operation is asked for, or a
// write's outcome is unknown.
func (s *Server) lead(ctx context.Context) error {
	term := s.consensus.Term()
	if err := s.catchUp(ctx); err != nil {
		return fmt.Errorf("catch up with the log: %w", err)
	}
	if err := s.storeClusterNetwork(ctx); err != nil {
		return fmt.Errorf("store the cluster network: %w", err)
	}
	if err := s.storeSettings(ctx); err != nil {
		return fmt.Errorf("store the server's settings: %w", err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	scheduling := planner.NewLoop(s.store, term, s.plans.Measure(s.propose), s.Roster.Addresses, s.log.Named("scheduler"))
	s.leading.Store(&leaderState{planner: scheduling})
	s.Nodes.BeginTerm()
	s.SetTerm(&leadership.Term{Ctx: ctx, Number: term})
	s.log.Info("leading the cluster", "term", term)

	var tasks sync.WaitGroup
	tasks.Go(func() { cancel(scheduling.Run(ctx)) })
	for _, task := range s.leaderTasks() {
		tasks.Go(func() { task(ctx) })
	}
	var err error
	select {
	case <-ctx.Done():
		err = context.Cause(ctx)
	case operation := <-s.exclusive:
		err = operation
	}
	s.SetTerm(nil)
	cancel(err)
	tasks.Wait()
	s.leading.Store(nil) // a follower need not keep the scheduler's view
	return err
}

// awaitLeaderState waits out an election, and fails unless this server leads.
func (s *Server) awaitLeaderState(ctx context.Context) (*leaderState, error) {
	if _, err := s.AwaitLeading(ctx); err != nil {
		return nil, err
	}
	if leading := s.leading.Load(); leading != nil {
		return leading, nil
	}
	return nil, consensus.ErrNotLeader
}

// catchUp applies the whole log, and gives a new cluster its ID.
func (s *Server) catchUp(ctx context.Context) error {
	// ctx ends, too, if the log has an entry that this server cannot read.
	if err := errors.Join(s.consensus.Barrier(ctx), ctx.Err()); err != nil || s.store.Snapshot().Cluster().ID != "" {
		return err
	}
	cluster := state.Cluster{ID: uuid.New(), FeatureLevel: membership.CommonLevel(s.Roster.Members(ctx))}
	_, err := s.propose(ctx, &state.SetCluster{Cluster: cluster})()
	return err
}

// exclusively runs an operation on the leader, while it neither schedules nor takes calls.
func (s *Server) exclusively(ctx context.Context, run func(context.Context) error) error {
	term, err := s.AwaitLeading(ctx)
	if err != nil {
		return err
	}
	operation := &exclusiveOperation{run, make(chan error, 1)}
	select {
	case s.exclusive <- operation:
		return <-operation.done
	case <-term.Ctx.Done():
		return consensus.ErrNotLeader
	}
}
