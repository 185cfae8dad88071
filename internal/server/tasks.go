package server

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/controller/eni"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// CollectGarbage removes all that is finished, however recently.
func (s *Server) CollectGarbage(ctx context.Context) error {
	if err := s.AwaitConsistent(ctx); err != nil {
		return err
	}
	return s.collect(ctx, state.Retention{})
}

func (s *Server) collect(ctx context.Context, keep state.Retention) error {
	for _, command := range s.store.Snapshot().Garbage(time.Now(), keep) {
		if _, err := s.Write(ctx, command); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) collectPeriodically(ctx context.Context) {
	controller.Every(ctx, s.log, "collect garbage", s.config.GCInterval, func(ctx context.Context) error {
		return s.collect(ctx, s.config.Retention)
	})
}

// freeCooledAddresses frees each cooling address when its time comes.
func (s *Server) freeCooledAddresses(ctx context.Context) {
	loop := controller.Loop{
		Log: s.log, Goal: "free cooled addresses", Store: s.store, Topic: state.CoolingTopic, Backoff: retry.Backoff{Limit: time.Second},
	}
	loop.Run(ctx, func(ctx context.Context) (time.Time, error) {
		due, cooling := s.store.Snapshot().NextFreeAt()
		now := time.Now()
		switch {
		case !cooling:
			return time.Time{}, nil
		case due.After(now):
			return due, nil
		}
		return now, s.writeOnly(ctx, &state.EndCooling{Time: now.UnixNano()})
	})
}

// manageENIs runs the ENI controller, if the server has a cloud.
func (s *Server) manageENIs(ctx context.Context) {
	if s.config.Cloud == nil {
		return
	}
	eni.Run(ctx, eni.Config{
		Cloud: s.config.Cloud, Settings: s.config.CloudSettings, Store: s.store, Write: s.writeOnly,
		ConfirmLeading: s.AwaitConsistent, Log: s.log.Named("eni"),
	})
}

// writeOnly is Write for a controller that needs no result.
func (s *Server) writeOnly(ctx context.Context, command state.Command) error {
	_, err := s.Write(ctx, command)
	return err
}

// scrubStorage removes from this server's files the secrets that the state no longer has in the clear.
func (s *Server) scrubStorage(ctx context.Context) {
	loop := controller.Loop{
		Log: s.log, Goal: "erase old secrets from Raft's files", Store: s.store, Topic: state.KeysTopic,
		Settle:  time.Second,                                           // the leader's entries that seal secrets share one pass
		Backoff: retry.Backoff{First: time.Minute, Limit: time.Minute}, // each try writes a snapshot
	}
	retry.Sleep(ctx, loop.Settle)
	loop.Run(ctx, func(ctx context.Context) (time.Time, error) {
		return time.Time{}, s.consensus.Scrub(ctx, s.store.Snapshot().ExposedBefore())
	})
}
