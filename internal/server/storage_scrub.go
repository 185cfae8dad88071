package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	// scrubbedKey holds the last state.ExposedBefore that this server has acted on, beside Raft's term.
	scrubbedKey = "Scrubbed"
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
		if err := s.consensus.scrub(s.ctx, snapshot.ExposedBefore()); err == nil {
			seen = snapshot.IndexOf(state.KeysTopic)
		} else if s.ctx.Err() == nil {
			s.log.Warn("cannot yet erase old secrets from Raft's files; trying again", "error", err)
			pause(s.ctx, scrubRetryPause)
		}
	}
}

// scrub leaves nothing on disk of the entries and snapshots before an index, which is applied.
func (c *consensus) scrub(ctx context.Context, before uint64) error {
	logs := c.storage.logs
	if done, _ := logs.GetUint64([]byte(scrubbedKey)); before == 0 || done == before { // it is missing at first
		return nil
	}
	if c.storage.snapshots.newest().index < before {
		if err := await(ctx, c.raft.Snapshot()); err != nil && !errors.Is(err, raft.ErrNothingNewToSnapshot) {
			return err
		}
	}
	if c.storage.snapshots.newest().index < before {
		return fmt.Errorf("no snapshot reaches entry %d", before)
	}
	if err := errors.Join(c.storage.snapshots.removeBefore(before), logs.DeleteRange(0, before-1)); err != nil {
		return err
	}
	var failed error
	if err := logs.write(func() (fatal error) {
		failed, fatal = c.storage.file.rewrite()
		return fatal
	}); err != nil || failed != nil {
		return errors.Join(err, failed)
	}
	logs.log.Info("erased the secrets that were once in the clear from Raft's log and snapshots", "before_index", before)
	return logs.SetUint64([]byte(scrubbedKey), before)
}
