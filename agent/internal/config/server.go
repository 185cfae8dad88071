package config

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// maxServers bounds bootstrap_expect. Every write waits for most of the servers.
const maxServers = 15

// Server is the server block. The agent adds what comes from outside the block.
type Server struct {
	Enabled       bool
	CloudBlock    *cloud.Settings // nil if there is none
	NoEventStream bool
	server.Config

	authoritativeRegion string
}

func (c *Config) serverKeys() rule.Keys {
	s := &c.Server
	join := addressList(&s.RetryJoin)
	return rule.Keys{
		"enabled":  rule.Bool(&s.Enabled),
		"data_dir": rule.Set(&s.DataDir, parsePath),

		"bootstrap_expect":  rule.Integer(&s.BootstrapExpect, 0, maxServers),
		"retry_join":        join,
		"start_join":        join,
		"server_join":       joinBlock(join),
		"non_voting_server": absent("every server votes once it has caught up; remove the key"),

		"raft_multiplier":         rule.Integer(&s.RaftMultiplier, 1, 10),
		"raft_snapshot_interval":  rule.Duration(&s.SnapshotInterval),
		"raft_snapshot_threshold": rule.Integer(&s.SnapshotThreshold, 1, math.MaxInt32),
		"raft_trailing_logs":      rule.Integer(&s.TrailingLogs, 1, math.MaxInt32),

		"heartbeat_grace":           rule.Duration(&s.HeartbeatGrace),
		"min_heartbeat_ttl":         rule.Duration(&s.MinHeartbeatTTL),
		"failover_heartbeat_ttl":    rule.Duration(&s.FailoverHeartbeatTTL),
		"max_heartbeats_per_second": rule.Set(&s.MaxHeartbeatsPerSecond, parseRate),

		"max_pending_jobs": rule.Integer(&s.MaxPendingJobs, 1, math.MaxInt32),

		"job_gc_interval":         rule.Duration(&s.GCInterval),
		"job_gc_threshold":        rule.Duration(&s.Retention.Jobs),
		"eval_gc_threshold":       rule.Duration(&s.Retention.Evals),
		"batch_eval_gc_threshold": rule.Duration(&s.Retention.BatchEvals),
		"deployment_gc_threshold": rule.Duration(&s.Retention.Deployments),
		"node_gc_threshold":       rule.Duration(&s.Retention.Nodes),
		"acl_token_gc_threshold":  rule.Duration(&s.Retention.Tokens),

		"oidc_issuer":                 rule.Set(&s.Keyring.OIDCIssuer, parseIssuer),
		"signing_algorithm":           rule.Set(&s.Keyring.Algorithm, parseAlgorithm),
		"keyring_key_file":            rule.Set(&s.Keyring.KeyFile, parsePath),
		"root_key_rotation_threshold": rule.Set(&s.Keyring.RotationThreshold, parseRotation),
		"root_key_gc_threshold":       rule.Duration(&s.Keyring.GCThreshold),
		"root_key_gc_interval":        rule.Duration(&s.Keyring.GCInterval),

		"cluster_network": c.clusterNetwork,
		"virtual_cidrs":   c.virtualCIDRs,
		"cloud":           awsBlock(c.serverCloudKeys),

		"client_introduction": s.clientIntroduction,
		"enable_event_broker": rule.Parsed(rule.ParseBool, func(enabled bool) { s.NoEventStream = !enabled }),
	}.And(s.jobKeys()).And(s.nomadsKeys())
}

func (c *Config) autopilotKeys() rule.Keys {
	return rule.Keys{
		"cleanup_dead_servers": rule.Parsed(rule.ParseBool, func(clean bool) { c.Server.KeepDeadServers = !clean }),
		"min_quorum":           rule.Integer(&c.Server.MinQuorum, 0, maxServers),
		"max_trailing_logs":    rule.Integer(&c.Server.MaxVoterLag, 1, math.MaxInt32),
	}.With(ignored("a server gets its vote once it answers and has caught up"), "last_contact_threshold server_stabilization_time").
		With(unused, "disable_upgrade_migration enable_custom_upgrades enable_redundancy_zones")
}

// addressList is the rule of a list of servers' RPC addresses.
func addressList(target *[]string) rule.Rule {
	return rule.Each(rule.Parsed(parseServer, func(address string) {
		if !slices.Contains(*target, address) {
			*target = append(*target, address)
		}
	}))
}

func joinBlock(join rule.Rule) rule.Rule {
	return rule.Block(rule.Keys{"retry_join": join, "start_join": join}.With(ignored(triesForEver), "retry_max retry_interval"))
}

// checkServer looks for settings with which a cluster could never form, or would be frail.
func (c *Config) checkServer(d *rule.Decoder) {
	c.checkRegions(d)
	c.Server.checkPriorities(d)
	c.Server.checkIntroduction(d)
	c.checkKeyFile(d)
	if expect := c.Server.BootstrapExpect; expect > 0 && expect%2 == 0 {
		d.Warnf("server.bootstrap_expect", d.Origins["server.bootstrap_expect"],
			"%d servers survive no more failures than %d: set bootstrap_expect to an odd number", expect, expect-1)
	}
	isOther := func(address string) bool { return address != c.AdvertiseRPC.String() }
	if expect := c.Server.BootstrapExpect; expect > 1 && !slices.ContainsFunc(c.Server.RetryJoin, isOther) {
		d.Warnf("server.bootstrap_expect", d.Origins["server.bootstrap_expect"],
			"a new cluster waits for %d servers, and retry_join names no other, so this one finds none unless they name it: "+
				"list them in server_join { retry_join = [...] }", expect)
	}
	if !c.AdvertiseRPC.Addr().IsLoopback() {
		return
	}
	for _, address := range c.Server.RetryJoin {
		host, _, _ := net.SplitHostPort(address) // parseServer made it
		if ip, err := parseIP(host); err == nil && !ip.IsLoopback() {
			at := cmp.Or(d.Origins["server.server_join.retry_join"], d.Origins["server.retry_join"],
				d.Origins["server.server_join.start_join"], d.Origins["server.start_join"])
			d.Failf(at, "the server at %s could not reach this one at %s; unlike Nomad, Berth does not listen everywhere "+
				"by default: set bind_addr, or advertise.rpc, to this host's address", address, c.AdvertiseRPC)
			return
		}
	}
}

func parseRate(number string) (float64, error) {
	rate, err := strconv.ParseFloat(number, 64)
	if err != nil || rate <= 0 || math.IsNaN(rate) {
		return 0, fmt.Errorf("%q is not a positive number", number)
	}
	return rate, nil
}
