package loadshed

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// usage is the metrics of one limit.
type usage struct {
	name                  string
	capacity              int64
	used, queued, refused atomic.Int64
}

func (u *usage) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(u, descriptions)
}

func (u *usage) Collect(metrics chan<- prometheus.Metric) {
	report := func(name, help string, kind prometheus.ValueType, value int64) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, prometheus.Labels{"limit": u.name}), kind, float64(value))
	}
	report("berth_limit_capacity", "How much a limit allows at once.", prometheus.GaugeValue, u.capacity)
	report("berth_limit_used", "How much of a limit is taken.", prometheus.GaugeValue, u.used.Load())
	report("berth_limit_queued", "Requests that wait for room under a limit.", prometheus.GaugeValue, u.queued.Load())
	report("berth_limit_refused_total", "Requests or connections that a limit has turned away.", prometheus.CounterValue, u.refused.Load())
}
