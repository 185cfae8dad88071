package leadership

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const freshenTimeout = time.Second

// AwaitConsistent returns once the state has every write acknowledged so far. Only
// the leader can promise that.
func (t *Tracker) AwaitConsistent(ctx context.Context) error {
	term, err := t.AwaitLeading(ctx)
	if err != nil {
		return err
	}
	return t.config.Replica.Confirm(ctx, term.Ctx, term.Number)
}

// LastContact returns how stale the state may be: 0 on the leader.
func (t *Tracker) LastContact() time.Duration { return t.config.Replica.LastContact() }

// Freshen waits until the state has every write acknowledged so far, and reports
// whether it has. Without a leader that answers promptly, it gives up.
func (t *Tracker) Freshen(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, freshenTimeout)
	defer cancel()
	current, _ := t.get()
	if current.link == nil {
		return current.term != nil && t.AwaitConsistent(ctx) == nil
	}
	progress, err := rpc.ReadProgress.Call(ctx, current.link, &rpc.Empty{})
	if err != nil {
		return false
	}
	return t.config.Store.Wait(ctx, state.LogTopic, max(progress.Index, 1)-1).Index() >= progress.Index
}

// AnswerProgress is the leader's side of Freshen.
func (t *Tracker) AnswerProgress(ctx context.Context, peer *rpc.Peer, _ *rpc.Empty) (*rpc.Progress, error) {
	if !peer.IsServer() {
		return nil, errkind.New(errkind.Forbidden, "only a server may ask this")
	}
	if err := t.AwaitConsistent(ctx); err != nil {
		return nil, err
	}
	return &rpc.Progress{Index: t.config.Store.Snapshot().Index()}, nil
}
