package client

import (
	"context"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/client/internal/health/services"
	"github.com/berth-scheduler/berth/internal/resource/directory"
)

// keepServices returns what the runners tell of their allocations.
func (c *Client) keepServices() func(runner.Status) {
	c.services = services.New(services.Config{
		Node: c.node, Log: c.config.Logger.Named("services"),
		AwaitCallers: func(ctx context.Context, instances []directory.InstanceKey) {
			c.networking.link.AwaitWithdrawal(ctx, instances)
		},
		Restart: func(ctx context.Context, allocID, task, reason string, asFailure bool) error {
			return c.fleet.Restart(ctx, allocID, task, reason, asFailure)
		},
	})
	return c.services.Observe
}
