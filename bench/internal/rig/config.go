//go:build linux

package rig

import "fmt"

// Host is where a cluster listens, so that two can run at once. The zero value is 127.0.0.1, and the next 127.0.0.2.
type Host int

func (h Host) ip() string { return fmt.Sprint("127.0.0.", int(h)+1) }

// HTTPAddress is that of the first server. Each further agent's ports are ten higher.
func (h Host) HTTPAddress() string { return h.ip() + ":4646" }

// RPCAddress is that of the server in a slot.
func (h Host) RPCAddress(slot int) string { return fmt.Sprint(h.ip(), ":", 4647+10*slot) }

func (h Host) agentConfig(slot int, dataDir string) string {
	return fmt.Sprintf(`
name      = "agent-%d"
data_dir  = %q
bind_addr = %[3]q
log_level = "warn"
advertise {
  http = %[3]q
  rpc  = %[3]q
  serf = %[3]q
}
ports {
  http = %d
  rpc  = %d
  serf = %d
}
`, slot, dataDir, h.ip(), 4646+10*slot, 4647+10*slot, 4648+10*slot)
}

// ServerConfig is for one of count servers. Nomad takes it only for a single server.
func (h Host) ServerConfig(slot, count int, dataDir, heartbeatGrace string) string {
	join := ""
	if count > 1 {
		join = fmt.Sprintf("server_join { retry_join = [%q] }", h.RPCAddress(0))
	}
	return h.agentConfig(slot, dataDir) + fmt.Sprintf(`
server {
  enabled          = true
  bootstrap_expect = %d
  heartbeat_grace  = %q
  %s
}
`, count, heartbeatGrace, join)
}

// clientConfig claims room for many tasks, and looks for no cloud.
func (h Host) clientConfig() string {
	return `
client {
  enabled           = true
  servers           = ["` + h.RPCAddress(0) + `"]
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
}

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
