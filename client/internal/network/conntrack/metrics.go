package conntrack

import "github.com/prometheus/client_golang/prometheus"

var gauges = map[string]*prometheus.Desc{
	countFile: prometheus.NewDesc("berth_client_conntrack_entries", "Connections in the kernel's tracking table.", nil, nil),
	maxFile:   prometheus.NewDesc("berth_client_conntrack_max_entries", "Connections that the kernel's tracking table can hold.", nil, nil),
}

// Describe implements prometheus.Collector.
func (k *Keeper) Describe(out chan<- *prometheus.Desc) {
	for _, gauge := range gauges {
		out <- gauge
	}
}

// Collect reports the table's usage, or nothing while the kernel has no table.
func (k *Keeper) Collect(out chan<- prometheus.Metric) {
	for file, gauge := range gauges {
		if value, err := k.read(file); err == nil {
			out <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, float64(value))
		}
	}
}
