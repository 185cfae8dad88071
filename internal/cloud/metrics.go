package cloud

import "github.com/prometheus/client_golang/prometheus"

// Metrics counts a provider's calls. It is a prometheus.Collector.
type Metrics struct {
	calls     *prometheus.CounterVec
	throttled prometheus.Counter
}

// NewMetrics returns counters at zero.
func NewMetrics() *Metrics {
	return &Metrics{
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "berth_cloud_calls_total", Help: "Requests sent to the cloud, by action and outcome.",
		}, []string{"action", "outcome"}),
		throttled: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "berth_cloud_throttled_total", Help: "Requests that the cloud turned away for their rate.",
		}),
	}
}

// Count records one request and how it ended.
func (m *Metrics) Count(action string, err error) {
	outcome := "ok"
	if FaultOf(err) == Throttled {
		outcome = "throttled"
		m.throttled.Inc()
	} else if err != nil {
		outcome = "error"
	}
	m.calls.WithLabelValues(action, outcome).Inc()
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	m.calls.Describe(out)
	m.throttled.Describe(out)
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	m.calls.Collect(out)
	m.throttled.Collect(out)
}
