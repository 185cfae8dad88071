package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/suggest"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// These are Nomad's keys whose features Berth lacks. One that limits, protects or changes
// behaviour is refused, unless its value is what Berth does. Only one that cannot matter is ignored.

const (
	noGossip     = "its servers do not gossip"
	noFederation = "a cluster is one region, with its own ACLs; remove the key"
	triesForEver = "an agent tries to join until it has"
	noDynamic    = "it has no dynamic host volumes"
)

func nomadsTopKeys() rule.Keys {
	return rule.Keys{
		"keyring": rule.Entries(keyringProvider),
		"telemetry": rule.BlockOr(rule.Keys{}, func(name string) rule.Rule {
			if strings.HasSuffix(name, "_address") || strings.HasPrefix(name, "circonus_") {
				return absent("Berth pushes no metrics; scrape /v1/metrics?format=prometheus, and remove the key")
			}
			return ignored("it always serves its metrics at /v1/metrics")
		}),
		"consul": ignored("services go to its own registry, and agents find servers by client.servers and retry_join"),
		"vault":  ignored("it refuses jobs that use Vault"),
	}.With(ignored("it never calls home"), "disable_anonymous_signature disable_update_check reporting").
		With(unused, "eventlog plugin_dir rpc sentinel")
}

// keyringProvider takes "aead", which is Nomad's way of using no key service.
func keyringProvider(provider string) rule.Rule {
	if provider == "aead" {
		return ignored("server.keyring_key_file protects its keys")
	}
	return absent("Berth uses no key service; fetch a key into server.keyring_key_file before the agent starts, and remove the block")
}

func (s *Server) nomadsKeys() rule.Keys {
	return rule.Keys{"authoritative_region": rule.Text(&s.authoritativeRegion)}.
		With(ignored(noGossip+", and tls.rpc protects all that they send"), "encrypt").
		With(ignored(triesForEver), "retry_interval retry_max rejoin_after_leave start_timeout").
		With(ignored("the leader schedules every job, in one loop"),
			"enabled_schedulers num_schedulers plan_rejection_tracker deploy_query_rate_limit").
		With(ignored("claims and plugins go when their allocations do"),
			"csi_plugin_gc_threshold csi_volume_claim_gc_interval csi_volume_claim_gc_threshold").
		With(ignored("it keeps a bounded number of events, and only while they are read"), "event_buffer_size").
		With(unused, "license_path raft_boltdb raft_protocol redundancy_zone search upgrade_version")
}

func (c *Config) checkRegions(d *rule.Decoder) {
	if other := c.Server.authoritativeRegion; other != "" && other != c.Node.WithDefaults().Region {
		d.Failf(d.Origins["server.authoritative_region"], "server.authoritative_region is not supported: %s", noFederation)
	}
}

func nomadsClientKeys() rule.Keys {
	return rule.Keys{
		"users": absent("Berth makes no users for tasks; name a user in each task, and remove the block"),
		"no_host_uuid": always("true",
			"a node's ID is random, and lasts as long as its state directory; remove the key"),
		"nomad_service_discovery": always("true", "keep jobs with services off the node with a node pool, and remove the key"),
		"bind_wildcard_default_host_network": always("false",
			"a port is mapped on its host network's addresses; add a host_network for others"),
	}.With(ignored("it looks at the disk every two seconds"), "gc_interval gc_parallel_destroys").
		With(ignored(noDynamic), "gc_volumes_on_node_gc host_volume_plugin_dir host_volumes_dir").
		With(unused, "alloc_mounts_dir client_max_port client_min_port cpu_disable_dmidecode")
}

// otherOption is the rule of a key in client.options that Berth does not read.
func otherOption(name string) rule.Rule {
	switch {
	case strings.HasPrefix(name, "docker."):
		return func(d *rule.Decoder, key string, v document.Value) { // here false is a restriction too
			d.Failf(v.At, `%s is not supported: move the setting into plugin "docker" { config { ... } }`, key)
		}
	case name == "fingerprint.allowlist", name == "fingerprint.whitelist":
		return absent("Berth runs all of its own probes; remove the key")
	case name == "fingerprint.denylist", name == "fingerprint.blacklist":
		return deniedFingerprints
	}
	// A misspelling in the name of a list must not leave the node open.
	if meant := suggest.Closest(name, slices.Sorted(maps.Keys(defaults(false).optionKeys()))); meant != "" {
		return func(d *rule.Decoder, key string, v document.Value) {
			d.Failf(v.At, "unknown key %q: did you mean %q?", key, meant)
		}
	}
	return unused
}

func deniedFingerprints(d *rule.Decoder, key string, v document.Value) {
	var names []string
	commaList(&names, checkOneName)(d, key, v)
	for _, name := range names {
		if !strings.HasPrefix(name, "env_") && !slices.Contains([]string{"consul", "vault", "landlock", "secrets_plugins"}, name) {
			d.Failf(v.At, "%s cannot hold %q: Berth runs all of its own probes; remove the name", key, name)
		}
	}
	ignored("it asks a cloud's metadata service only if the client has a cloud block")(d, key, v)
}
