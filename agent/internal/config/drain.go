package config

import (
	"time"

	"github.com/berth-scheduler/berth/client"
)

const drainKey = "client.drain_on_shutdown"

// drainOnShutdown is the rule of the block, which takes effect even if it is empty.
func (c *Config) drainOnShutdown(d *decoder, key string, v value) {
	if c.Client.DrainOnShutdown == nil {
		c.Client.DrainOnShutdown = &client.DrainConfig{Deadline: time.Hour}
	}
	drain := c.Client.DrainOnShutdown
	d.origins[drainKey] = v.at
	block(keys{
		"deadline":           duration(&drain.Deadline),
		"force":              boolean(&drain.Force),
		"ignore_system_jobs": boolean(&drain.IgnoreSystemJobs),
	})(d, key, v)
}

func (c *Config) checkDrain(d *decoder) {
	if c.Client.Enabled && c.Client.DrainOnShutdown != nil && !c.LeaveOnInterrupt && !c.LeaveOnTerminate {
		d.warn(drainKey, d.origins[drainKey],
			"%s applies only to a signal on which the agent leaves: set leave_on_terminate or leave_on_interrupt", drainKey)
	}
}
