package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	nodeCount = prometheus.NewDesc("berth_nodes", "Nodes, by status.", []string{"status"}, nil)

	byZone       = []string{"zone", "state"}
	nodeCapacity = map[ledger.Kind]*prometheus.Desc{
		ledger.CPU:    prometheus.NewDesc("berth_nodes_cpu_mhz", "The CPU of schedulable nodes.", byZone, nil),
		ledger.Memory: prometheus.NewDesc("berth_nodes_memory_bytes", "The memory of schedulable nodes.", byZone, nil),
		ledger.ENIs:   prometheus.NewDesc("berth_nodes_enis", "The ENIs of schedulable, managed nodes.", byZone, nil),
		ledger.Slots:  prometheus.NewDesc("berth_nodes_attachment_slots", "The attachment slots of schedulable nodes that have a limit.", byZone, nil),
		ledger.PluginSlots: prometheus.NewDesc("berth_nodes_plugin_slots",
			"The volumes that a CSI plugin can attach to schedulable nodes, where it has a limit.", []string{"zone", "state", "plugin"}, nil),
	}
)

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
		for _, row := range rowsOf(node) {
			if used, limit := account.Used(row), ledger.Limit(node, row); limit != ledger.Unlimited {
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
		switch s.Kind {
		case ledger.PluginSlots:
			labels = append(labels, s.Network)
		case ledger.Memory:
			sum *= 1 << 20
		}
		out <- gauge(nodeCapacity[s.Kind], sum, labels...)
	}
}

func rowsOf(node *structs.Node) []ledger.Row {
	rows := []ledger.Row{{Kind: ledger.CPU}, {Kind: ledger.Memory}, {Kind: ledger.Slots}}
	if node.ENI != nil && node.Managed {
		rows = append(rows, ledger.Row{Kind: ledger.ENIs})
	}
	for _, plugin := range node.CSIPlugins {
		rows = append(rows, ledger.Row{Kind: ledger.PluginSlots, Network: plugin.ID})
	}
	return rows
}
