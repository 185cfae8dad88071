package agent

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

// newMetrics returns the collectors of the agent's roles. Each does its work when scraped.
func (a *Agent) newMetrics() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(a.httpQuota)
	if a.server != nil {
		registry.MustRegister(a.gates.Collectors()...)
		registry.MustRegister(a.server.Collectors()...)
	}
	if a.client != nil {
		registry.MustRegister(a.client.NetworkMetrics()...)
	}
	if a.cloudCalls != nil {
		registry.MustRegister(a.cloudCalls)
	}
	if a.certificates != nil {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "berth_tls_certificate_expiry_timestamp_seconds", Help: "When the agent's certificate ends.",
		}, func() float64 { return float64(a.certificates.Certificate().NotAfter.Unix()) }))
	}
	return registry
}
