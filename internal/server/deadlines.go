package server

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/server/controller/timer"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const deadlineTick = 250 * time.Millisecond

func (s *Server) enforceDeadlines(ctx context.Context) {
	var watch timer.Watch
	for pause(ctx, deadlineTick) {
		for _, command := range watch.Due(s.store.Snapshot(), time.Now(), state.NewStamp) {
			if _, err := s.Write(ctx, command); err != nil && ctx.Err() == nil {
				s.log.Warn("cannot act on a deadline yet", "error", err)
			}
		}
	}
}
