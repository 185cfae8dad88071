package client

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/client/internal/network"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// tryPolicy has one outcome for all the clients of a process.
var tryPolicy = sync.OnceValue(network.TryPolicy)

// enforcePolicy tells the servers whether the node can enforce network policies, and does so if it can.
func (c *Client) enforcePolicy() {
	attributes := map[string]string{structs.AttrNetworkPolicy: "true"}
	if err := tryPolicy(); err != nil {
		attributes = map[string]string{structs.AttrNetworkPolicy: "false", structs.AttrNetworkPolicy + ".problem": err.Error()}
	} else {
		c.networking.mirror.Subscribe("network policy", func(update *directory.Update) error {
			return c.networking.manager.Enforce(c.credentials.NodeID, update)
		})
	}
	c.watcher.Report("network policy", fingerprint.Layer{Attributes: attributes})
}

func (c *Client) dropsOf(allocID string) (ingress, egress uint64, enforced bool) {
	drops, enforced := c.networking.manager.Drops()[allocID]
	return drops.In, drops.Out, enforced
}

var droppedPackets = prometheus.NewDesc("berth_client_policy_dropped_packets_total",
	"Packets of an allocation that network policy has dropped.",
	[]string{"namespace", "job", "group", "alloc_id", "direction"}, nil)

// collectDrops leaves out the counts that are 0, so that most allocations cost no series.
func (c *Client) collectDrops(out chan<- prometheus.Metric) {
	for allocID, drops := range c.networking.manager.Drops() {
		status, known := c.fleet.Lookup(allocID)
		for direction, count := range map[string]uint64{"ingress": drops.In, "egress": drops.Out} {
			if alloc := status.Alloc; known && count > 0 {
				out <- prometheus.MustNewConstMetric(droppedPackets, prometheus.CounterValue, float64(count),
					alloc.Namespace, alloc.JobID, alloc.TaskGroup, allocID, direction)
			}
		}
	}
}
