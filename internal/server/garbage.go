package server

import (
	"context"
	"time"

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
	for pause(ctx, s.config.GCInterval) {
		if err := s.collect(ctx, s.config.Retention); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot collect garbage", "error", err)
		}
	}
}
