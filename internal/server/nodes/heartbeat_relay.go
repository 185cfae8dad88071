package nodes

import (
	"context"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// heartbeatRelay is rpc.Heartbeat as a follower passes it on: at most once in each interval, all that
// have come meanwhile. They then share packets, and waking a server costs more than many heartbeats do.
type heartbeatRelay struct {
	leadership.Method[rpc.Credentials, rpc.Lease]
	interval time.Duration

	mu      sync.Mutex
	last    time.Time     // when some were passed on
	release chan struct{} // nil unless some wait
}

func newHeartbeatRelay(config HeartbeatConfig) *heartbeatRelay {
	return &heartbeatRelay{Method: rpc.Heartbeat, interval: min(100*time.Millisecond, config.MinTTL/100)}
}

func (r *heartbeatRelay) Call(ctx context.Context, leader *rpc.Client, credentials *rpc.Credentials) (*rpc.Lease, error) {
	if release := r.join(); release != nil {
		select {
		case <-release:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return r.Method.Call(ctx, leader, credentials)
}

// join returns what to wait for, or nil after a quiet interval.
func (r *heartbeatRelay) join() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.release != nil {
		return r.release
	}
	wait := r.interval - time.Since(r.last)
	if wait <= 0 {
		r.last = time.Now()
		return nil
	}
	r.release = make(chan struct{})
	time.AfterFunc(wait, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		close(r.release)
		r.release = nil
		r.last = time.Now()
	})
	return r.release
}
