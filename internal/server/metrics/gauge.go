package metrics

import "github.com/prometheus/client_golang/prometheus"

func gauge[N int | int64 | uint64 | float64](desc *prometheus.Desc, value N, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}

func describe(out chan<- *prometheus.Desc, descs ...*prometheus.Desc) {
	for _, desc := range descs {
		out <- desc
	}
}
