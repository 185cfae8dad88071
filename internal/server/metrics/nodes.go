package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	nodeCount    = prometheus.NewDesc("berth_nodes", "Nodes, by status.", []string{"status"}, nil)
	nodeCapacity = capacityDescs()
)

func capacityDescs() map[ledger.Kind]*prometheus.Desc {
	descs := map[ledger.Kind]*prometheus.Desc{}
	for kind, spec := range ledger.Kinds {
		labels := []string{"zone", "state"}
		if spec.Of != "" {
			labels = append(labels, spec.Of)
		}
		if spec.Metric != "" {
			descs[ledger.Kind(kind)] = prometheus.NewDesc(spec.Metric, spec.Help, labels, nil)
		}
	}
	return descs
}

// Nodes collects the number of nodes and what they offer. It sums by zone, so
// that the number of series does not grow with the cluster.
type Nodes struct{ Store *state.Store }

// Describe implements prometheus.Collector.
func (Nodes) Describe(out chan<- *prometheus.Desc) {
	out <- nodeCount
	for _, desc := range nodeCapacity {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (n Nodes) Collect(out chan<- prometheus.Metric) {
	type series struct {
		ledger.Row
		zone, state string
	}
	snapshot, sums := n.Store.Snapshot(), map[series]float64{}
	counts := map[string]int{structs.NodeStatusInitializing: 0, structs.NodeStatusReady: 0, structs.NodeStatusDown: 0}
	for node := range snapshot.Nodes("") {
		counts[node.Status]++
		if !node.Schedulable() {
			continue
		}
		account := snapshot.Account(node.ID)
		for row, limit := range ledger.Offered(node) {
			if nodeCapacity[row.Kind] != nil {
				used := account.Used(row)
				sums[series{row, node.Zone, "used"}] += float64(used)
				sums[series{row, node.Zone, "free"}] += float64(max(limit-used, 0))
			}
		}
	}
	for status, count := range counts {
		out <- gauge(nodeCount, count, status)
	}
	for s, sum := range sums {
		labels := []string{s.zone, s.state}
		if ledger.Kinds[s.Kind].Of != "" {
			labels = append(labels, s.Of)
		}
		if ledger.Kinds[s.Kind].Unit == "MiB" {
			sum *= 1 << 20 // Prometheus counts in bytes.
		}
		out <- gauge(nodeCapacity[s.Kind], sum, labels...)
	}
}
