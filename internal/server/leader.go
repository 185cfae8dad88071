package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/planner"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// duties are what only the leader does.
type duties struct {
	ctx        context.Context // ends with them
	term       uint64          // in which they began
	planner    *planner.Loop
	heartbeats *heartbeats
	routes     routeList
	locks      lockTimers
}

// interlude is work for which the leader lays its duties down, and starts them afresh.
type interlude struct {
	run  func(context.Context) error
	done chan error
}

func (*interlude) Error() string { return "the leader's duties are suspended" }

func (s *Server) followLeadership() {
	resign := func() {}
	defer func() { resign() }()
	for {
		select {
		case <-s.ctx.Done():
			return
		case leading := <-s.consensus.Leadership():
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
			if work, ok := errors.AsType[*interlude](err); ok {
				work.done <- work.run(ctx)
			} else if pause(ctx, 100*time.Millisecond) {
				s.log.Warn("rebuilding the leader's view of the cluster", "cause", err)
			}
		}
	})
	return func() {
		cancel()
		leading.Wait()
	}
}

// lead does the leader's duties until ctx ends, an interlude is asked for, or a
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
	duties := &duties{
		ctx:        ctx,
		term:       term,
		planner:    planner.NewLoop(s.store, term, s.plans.Measure(s.propose), s.ServerAddresses, s.log.Named("scheduler")),
		heartbeats: newHeartbeats(s.config, s.store.Snapshot(), time.Now()),
	}
	s.office.update(func(l *leadership) { l.duties = duties })
	s.log.Info("leading the cluster", "term", term)

	var controllers sync.WaitGroup
	controllers.Go(func() { cancel(duties.planner.Run(ctx)) })
	controllers.Go(func() { s.expireHeartbeats(ctx, duties.heartbeats) })
	controllers.Go(func() { s.keepRoster(ctx) })
	controllers.Go(func() { s.keepCloud(ctx) })
	controllers.Go(func() { s.keepKeys(ctx) })
	controllers.Go(func() { s.launchPeriodicJobs(ctx) })
	controllers.Go(func() { s.freeLapsedLocks(ctx, &duties.locks) })
	controllers.Go(func() { s.volumes.Run(ctx) })
	controllers.Go(func() { s.collectPeriodically(ctx) })
	controllers.Go(func() { s.endReuseDelays(ctx) })
	controllers.Go(func() { s.enforceDeadlines(ctx) })
	var err error
	select {
	case <-ctx.Done():
		err = context.Cause(ctx)
	case work := <-s.interludes:
		err = work
	}
	s.office.update(func(l *leadership) { l.duties = nil })
	cancel(err)
	controllers.Wait()
	return err
}

func (s *Server) catchUp(ctx context.Context) error {
	// ctx ends, too, if the log has an entry that this server cannot read.
	if err := errors.Join(s.consensus.Barrier(ctx), ctx.Err()); err != nil || s.store.Snapshot().Cluster().ID != "" {
		return err
	}
	cluster := state.Cluster{ID: uuid.New(), FeatureLevel: commonLevel(s.Members(ctx))}
	_, err := s.propose(ctx, &state.SetCluster{Cluster: cluster})()
	return err
}

func (s *Server) inInterlude(ctx context.Context, run func(context.Context) error) error {
	duties, err := s.awaitLeading(ctx)
	if err != nil {
		return err
	}
	work := &interlude{run, make(chan error, 1)}
	select {
	case s.interludes <- work:
		return <-work.done
	case <-duties.ctx.Done():
		return errNotLeader
	}
}
