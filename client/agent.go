package client

import (
	"context"
	"net"

	"github.com/prometheus/client_golang/prometheus"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// DialServerAPI opens a connection to the HTTP API of the current server.
func (c *Client) DialServerAPI(ctx context.Context) (net.Conn, error) { return c.rpc.DialHTTP(ctx) }

// LookupService asks a server what it knows of a service. The
// name may be in upper or lower case. The instances' Meta is left out.
func (c *Client) LookupService(ctx context.Context, namespace, name string) (structs.KnownService, error) {
	return c.uplink.LookupService(ctx, namespace, name)
}

// NetworkMetrics collects the connection tracking table's usage, and what network policy has dropped.
func (c *Client) NetworkMetrics() []prometheus.Collector {
	return []prometheus.Collector{c.networking.conntrack, prometheus.CollectorFunc(c.collectDrops)}
}
