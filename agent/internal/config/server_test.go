package config

import (
	"crypto/tls"
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
)

func TestServerKeys(t *testing.T) {
	c, err := load(t, true, "a.hcl", `bind_addr = "10.0.0.1" insecure = true leave_on_terminate = true
		autopilot { cleanup_dead_servers = false }
		server {
		  bootstrap_expect = 3
		  retry_join = ["10.0.0.2"]
		  server_join { retry_join = ["10.0.0.2:4647", "fd00::3", "berth.example:5647"] }
		  raft_multiplier = 2 raft_snapshot_interval = "1m" raft_snapshot_threshold = 3 raft_trailing_logs = 4
		  job_gc_interval = "1s" job_gc_threshold = "1h" eval_gc_threshold = "2h" batch_eval_gc_threshold = "3h" node_gc_threshold = "4h"
		}`)
	must.NoError(t, err)
	must.SliceEmpty(t, c.Warnings)
	must.True(t, c.LeaveOnTerminate && !c.LeaveOnInterrupt)
	must.Eq(t, server.Config{
		BootstrapExpect: 3, RetryJoin: []string{"10.0.0.2:4647", "[fd00::3]:4647", "berth.example:5647"}, KeepDeadServers: true,
		RaftMultiplier: 2, SnapshotInterval: time.Minute, SnapshotThreshold: 3, TrailingLogs: 4, GCInterval: time.Second,
		Retention: state.Retention{Jobs: time.Hour, Evals: 2 * time.Hour, BatchEvals: 3 * time.Hour, Nodes: 4 * time.Hour},
	}, c.Server.Config)
}

func TestClusterNetworkHasDefaultsAndIPv4First(t *testing.T) {
	c, err := load(t, true, "a.hcl", `server { cluster_network { cidrs = ["fd00:96::/56", "10.96.0.0/16"] } }`)
	must.NoError(t, err)
	must.Eq(t, "{[10.96.0.0/16 fd00:96::/56] 24 64 }", fmt.Sprint(*c.Server.ClusterNetwork))
}

const tlsFiles = ` ca_file = "/ca" cert_file = "/cert" key_file = "/key" `

func TestTLSAndACLsAllowAnyAddress(t *testing.T) {
	c, err := load(t, true, "a.hcl", `bind_addr = "10.0.0.1" acl { enabled = true }
		tls { http = true rpc = true verify_server_hostname = true verify_https_client = true tls_min_version = "tls13"`+tlsFiles+`}`)
	must.NoError(t, err)
	must.SliceEmpty(t, c.Warnings)
	must.Eq(t, tlsconf.Settings{
		HTTP: true, RPC: true, VerifyHTTPSClient: true, MinVersion: tls.VersionTLS13, CAFile: "/ca", CertFile: "/cert", KeyFile: "/key",
	}, c.TLS)
}

func TestClusterWarnings(t *testing.T) {
	for text, want := range map[string]string{
		`server { bootstrap_expect = 3 }`:                            "retry_join names no other",
		`server { bootstrap_expect = 3 retry_join = ["127.0.0.1"] }`: "retry_join names no other",
		`server { bootstrap_expect = 4 retry_join = ["127.0.0.2"] }`: "4 servers survive no more failures than 3",
		`tls { verify_server_hostname = false }`:                     "always checked",
		`tls {` + tlsFiles + `}`:                                     "no effect without http = true",
	} {
		c, err := load(t, true, "a.hcl", text)
		must.NoError(t, err)
		must.Len(t, 1, c.Warnings)
		must.StrContains(t, c.Warnings[0], want)
	}
}

func TestClusterMistakes(t *testing.T) {
	network := func(keys string) string { return "server { cluster_network { " + keys + " } }" }
	const open = `bind_addr = "10.0.0.1" `
	for want, text := range map[string]string{
		"is not a subnet":             network(`cidrs = ["10.96.0.0"]`),
		`write "10.96.0.0/16"`:        network(`cidrs = ["10.96.0.1/16"]`),
		"cannot be routed":            network(`cidrs = ["127.0.0.0/8"]`),
		"one subnet of each family":   network(`cidrs = ["10.96.0.0/16", "fd00::/56", "10.97.0.0/16"]`),
		"cannot hold a node's /24":    network(`cidrs = ["10.96.0.0/25"]`),
		"cannot hold a node's /48":    network(`cidrs = ["fd00::/56"] node_mask_v6 = 48`),
		"overlaps the virtual":        network(`cidrs = ["245.0.0.0/8"]`),
		"no room for a service":       `server { virtual_cidrs = ["10.9.0.0/31"] }`,
		"keep one subnet of each":     `server { virtual_cidrs = ["10.9.0.0/16", "10.8.0.0/16"] }`,
		"from 1 to 29":                network(`cidrs = ["10.96.0.0/16"] node_mask_v4 = 31`),
		"not one of wireguard, vxlan": network(`cidrs = ["10.96.0.0/16"] backend = "bgp"`),
		"turn on acl.enabled as":      open + `tls { http = true rpc = true` + tlsFiles + `}`,
		"turn on tls.http as":         open + `acl { enabled = true } tls { rpc = true` + tlsFiles + `}`,
		"turn on tls.rpc as":          open + `acl { enabled = true } tls { http = true` + tlsFiles + `}`,
		"needs ca_file":               `tls { rpc = true cert_file = "/a" key_file = "/b" }`,
		"would check nobody":          `tls { rpc = true verify_https_client = true` + tlsFiles + `}`,
		"not one of tls12, tls13":     `tls { tls_min_version = "tls10" }`,
	} {
		t.Run(want, func(t *testing.T) {
			_, err := load(t, true, "a.hcl", "# line 1\n"+text)
			must.ErrorContains(t, err, "a.hcl:2: ")
			must.ErrorContains(t, err, want)
		})
	}
}

func TestAServerWithACLsNeedsAKeyFile(t *testing.T) {
	const guarded = `data_dir = "/data" acl { enabled = true } `
	_, err := load(t, false, "a.hcl", guarded+`server { enabled = true }`)
	must.ErrorContains(t, err, "needs keyring_key_file")
	must.ErrorContains(t, err, "/dev/urandom")
	_, err = load(t, true, "a.hcl", guarded)
	must.ErrorContains(t, err, "needs keyring_key_file")
	for _, rest := range []string{
		`server { enabled = true keyring_key_file = "/key" }`, `server { enabled = true } insecure = true`, `client { enabled = true servers = ["a"] }`,
	} {
		_, err := load(t, false, "a.hcl", guarded+rest)
		must.NoError(t, err)
	}
}
