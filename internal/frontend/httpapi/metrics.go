package httpapi

import (
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	model "github.com/prometheus/client_model/go"

	"github.com/berth-scheduler/berth/internal/api"
)

// readMetrics leaves out what a collector fails to give, and serves the rest.
func (h *handler) readMetrics(r *request) error {
	switch format := r.query.Get("format"); format {
	case "prometheus":
		promhttp.HandlerFor(h.Metrics, promhttp.HandlerOpts{
			ErrorHandling: promhttp.ContinueOnError,
			ErrorLog:      h.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
		}).ServeHTTP(r.w, r.Request)
		return nil
	case "", "json":
		families, err := h.Metrics.Gather()
		if err != nil {
			h.Logger.Warn("some metrics are missing", "error", err)
		}
		return r.reply(showMetrics(families, time.Now()))
	default:
		return invalid("parameter format=%q is not prometheus or json", format)
	}
}

func showMetrics(families []*model.MetricFamily, now time.Time) api.Metrics {
	shown := api.Metrics{
		Timestamp: now.UTC().Truncate(time.Second).String(),
		Gauges:    []api.Gauge{}, Points: []struct{}{}, Counters: []api.Tally{}, Samples: []api.Tally{},
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			name, labels := family.GetName(), map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			tally := func(count uint64, sum float64) api.Tally {
				return api.Tally{Name: name, Count: count, Sum: sum, Labels: labels}
			}
			switch family.GetType() {
			case model.MetricType_GAUGE:
				shown.Gauges = append(shown.Gauges, api.Gauge{Name: name, Value: metric.GetGauge().GetValue(), Labels: labels})
			case model.MetricType_UNTYPED:
				shown.Gauges = append(shown.Gauges, api.Gauge{Name: name, Value: metric.GetUntyped().GetValue(), Labels: labels})
			case model.MetricType_COUNTER:
				total := metric.GetCounter().GetValue()
				shown.Counters = append(shown.Counters, tally(uint64(total), total))
			case model.MetricType_SUMMARY:
				shown.Samples = append(shown.Samples, tally(metric.GetSummary().GetSampleCount(), metric.GetSummary().GetSampleSum()))
			case model.MetricType_HISTOGRAM, model.MetricType_GAUGE_HISTOGRAM:
				shown.Samples = append(shown.Samples, tally(metric.GetHistogram().GetSampleCount(), metric.GetHistogram().GetSampleSum()))
			}
		}
	}
	return shown
}
