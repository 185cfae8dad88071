package agent

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/berth-scheduler/berth/internal/server/metrics"
)

// newMetrics returns the collectors of the agent's roles. Each does its work when scraped.
func (a *Agent) newMetrics() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if a.server != nil {
		registry.MustRegister(metrics.Addresses{Store: a.server.State()})
	}
	if a.client != nil {
		registry.MustRegister(a.client.NetworkMetrics())
	}
	if a.cloudCalls != nil {
		registry.MustRegister(a.cloudCalls)
	}
	return registry
}
