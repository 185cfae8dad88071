package loadshed

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const (
	// queueTimeout is how long a request waits for room.
	queueTimeout = 5 * time.Second
	// queueFactor times as many requests may wait as may run.
	queueFactor = 16

	// defaultWrites is half of one batch of Raft's, so a node's report seldom waits for more than one.
	defaultWrites      = 128
	defaultCostlyReads = 64
	defaultWaits       = 16_384
	bodyBytes          = 128 << 20
	bodyQueue          = 256
	snapshots          = 2
)

// Gate bounds one kind of work. What does not fit waits briefly, in order of arrival.
type Gate struct {
	usage
	room      *semaphore.Weighted
	maxQueued int64
	full      error
}

func newGate(name string, capacity, maxQueued int, cause string) *Gate {
	return &Gate{
		usage: usage{name: name, capacity: int64(capacity)}, room: semaphore.NewWeighted(int64(capacity)), maxQueued: int64(maxQueued),
		full: errkind.New(errkind.Overloaded, "the server is overloaded with %s: nothing was changed, so try again shortly", cause),
	}
}

// Enter takes an amount, which Leave gives back. Its error is errkind.Overloaded.
func (g *Gate) Enter(ctx context.Context, amount int64) error {
	if !g.room.TryAcquire(amount) && !g.queue(ctx, amount) {
		g.refused.Add(1)
		return g.full
	}
	g.used.Add(amount)
	return nil
}

func (g *Gate) queue(ctx context.Context, amount int64) bool {
	defer g.queued.Add(-1)
	if g.queued.Add(1) > g.maxQueued {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	return g.room.Acquire(ctx, amount) == nil
}

// Leave gives back all or part of what Enter took.
func (g *Gate) Leave(amount int64) {
	g.used.Add(-amount)
	g.room.Release(amount)
}

// Gates bound the work of an agent's API. Each kind has its own, so that none starves another.
type Gates struct {
	Writes      *Gate
	CostlyReads *Gate
	// Waits has no queue, since it holds what takes minutes.
	Waits     *Gate
	Snapshots *Gate
	// Bodies counts bytes.
	Bodies *Gate

	cores chan struct{}
}

// Gates returns the gates of one agent.
func (l Limits) Gates() *Gates {
	writes, reads := cmp.Or(l.Writes, defaultWrites), cmp.Or(l.CostlyReads, defaultCostlyReads)
	return &Gates{
		Writes:      newGate("writes", writes, queueFactor*writes, "writes (limits.http_max_writes)"),
		CostlyReads: newGate("costly_reads", reads, queueFactor*reads, "long lists and dry runs (limits.http_max_costly_reads)"),
		Waits:       newGate("waits", cmp.Or(l.Waits, defaultWaits), 0, "blocking queries and streams (limits.http_max_waits)"),
		Snapshots:   newGate("snapshots", snapshots, queueFactor*snapshots, "snapshots"),
		Bodies:      newGate("body_bytes", bodyBytes, bodyQueue, "large requests"),
		cores:       make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
}

// TakeCore waits until a processor is free of long computations, for one more.
// Go shares processors evenly, so a heartbeat would otherwise wait for every list
// under way. The caller has passed a gate, which bounds how many wait here, and
// must wait for nothing else before it calls LeaveCore.
func (g *Gates) TakeCore() { g.cores <- struct{}{} }

// LeaveCore ends what TakeCore began.
func (g *Gates) LeaveCore() { <-g.cores }

// Collectors returns the gates' metrics, for a registry.
func (g *Gates) Collectors() []prometheus.Collector {
	return []prometheus.Collector{g.Writes, g.CostlyReads, g.Waits, g.Snapshots, g.Bodies}
}
