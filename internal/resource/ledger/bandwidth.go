package ledger

import (
	"fmt"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// A link carries its speed in each direction at once, so each has a row.
const ingress, egress = "ingress", "egress"

var directions = []string{ingress, egress}

var bandwidthSpec = Spec{
	Name: "bandwidth", Unit: "Mbit/s", Heading: "Bandwidth", Of: "direction",
	Metric: "berth_nodes_bandwidth_mbits", Help: "The bandwidth that allocations can reserve on schedulable nodes.",
	Reason: structs.ReasonBandwidthExhausted,
	Shortage: func(missing Amount) string {
		return fmt.Sprintf("less than %d Mbit/s of %s bandwidth is free", missing.Quantity, missing.Row.Of)
	},
	Remedy: makeRoom + "; a node offers its network_speed, if its kernel has sch_tbf, ifb and act_mirred",
	rows: func(node *structs.Node) []string {
		if linkSpeed(node) == 0 {
			return nil
		}
		return directions
	},
	limit: func(node *structs.Node, _ string) int64 { return linkSpeed(node) },
}

func linkSpeed(node *structs.Node) int64 {
	if link := node.Network(structs.NetworkModeHost); link != nil && node.Attributes[structs.AttributeShapes] == "true" {
		return int64(link.MBits)
	}
	return 0
}

// reserveBandwidth adds a network's rates, rounded up to whole Mbit/s.
func reserveBandwidth(resources *structs.AllocatedResources, rates structs.Rates) {
	const mbit = 1_000_000
	resources.IngressMBits += (rates.Ingress + mbit - 1) / mbit
	resources.EgressMBits += (rates.Egress + mbit - 1) / mbit
}

func (a Amounts) plusBandwidth(resources *structs.AllocatedResources) Amounts {
	if resources.IngressMBits == 0 && resources.EgressMBits == 0 {
		return a
	}
	return a.plus(Row{Bandwidth, ingress}, resources.IngressMBits).plus(Row{Bandwidth, egress}, resources.EgressMBits)
}
