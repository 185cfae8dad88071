package server

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const freshenPatience = time.Second

// WhileLeading returns a context that also ends when this server stops leading.
func (s *Server) WhileLeading(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	current, _ := s.office.get()
	if current.duties == nil {
		cancel()
		return ctx, cancel
	}
	stop := context.AfterFunc(current.duties.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Freshen waits until State has every write acknowledged so far, and reports
// whether it has. Without a leader that answers promptly, it gives up.
func (s *Server) Freshen(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, freshenPatience)
	defer cancel()
	current, _ := s.office.get()
	if current.link == nil {
		return current.duties != nil && s.AwaitConsistent(ctx) == nil
	}
	progress, err := rpc.ReadProgress.Call(ctx, current.link, &rpc.Empty{})
	if err != nil {
		return false
	}
	return s.store.Wait(ctx, state.LogTopic, max(progress.Index, 1)-1).Index() >= progress.Index
}

func (s *Server) tellProgress(ctx context.Context, peer *rpc.Peer, _ *rpc.Empty) (*rpc.Progress, error) {
	if !peer.IsServer() {
		return nil, errkind.New(errkind.Forbidden, "only a server may ask this")
	}
	if err := s.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	return &rpc.Progress{Index: s.store.Snapshot().Index()}, nil
}
