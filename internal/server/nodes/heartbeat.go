package nodes

import (
	"context"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/controller"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// HeartbeatConfig says when a node is down. server.Config describes the settings.
type HeartbeatConfig struct {
	Grace, MinTTL, FailoverTTL time.Duration
	MaxPerSecond               float64
}

// heartbeats holds each live node's deadline, in the leader's memory only.
type heartbeats struct {
	config    HeartbeatConfig
	mu        sync.Mutex
	deadlines map[string]time.Time
}

func newHeartbeats(config HeartbeatConfig, snapshot *state.Snapshot, now time.Time) *heartbeats {
	h := &heartbeats{config: config, deadlines: map[string]time.Time{}}
	for node := range snapshot.Nodes("") {
		if node.Status != structs.NodeStatusDown {
			h.deadlines[node.ID] = now
		}
	}
	deadline := now.Add(max(config.FailoverTTL, h.ttl()) + config.Grace)
	for id := range h.deadlines {
		h.deadlines[id] = deadline
	}
	return h
}

// ttl allows for nodes that beat twice per TTL.
func (h *heartbeats) ttl() time.Duration {
	paced := 2 * float64(len(h.deadlines)) / h.config.MaxPerSecond
	return max(h.config.MinTTL, time.Duration(paced*float64(time.Second)))
}

// renew moves a node's deadline and returns its TTL.
func (h *heartbeats) renew(nodeID string, now time.Time) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	ttl := h.ttl()
	h.deadlines[nodeID] = now.Add(ttl + h.config.Grace)
	return ttl
}

// overdue returns the nodes that are past their deadline.
func (h *heartbeats) overdue(now time.Time) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var late []string
	for id, deadline := range h.deadlines {
		if now.After(deadline) {
			late = append(late, id)
		}
	}
	return late
}

// forget drops those of the nodes that have not been heard from since now.
func (h *heartbeats) forget(nodeIDs []string, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range nodeIDs {
		if now.After(h.deadlines[id]) {
			delete(h.deadlines, id)
		}
	}
}

// extend moves every deadline by a time in which this server was not listening.
func (h *heartbeats) extend(stall time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, deadline := range h.deadlines {
		h.deadlines[id] = deadline.Add(stall)
	}
}

// notReadyTTL has a node that is not ready yet register again soon.
const notReadyTTL = time.Second

func (s *Service) lease(node *structs.Node) *rpc.Lease {
	ttl := s.leading.Load().heartbeats.renew(node.ID, time.Now())
	if node.Status != structs.NodeStatusReady {
		ttl = min(ttl, notReadyTTL)
	}
	origin := s.config.Store.Snapshot().Cluster().Origin()
	return &rpc.Lease{TTLMillis: ttl.Milliseconds(), Region: s.config.Region, Servers: s.config.Roster.Peers(), Cluster: origin}
}

func (s *Service) heartbeat(_ context.Context, credentials *rpc.Credentials) (*rpc.Lease, error) {
	node, err := identify(s.config.Store.Snapshot(), credentials)
	if err != nil {
		return nil, err
	}
	if node.Status != structs.NodeStatusReady {
		return nil, errkind.New(errkind.NotFound, "node %s is %s and must register again", node.ID, node.Status)
	}
	return s.lease(node), nil
}

// ExpireHeartbeats is the leader's task to mark silent nodes down.
func (s *Service) ExpireHeartbeats(ctx context.Context) {
	beats, asleep := s.leading.Load().heartbeats, time.Now()
	period := min(500*time.Millisecond, max(s.config.Heartbeats.MinTTL/4, time.Millisecond))
	controller.Every(ctx, s.config.Log, "mark nodes down", period, func(ctx context.Context) error {
		defer func() { asleep = time.Now() }()
		now := time.Now()
		if stall := now.Sub(asleep) - period; stall > period {
			beats.extend(stall)
		}
		late := beats.overdue(now)
		if len(late) == 0 {
			return nil
		}
		s.config.Log.Warn("marking nodes down for missed heartbeats", "count", len(late), "nodes", late[:min(len(late), 10)])
		if _, err := s.config.Write(ctx, &state.MarkNodesDown{Stamp: state.NewStamp(), NodeIDs: late}); err != nil {
			return err
		}
		beats.forget(late, now)
		return nil
	})
}
