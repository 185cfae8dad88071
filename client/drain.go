package client

import (
	"context"
	"time"
)

// DrainConfig says how a node drains itself.
type DrainConfig struct {
	// Deadline is how long allocations have to move before they are stopped. Force stops them at once.
	Deadline         time.Duration
	Force            bool
	IgnoreSystemJobs bool
}

// Drain empties the node, and returns when that is done or clearly overdue. Run must be under way.
// The next client makes the node eligible again, unless an operator has closed it.
func (c *Client) Drain(ctx context.Context, config DrainConfig) error {
	deadline := config.Deadline
	if config.Force {
		deadline = 0
	}
	// Ordinary jobs stop first, then system jobs, and plugins last.
	return c.uplink.Drain(ctx, deadline, deadline+3*c.longestStop()+teardownGrace, config.IgnoreSystemJobs)
}

// longestStop is the most that one allocation's shutdown delays and kill timeouts add up to.
func (c *Client) longestStop() (longest time.Duration) {
	for _, id := range c.fleet.Holding() {
		status, ok := c.fleet.Lookup(id)
		if !ok {
			continue
		}
		total := status.Group.ShutdownDelay
		for _, task := range status.Group.Tasks {
			total += task.ShutdownDelay + min(*task.KillTimeout, c.config.MaxKillTimeout)
		}
		longest = max(longest, total)
	}
	return longest
}
