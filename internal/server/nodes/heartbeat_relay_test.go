package nodes

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// leaderClock answers each heartbeat with the milliseconds since start.
type leaderClock struct {
	leadership.Method[rpc.Credentials, rpc.Lease]
	start time.Time
}

func (c leaderClock) Call(context.Context, *rpc.Client, *rpc.Credentials) (*rpc.Lease, error) {
	return &rpc.Lease{TTLMillis: time.Since(c.start).Milliseconds()}, nil
}

func TestAFollowerPassesHeartbeatsOnTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		relay := newHeartbeatRelay(HeartbeatConfig{MinTTL: 10 * time.Second})
		relay.Method = leaderClock{start: time.Now()}
		arrivals := []int{0, 10, 50, 99, 130, 1000}
		passed := make([]int64, len(arrivals))
		var beats sync.WaitGroup
		for i, arrival := range arrivals {
			beats.Go(func() {
				time.Sleep(time.Duration(arrival) * time.Millisecond)
				if lease, err := relay.Call(t.Context(), nil, nil); err == nil {
					passed[i] = lease.TTLMillis
				}
			})
		}
		beats.Wait()
		must.Eq(t, []int64{0, 100, 100, 100, 200, 1000}, passed)
	})
}
