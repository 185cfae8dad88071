package config

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

// mostAtOnce keeps a limit, with its queue, within any integer.
const mostAtOnce = 1 << 24

func (c *Config) limitsKeys() rule.Keys {
	l := &c.Limits
	return rule.Keys{
		"http_max_conns_per_client": rule.Set(&l.HTTPConnsPerClient, parseConnections),
		"rpc_max_conns_per_client":  rule.Set(&l.RPCConnsPerClient, parseConnections),
		"https_handshake_timeout":   rule.Set(&l.HTTPSHandshakeTimeout, parseHandshakeTimeout),
		"rpc_handshake_timeout":     rule.Set(&l.RPCHandshakeTimeout, parseHandshakeTimeout),

		"http_max_writes":       rule.Integer(&l.Writes, 1, mostAtOnce),
		"http_max_costly_reads": rule.Integer(&l.CostlyReads, 1, mostAtOnce),
		"http_max_waits":        rule.Integer(&l.Waits, 1, mostAtOnce),
	}
}

func parseConnections(text string) (int, error) {
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 {
		return 0, fmt.Errorf("%q is not a number of connections, or 0 for no limit", text)
	}
	return cmp.Or(count, loadshed.Off), nil
}

func parseHandshakeTimeout(text string) (time.Duration, error) {
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout < 0 {
		return 0, fmt.Errorf(`%q is not a duration such as "5s", or 0 for no limit`, text)
	}
	return cmp.Or(timeout, loadshed.Off), nil
}
