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

func (c *Config) serverKeys() keys {
	s := &c.Server
	join := addressList(&s.RetryJoin)
	return keys{
		"enabled":  boolean(&s.Enabled),
		"data_dir": set(&s.DataDir, parsePath),

		"bootstrap_expect":  integer(&s.BootstrapExpect, 0, maxServers),
		"retry_join":        join,
		"start_join":        join,
		"server_join":       joinBlock(join),
		"non_voting_server": absent("every server votes once it has caught up; remove the key"),

		"raft_multiplier":         integer(&s.RaftMultiplier, 1, 10),
		"raft_snapshot_interval":  duration(&s.SnapshotInterval),
		"raft_snapshot_threshold": integer(&s.SnapshotThreshold, 1, math.MaxInt32),
		"raft_trailing_logs":      integer(&s.TrailingLogs, 1, math.MaxInt32),

		"heartbeat_grace":           duration(&s.HeartbeatGrace),
		"min_heartbeat_ttl":         duration(&s.MinHeartbeatTTL),
		"failover_heartbeat_ttl":    duration(&s.FailoverHeartbeatTTL),
		"max_heartbeats_per_second": set(&s.MaxHeartbeatsPerSecond, parseRate),

		"max_pending_jobs": integer(&s.MaxPendingJobs, 1, math.MaxInt32),

		"job_gc_interval":         duration(&s.GCInterval),
		"job_gc_threshold":        duration(&s.Retention.Jobs),
		"eval_gc_threshold":       duration(&s.Retention.Evals),
		"batch_eval_gc_threshold": duration(&s.Retention.BatchEvals),
		"deployment_gc_threshold": duration(&s.Retention.Deployments),
		"node_gc_threshold":       duration(&s.Retention.Nodes),
		"acl_token_gc_threshold":  duration(&s.Retention.Tokens),

		"oidc_issuer":                 set(&s.Keyring.OIDCIssuer, parseIssuer),
		"keyring_key_file":            set(&s.Keyring.KeyFile, parsePath),
		"root_key_rotation_threshold": set(&s.Keyring.RotationThreshold, parseRotation),
		"root_key_gc_threshold":       duration(&s.Keyring.GCThreshold),
		"root_key_gc_interval":        duration(&s.Keyring.GCInterval),

		"cluster_network": c.clusterNetwork,
		"cloud":           awsBlock(c.serverCloudKeys),

		"client_introduction": s.clientIntroduction,
		"enable_event_broker": parsed(parseBool, func(enabled bool) { s.NoEventStream = !enabled }),
	}.and(s.jobKeys()).and(s.nomadsKeys())
}

func (c *Config) autopilotKeys() keys {
	return keys{
		"cleanup_dead_servers": parsed(parseBool, func(clean bool) { c.Server.KeepDeadServers = !clean }),
		"min_quorum":           integer(&c.Server.MinQuorum, 0, maxServers),
		"max_trailing_logs":    integer(&c.Server.MaxVoterLag, 1, math.MaxInt32),
	}.with(ignored("a server gets its vote once it answers and has caught up"), "last_contact_threshold server_stabilization_time").
		with(unused, "disable_upgrade_migration enable_custom_upgrades enable_redundancy_zones")
}

// addressList is the rule of a list of servers' RPC addresses.
func addressList(target *[]string) rule {
	return each(parsed(parseServer, func(address string) {
		if !slices.Contains(*target, address) {
			*target = append(*target, address)
		}
	}))
}

func joinBlock(join rule) rule {
	return block(keys{"retry_join": join, "start_join": join}.with(ignored(triesForEver), "retry_max retry_interval"))
}

// checkServer looks for settings with which a cluster could never form, or would be frail.
func (c *Config) checkServer(d *decoder) {
	c.checkRegions(d)
	c.Server.checkPriorities(d)
	c.Server.checkIntroduction(d)
	c.checkKeyFile(d)
	if expect := c.Server.BootstrapExpect; expect > 0 && expect%2 == 0 {
		d.warn("server.bootstrap_expect", d.origins["server.bootstrap_expect"],
			"%d servers survive no more failures than %d: set bootstrap_expect to an odd number", expect, expect-1)
	}
	isOther := func(address string) bool { return address != c.AdvertiseRPC.String() }
	if expect := c.Server.BootstrapExpect; expect > 1 && !slices.ContainsFunc(c.Server.RetryJoin, isOther) {
		d.warn("server.bootstrap_expect", d.origins["server.bootstrap_expect"],
			"a new cluster waits for %d servers, and retry_join names no other, so this one finds none unless they name it: "+
				"list them in server_join { retry_join = [...] }", expect)
	}
	if !c.AdvertiseRPC.Addr().IsLoopback() {
		return
	}
	for _, address := range c.Server.RetryJoin {
		host, _, _ := net.SplitHostPort(address) // parseServer made it
		if ip, err := parseIP(host); err == nil && !ip.IsLoopback() {
			at := cmp.Or(d.origins["server.server_join.retry_join"], d.origins["server.retry_join"],
				d.origins["server.server_join.start_join"], d.origins["server.start_join"])
			d.fail(at, "the server at %s could not reach this one at %s; unlike Nomad, Berth does not listen everywhere "+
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
