package config

import (
	"time"

	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

const drainKey = "client.drain_on_shutdown"

// drainOnShutdown is the rule of the block, which takes effect even if it is empty.
func (c *Config) drainOnShutdown(d *rule.Decoder, key string, v document.Value) {
	if c.Client.DrainOnShutdown == nil {
		c.Client.DrainOnShutdown = &client.DrainConfig{Deadline: time.Hour}
	}
	drain := c.Client.DrainOnShutdown
	d.Origins[drainKey] = v.At
	rule.Block(rule.Keys{
		"deadline":           rule.Duration(&drain.Deadline),
		"force":              rule.Bool(&drain.Force),
		"ignore_system_jobs": rule.Bool(&drain.IgnoreSystemJobs),
	})(d, key, v)
}

func (c *Config) checkDrain(d *rule.Decoder) {
	if c.Client.Enabled && c.Client.DrainOnShutdown != nil && !c.LeaveOnInterrupt && !c.LeaveOnTerminate {
		d.Warnf(drainKey, d.Origins[drainKey],
			"%s applies only to a signal on which the agent leaves: set leave_on_terminate or leave_on_interrupt", drainKey)
	}
}
