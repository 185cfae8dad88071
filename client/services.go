package client

import (
	"context"

	"github.com/berth-scheduler/berth/client/internal/runner"
	"github.com/berth-scheduler/berth/client/internal/services"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// keepServices returns what the runners tell of their allocations.
func (c *Client) keepServices() func(runner.Status) {
	c.services = services.New(services.Config{
		Node: c.node, Log: c.config.Logger.Named("services"),
		Restart: func(ctx context.Context, allocID, task, reason string, asFailure bool) error {
			return c.fleet.Restart(ctx, allocID, task, reason, asFailure)
		},
	})
	return c.services.Observe
}

// LookupService asks a server for a service's registrations, healthy or not. The
// name may be in upper or lower case. Their Meta is left out.
func (c *Client) LookupService(ctx context.Context, namespace, name string) ([]*structs.ServiceRegistration, error) {
	return c.uplink.LookupService(ctx, namespace, name)
}
