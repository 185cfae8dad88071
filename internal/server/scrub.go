package server

import (
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	// scrubPause lets the leader's entries that seal secrets share one scrubbing.
	scrubPause = time.Second
	// scrubRetryPause is long, since each try writes a snapshot.
	scrubRetryPause = time.Minute
)

// scrubStorage removes from this server's files the secrets that the state no longer has in the clear.
func (s *Server) scrubStorage() {
	for seen := uint64(0); s.ctx.Err() == nil; {
		s.store.Wait(s.ctx, state.KeysTopic, seen)
		if !pause(s.ctx, scrubPause) {
			return
		}
		snapshot := s.store.Snapshot()
		if err := s.consensus.Scrub(s.ctx, snapshot.ExposedBefore()); err == nil {
			seen = snapshot.IndexOf(state.KeysTopic)
		} else if s.ctx.Err() == nil {
			s.log.Warn("cannot yet erase old secrets from Raft's files; trying again", "error", err)
			pause(s.ctx, scrubRetryPause)
		}
	}
}
