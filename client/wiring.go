package client

import (
	"context"
	"net"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/hidden"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// wiring is what the agent needs of a client, and an embedder does not.
type wiring struct {
	// DialServerAPI opens a connection to the HTTP API of the current server.
	DialServerAPI func(context.Context) (net.Conn, error)
	// LookupService asks a server for a service's registrations, healthy or not. The
	// name may be in upper or lower case. Their Meta is left out.
	LookupService func(ctx context.Context, namespace, name string) ([]*structs.ServiceRegistration, error)
	// NetworkMetrics collects the connection tracking table's usage.
	NetworkMetrics prometheus.Collector
}

type forAgent = hidden.Parts[wiring]

func (c *Client) wire() {
	c.forAgent = hidden.Hide(wiring{DialServerAPI: c.rpc.DialHTTP, LookupService: c.uplink.LookupService, NetworkMetrics: c.networking.conntrack})
}
