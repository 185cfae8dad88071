package server

import (
	"context"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// heartbeats holds each live node's deadline, in the leader's memory only.
type heartbeats struct {
	config    Config
	mu        sync.Mutex
	deadlines map[string]time.Time
}

func newHeartbeats(config Config, snapshot *state.Snapshot, now time.Time) *heartbeats {
	h := &heartbeats{config: config, deadlines: map[string]time.Time{}}
	for node := range snapshot.Nodes("") {
		if node.Status != structs.NodeStatusDown {
			h.deadlines[node.ID] = now
		}
	}
	deadline := now.Add(max(config.FailoverHeartbeatTTL, h.ttl()) + config.HeartbeatGrace)
	for id := range h.deadlines {
		h.deadlines[id] = deadline
	}
	return h
}

// ttl allows for nodes that beat twice per TTL.
func (h *heartbeats) ttl() time.Duration {
	paced := 2 * float64(len(h.deadlines)) / h.config.MaxHeartbeatsPerSecond
	return max(h.config.MinHeartbeatTTL, time.Duration(paced*float64(time.Second)))
}

// renew moves a node's deadline and returns its TTL.
func (h *heartbeats) renew(nodeID string, now time.Time) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	ttl := h.ttl()
	h.deadlines[nodeID] = now.Add(ttl + h.config.HeartbeatGrace)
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

// excuse moves every deadline by a time in which this server was not listening.
func (h *heartbeats) excuse(stall time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, deadline := range h.deadlines {
		h.deadlines[id] = deadline.Add(stall)
	}
}

func (s *Server) expireHeartbeats(ctx context.Context, beats *heartbeats) {
	period := min(time.Second, max(s.config.MinHeartbeatTTL/4, time.Millisecond))
	for {
		asleep := time.Now()
		if !pause(ctx, period) {
			return
		}
		now := time.Now()
		if stall := now.Sub(asleep) - period; stall > period {
			beats.excuse(stall)
		}
		late := beats.overdue(now)
		if len(late) == 0 {
			continue
		}
		s.log.Warn("marking nodes down for missed heartbeats", "count", len(late), "nodes", late[:min(len(late), 10)])
		if _, err := s.Write(ctx, &state.MarkNodesDown{Stamp: state.NewStamp(), NodeIDs: late}); err != nil {
			s.log.Error("cannot mark nodes down", "error", err)
			continue
		}
		beats.forget(late, now)
	}
}
