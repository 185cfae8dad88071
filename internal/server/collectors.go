package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/server/metrics"
)

// Collectors returns the server's metrics, for a registry.
func (s *Server) Collectors() []prometheus.Collector {
	return append(s.plans.Collectors(), s.rpc.NodeConnections(),
		metrics.Addresses{Store: s.store, Servers: s.ServerAddresses}, metrics.Backlog{Store: s.store}, metrics.Nodes{Store: s.store},
		metrics.Raft{Replica: s.consensus})
}
