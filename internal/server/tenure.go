package server

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/rpc"
)

const (
	freshenPatience = time.Second
	freshenPause    = 5 * time.Millisecond
)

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

// Freshen waits until a follower's State is as new as its leader's is now. It
// promises nothing: without a leader that answers promptly, it gives up.
func (s *Server) Freshen(ctx context.Context) {
	current, _ := s.office.get()
	if current.link == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, freshenPatience)
	defer cancel()
	progress, err := rpc.ReadProgress.Call(ctx, current.link, &rpc.Empty{})
	for err == nil && s.store.Snapshot().Index() < progress.Index {
		if !pause(ctx, freshenPause) {
			return
		}
	}
}

func (s *Server) tellProgress(_ context.Context, peer *rpc.Peer, _ *rpc.Empty) (*rpc.Progress, error) {
	if !peer.IsServer() {
		return nil, refusal.New(refusal.Forbidden, "only a server may ask this")
	}
	return &rpc.Progress{Index: s.store.Snapshot().Index()}, nil
}
