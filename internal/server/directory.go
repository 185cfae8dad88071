package server

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
)

// storeVirtualRanges makes this server's virtual_cidrs the cluster's, once the feature level allows.
// Ranges that are refused leave the cluster working with what it has.
func (s *Server) storeVirtualRanges(ctx context.Context) {
	ranges := s.config.VirtualRanges
	if ranges == nil {
		return
	}
	ctx, done := context.WithCancel(ctx)
	defer done()
	loop := controller.Loop{Log: s.log, Goal: "store virtual_cidrs", Store: s.store, Topic: state.DirectoryTopic}
	loop.Run(ctx, func(ctx context.Context) (time.Time, error) {
		snapshot := s.store.Snapshot()
		if !snapshot.Has(feature.Directory) {
			return time.Time{}, nil
		}
		if snapshot.VirtualRanges() != *ranges {
			err := s.writeOnly(ctx, &state.SetVirtualRanges{Ranges: *ranges})
			if kind := errkind.KindOf(err); kind == errkind.Conflict || kind == errkind.Invalid {
				s.log.Error("cannot apply virtual_cidrs; the stored ranges stay in force", "cause", err)
			} else if err != nil {
				return time.Time{}, err
			}
		}
		done()
		return time.Time{}, nil
	})
}
