package config

import (
	"crypto/tls"
	"log/syslog"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/nodes"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestNomadsLimitsAreRead(t *testing.T) {
	c, err := load(t, true, "a.hcl", `log_file = "/var/log/berth/" log_rotate_bytes = 9 log_rotate_duration = "1h" log_rotate_max_files = 2
		enable_syslog = true syslog_facility = "local3"
		http_api_response_headers { "Strict-Transport-Security" = "max-age=1" }
		tls { tls_cipher_suites = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305, TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384" rpc_upgrade_mode = false }
		autopilot { min_quorum = 5 max_trailing_logs = 7 }
		server {
		  job_max_count = 3 job_max_priority = 200 job_default_priority = 70 job_tracked_versions = 9 job_max_source_size = "2K"
		  deployment_gc_threshold = "2h" enable_event_broker = false authoritative_region = "global"
		  client_introduction { max_identity_ttl = "1h" }
		  default_scheduler_config {
		    scheduler_algorithm = "binpack" memory_oversubscription_enabled = false
		    preemption_config { batch_scheduler_enabled = true }
		  }
		}
		client { node_max_allocs = 2 gc_disk_usage_threshold = 80.5 gc_inode_usage_threshold = 70 no_host_uuid = true }`)
	must.NoError(t, err)
	must.SliceEmpty(t, c.Warnings)
	must.Eq(t, server.Config{
		JobLimits: state.JobLimits{MaxCount: 3, MaxPriority: 200, KeptVersions: 9}, JobDefaultPriority: 70, JobMaxSourceSize: new(2000),
		DefaultPreemption: &structs.Preemption{Batch: true}, MinQuorum: 5, MaxVoterLag: 7, Retention: state.Retention{Deployments: 2 * time.Hour},
		Introduction: nodes.IntroductionConfig{Enforcement: nodes.EnforceWarn, MaxTTL: time.Hour}, NoOversubscription: true,
	}, c.Server.Config)
	must.Eq(t, Log{
		Level: "info", File: "/var/log/berth/berth.log", RotateBytes: 9, RotateDuration: time.Hour, RotateMaxFiles: 2,
		Syslog: true, SyslogFacility: syslog.LOG_LOCAL3,
	}, c.Log)
	must.Eq(t, []uint16{tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384}, c.TLS.CipherSuites)
	must.Eq(t, "max-age=1", c.ResponseHeaders["Strict-Transport-Security"])
	must.Eq(t, struct{ Space, Inodes float64 }{80.5, 70}, struct{ Space, Inodes float64 }(c.Client.GCDiskUsage))
	must.Eq(t, 2, c.Node.MaxAllocs)
	must.True(t, c.Server.NoEventStream)
}

func TestWhatWouldMatterIsRefusedByName(t *testing.T) {
	for text, key := range map[string]string{
		`keyring "awskms" { kms_key_id = "x" }`:                                  "keyring.awskms",
		`telemetry { statsd_address = "127.0.0.1:8125" }`:                        "telemetry.statsd_address",
		`tls { rpc_upgrade_mode = true }`:                                        "tls.rpc_upgrade_mode",
		`tls { tls_cipher_suites = "TLS_RSA_WITH_RC4_128_SHA" }`:                 "tls.tls_cipher_suites",
		`http_api_response_headers { "a b" = "c" }`:                              "http_api_response_headers",
		`server { authoritative_region = "other" }`:                              "server.authoritative_region",
		`server { job_default_priority = 101 }`:                                  "server.job_default_priority",
		`server { client_introduction { enforcement = "strikt" } }`:              "enforcement",
		`server { client_introduction { default_identity_ttl = "1h" } }`:         "default_identity_ttl",
		`server { default_scheduler_config { scheduler_algorithm = "spread" } }`: "scheduler_algorithm",
		`server { default_scheduler_config { pause_eval_broker = true } }`:       "pause_eval_broker",
		`client { users { dynamic_user_min = 80000 } }`:                          "client.users",
		`client { reservable_cores = "3-2" }`:                                    "client.reservable_cores",
		`client { nomad_service_discovery = false }`:                             "client.nomad_service_discovery",
		`client { gc_disk_usage_threshold = 101 }`:                               "client.gc_disk_usage_threshold",
		`client { options { "docker.volumes.enabled" = "false" } }`:              "docker.volumes.enabled",
		`client { options { "driver.denylist" = "java,exec2,raw-exec" } }`:       `did you mean "raw_exec"?`,
		`client { options { "user.checked_drivers" = "Exec" } }`:                 `did you mean "exec"?`,
		`client { options { "user.denylist" = "root;bin" } }`:                    "is not one name",
		`client { options { "driver.deny_list" = "docker" } }`:                   `did you mean "driver.denylist"?`,
		`client { options { "fingerprint.denylist" = "env_aws,cni" } }`:          `cannot hold "cni"`,
	} {
		_, err := load(t, true, "a.hcl", text)
		must.ErrorContains(t, err, key)
		must.ErrorContains(t, err, "a.hcl:1: ")
	}
}
