package config

import (
	"fmt"
	"math"
	"time"

	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// longestTimeout is about what the kernel can count in ticks of a millisecond.
const longestTimeout = 24 * 24 * time.Hour

func (c *Config) conntrackKeys() rule.Keys {
	return rule.Keys{
		"max":                     rule.Integer(&c.Client.Conntrack.Max, 0, math.MaxInt32),
		"tcp_established_timeout": rule.Set(&c.Client.Conntrack.TCPEstablishedTimeout, parseTimeout),
	}
}

func parseTimeout(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > longestTimeout || d%time.Second != 0 {
		return 0, fmt.Errorf(`%q is not a duration in whole seconds of at most 576h, such as "24h", or 0 to leave the setting alone`, text)
	}
	return d, nil
}
