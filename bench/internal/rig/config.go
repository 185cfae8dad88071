//go:build linux

package rig

import "fmt"

// The addresses of the first server. Each further agent's ports are ten higher.
const (
	HTTPAddress = "127.0.0.1:4646"
	RPCAddress  = "127.0.0.1:4647"
)

func agentConfig(slot int, dataDir string) string {
	return fmt.Sprintf(`
name      = "agent-%d"
data_dir  = %q
bind_addr = "127.0.0.1"
log_level = "warn"
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
ports {
  http = %d
  rpc  = %d
  serf = %d
}
`, slot, dataDir, 4646+10*slot, 4647+10*slot, 4648+10*slot)
}

// ServerConfig is for one of count servers. Nomad takes it only for a single server.
func ServerConfig(slot, count int, dataDir, heartbeatGrace string) string {
	join := ""
	if count > 1 {
		join = fmt.Sprintf("server_join { retry_join = [%q] }", RPCAddress)
	}
	return agentConfig(slot, dataDir) + fmt.Sprintf(`
server {
  enabled          = true
  bootstrap_expect = %d
  heartbeat_grace  = %q
  %s
}
`, count, heartbeatGrace, join)
}

// clientConfig claims room for many tasks, and looks for no cloud.
const clientConfig = `
client {
  enabled           = true
  servers           = ["` + RPCAddress + `"]
  network_interface = "lo"
  cpu_total_compute = 1000000
  memory_total_mb   = 1000000
  disk_total_mb     = 1000000
  options           = { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }

  # How full the machine's disk is must not decide what a client keeps.
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
}
plugin "raw_exec" {
  config { enabled = true }
}
`

// nomadConfig stops Nomad from looking for other services, from logging a warning for each node,
// and from refusing a crowd that comes from one address. It changes nothing about scheduling or storage.
const nomadConfig = `
disable_update_check = true
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
limits {
  http_max_conns_per_client = 0
}
server {
  failover_heartbeat_ttl = "1h"
  client_introduction {
    enforcement = "none"
  }
}
`
