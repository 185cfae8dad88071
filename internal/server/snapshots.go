package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/version"
	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/snapshot"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// Archive is a saved state, ready to be sent. The caller closes it.
type Archive struct {
	io.ReadCloser
	Size   int64
	Index  uint64
	SHA256 []byte
}

// SaveSnapshot archives State as it is.
func (s *Server) SaveSnapshot() (*Archive, error) {
	saved, hash := s.store.Snapshot(), sha256.New()
	if saved.Cluster().ID == "" {
		return nil, errkind.New(errkind.Unavailable, "this server has no state to save until it has heard from a leader")
	}
	meta := snapshot.Meta{Term: s.consensus.Term(), BerthVersion: version.Number}
	file, size, err := snapshot.Spool(s.config.DataDir, func(w io.Writer) error {
		return snapshot.Write(io.MultiWriter(w, hash), saved, meta, s.config.DataDir)
	})
	if err != nil {
		return nil, err
	}
	return &Archive{file, size, saved.Index(), hash.Sum(nil)}, nil
}

// RestoreSnapshot replaces the state of the whole cluster with an archive's. An
// archive that cannot be read changes nothing.
func (s *Server) RestoreSnapshot(ctx context.Context, archive io.Reader) error {
	restored, meta, err := snapshot.Read(archive, s.config.DataDir)
	if _, local := errors.AsType[*fs.PathError](err); local {
		return errkind.New(errkind.Unavailable, "cannot unpack the snapshot on server %q: %w", s.config.Name, err)
	}
	if err != nil {
		return errkind.New(errkind.Invalid, "%w", err)
	}
	// A plan made from the old state must not be applied to the new.
	return s.exclusively(ctx, func(ctx context.Context) error {
		if err := s.consensus.Barrier(ctx); err != nil {
			return consensus.ErrNotLeader
		}
		current := s.store.Snapshot().Cluster()
		if err := s.Roster.RequireLevel(restored.Snapshot().Level(), "the snapshot"); err != nil {
			return err
		}
		index := max(s.consensus.Indexes().Stored, meta.Index) + 1
		restored.Apply(state.Entry{Index: index, Command: &state.MarkRestored{Time: time.Now().UnixNano(), ClusterID: current.ID}})
		// A cluster's level never falls, or a write on its way to the log could be above it.
		restored.Apply(state.Entry{Index: index, Command: &state.SetCluster{Cluster: state.Cluster{FeatureLevel: current.FeatureLevel}}})
		file, size, err := snapshot.Spool(s.config.DataDir, restored.Snapshot().Save)
		if err != nil {
			return err
		}
		defer file.Close()
		s.log.Warn("restoring a snapshot", "saved_at_index", meta.Index)
		if err := s.consensus.Restore(index, size, file); err != nil {
			return errkind.New(errkind.Unavailable, "the snapshot may not have been restored: %w", err)
		}
		return nil
	})
}
