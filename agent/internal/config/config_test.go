package config

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/fingerprint"
)

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func load(t *testing.T, dev bool, name, text string) (*Config, error) {
	t.Helper()
	return Load(dev, []string{write(t, t.TempDir(), name, text)}, nil)
}

const clientHCL = `
data_dir   = "/var/lib/berth"
datacenter = "east"
log_level  = "DEBUG"

client {
  enabled = "true"
  servers = ["10.0.0.1", "fd00::1", "db.example:5647",]
  zone    = "east-a"
  options { "driver.raw_exec.enable" = "1" }
  meta = { "a.b" = "c", size = 3 }
  meta { rack = "r1" }
  reserved { memory = "512" reserved_ports = 22 }
  host_network "public" { cidr = "203.0.113.0/24" }
}`

const clientJSON = `{
  "data_dir": "/var/lib/berth", "datacenter": "east", "log_level": "debug", "name": null,
  "plugin": [{"raw_exec": [{"config": [{"enabled": true}]}]}],
  "client": {
    "enabled": true, "servers": ["10.0.0.1:4647", "[fd00::1]", "db.example:5647"], "zone": "east-a",
    "meta": {"a.b": "c", "size": 3, "rack": "r1"},
    "reserved": {"memory": 512, "reserved_ports": "22"},
    "host_network": [{"public": {"cidr": "203.0.113.0/24"}}]
  }
}`

func TestSpellingsOfOneConfig(t *testing.T) {
	for name, text := range map[string]string{
		"a.hcl":       clientHCL,
		"windows.hcl": "\ufeff" + strings.ReplaceAll(clientHCL, "\n", "\r\n"),
		"a.json":      clientJSON,
		"json.conf":   clientJSON,
	} {
		t.Run(name, func(t *testing.T) {
			c, err := load(t, false, name, text)
			must.NoError(t, err)
			must.SliceEmpty(t, c.Warnings)
			must.Eq(t, "debug", c.Log.Level)
			want := defaults(false).Client
			want.Enabled = true
			want.RawExec.Enabled = true
			want.Servers = []string{"10.0.0.1:4647", "[fd00::1]:4647", "db.example:5647"}
			must.Eq(t, want, c.Client)
			must.Eq(t, fingerprint.Config{
				NodeName: c.Node.NodeName, Region: "global", Datacenter: "east", Zone: "east-a",
				Meta:         map[string]string{"a.b": "c", "size": "3", "rack": "r1"},
				Reserved:     fingerprint.Reserved{MemoryMB: 512, Ports: "22"},
				HostNetworks: []fingerprint.HostNetwork{{Name: "public", CIDR: "203.0.113.0/24"}},
			}, c.Node)
		})
	}
}

func TestSourcesMergeInOrder(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "1.hcl", `name = "one" region = "one" datacenter = "one" client { meta { a = 1 b = 1 } }`)
	write(t, dir, "2.json", `{"region": "two", "datacenter": "two", "server": {"heartbeat_grace": "1h"}}`)
	write(t, dir, ".#2.hcl", "an editor's lock")
	write(t, dir, "README", "not configuration")
	c, err := Load(true, []string{dir}, []Setting{
		{Key: []string{"datacenter"}, Value: "flag", Origin: "-dc"},
		{Key: []string{"client", "meta", "b"}, Value: "2", Origin: "-meta"},
	})
	must.NoError(t, err)
	must.Eq(t, []string{"one", "two", "flag"}, []string{c.Node.NodeName, c.Node.Region, c.Node.Datacenter})
	must.Eq(t, map[string]string{"a": "1", "b": "2"}, c.Node.Meta)
	must.Eq(t, time.Hour, c.Server.HeartbeatGrace)
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		``: "[127.0.0.1:4646] 127.0.0.1:4647 127.0.0.1:4647",
		`bind_addr = "{{ \"::1\" }}" ports { http = 80 rpc = 81 }`:             "[[::1]:80] [::1]:81 [::1]:81",
		`addresses { http = "127.0.0.2 localhost" }`:                           "[127.0.0.2:4646 127.0.0.1:4646] 127.0.0.1:4647 127.0.0.1:4647",
		`bind_addr = "0.0.0.0" insecure = true advertise { rpc = "10.0.0.1" }`: "[0.0.0.0:4646] 0.0.0.0:4647 10.0.0.1:4647",
	} {
		c, err := load(t, true, "a.hcl", text)
		must.NoError(t, err)
		must.Eq(t, want, fmt.Sprint(c.HTTP, c.RPC, c.AdvertiseRPC))
	}
	must.Eq(t, "127.0.0.1:1", Local(netip.MustParseAddrPort("0.0.0.0:1")).String())
}

func TestUnusedKeysWarnOnce(t *testing.T) {
	c, err := load(t, true, "a.hcl", `consul { address = "x" }
consul { name = "second" }
ports { serf = 4648 }
plugin "podman" { config { recover_stopped = true } }
tls { http = false }
acl { enabled = false }`)
	must.NoError(t, err)
	must.Len(t, 3, c.Warnings)
	for i, want := range []string{"a.hcl:1: consul has", "a.hcl:3: ports.serf has", "a.hcl:4: plugin.podman has"} {
		must.StrContains(t, c.Warnings[i], want)
	}
}

func TestMistakesNameLineAndRemedy(t *testing.T) {
	for text, want := range map[string]string{
		`datacentre = "x"`:                                     `did you mean "datacenter"`,
		`client { enable = true }`:                             `unknown key "client.enable": did you mean "enabled"`,
		`cni_config_dir = "/x"`:                                "it belongs in the client block",
		`client = true`:                                        "client must be a block",
		`name = ["a"]`:                                         "takes a single value",
		`name = web`:                                           "put text in double quotes",
		`name = "a\nb"`:                                        "control character",
		`datacenter = "dc*"`:                                   "wildcard",
		`client { node_pool = "all" }`:                         "a node cannot join",
		`name =`:                                               "a value must follow",
		`log_level = "loud"`:                                   "is not one of trace",
		`data_dir = "~/berth"`:                                 "write the path in full",
		`ports { http = 99999999999999999999 }`:                "from 1 to 65535",
		`server { heartbeat_grace = 10 }`:                      "positive duration",
		`client { reserved { reserved_ports = "9-1" } }`:       "is not a port",
		`tls { rpc = true }`:                                   "needs cert_file and key_file",
		`acl { token_max_expiration_ttl = 1 }`:                 "positive duration",
		`server { bootstrap_expect = -1 }`:                     "from 0 to 15",
		`server { raft_multiplier = 11 }`:                      "from 1 to 10",
		`server { server_join { retry_join = ["10.0.0.1"] } }`: "set bind_addr, or advertise.rpc",
		`server { retry_join = ["a:4648"] }`:                   `write the RPC address, "a:4647"`,
		`server { cluster_network {} }`:                        "add cidrs =",
		`client { cloud "gce" {} }`:                            "is not a cloud that Berth knows",
		`client { servers = ["a:4648"] }`:                      "gossip port",
		`client { servers = ["http://a:4646"] }`:               "is not one HOST or HOST:PORT",
		`client { servers = ["provider=aws tag_key=a"] }`:      "auto-join is not supported",
		`bind_addr = "0.0.0.0"`:                                "insecure = true",
		`addresses { rpc = "10.0.0.1" }`:                       "insecure = true",
		`bind_addr = "127.0.0.1:4646"`:                         "a port goes in the ports block",
		`bind_addr = "{{ GetNothing }}"`:                       "go-sockaddr template",
		`advertise { rpc = "10.0.0.1" }`:                       `add the line bind_addr = "0.0.0.0"`,
		`plugin "raw_exec" { config { denied_host_uids=0 }}`:   "denied_host_uids is not supported",
	} {
		t.Run(text, func(t *testing.T) {
			_, err := load(t, true, "a.hcl", "# line 1\n"+text)
			must.ErrorContains(t, err, "a.hcl:2: ")
			must.ErrorContains(t, err, want)
		})
	}
}

func TestJSONMistakesHaveLines(t *testing.T) {
	_, err := load(t, true, "a.json", "{\n\"client\": {\n\"zome\": \"a\"}}")
	must.ErrorContains(t, err, `a.json:3: unknown key "client.zome": did you mean "zone"`)
	_, err = load(t, true, "a.json", "{\n\"name\": \"a\",\n}")
	must.ErrorContains(t, err, "a.json:2: this is not valid JSON, which allows no trailing comma")
}

func TestIncompleteConfigs(t *testing.T) {
	for text, want := range map[string]string{
		`data_dir = "/a"`:                           "no role",
		`server { enabled = true }`:                 "set data_dir",
		`data_dir = "/a" client { enabled = true }`: "no server to dial",
	} {
		_, err := load(t, false, "a.hcl", text)
		must.ErrorContains(t, err, want)
	}
}
