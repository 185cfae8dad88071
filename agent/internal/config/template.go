package config

import (
	"cmp"
	"fmt"
	"path"
	"time"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// templateKeys are those of the client's template block. The unused ones tune Consul, Vault, or
// reads that Berth always makes afresh.
func (c *Config) templateKeys() rule.Keys {
	policy := &c.Client.Templates
	denied := rule.Each(rule.Parsed(parseFunctionPattern, func(name string) { policy.Denied = append(policy.Denied, name) }))
	return rule.Keys{
		"function_denylist":    denied,
		"function_blacklist":   denied,
		"wait":                 waitBlock(&policy.Wait.Min, &policy.Wait.Max),
		"wait_bounds":          waitBlock(&policy.Bounds.Min, &policy.Bounds.Max),
		"disable_file_sandbox": absent("a template reads only its task's files; mount a host volume for the task to read instead"),
		"nomad_retry":          rule.Block(rule.Keys{"attempts": endlessAttempts}.With(unused, "backoff max_backoff")),
	}.With(unused, "block_query_wait consul_retry max_stale use_client_consul_token vault_retry")
}

func parseFunctionPattern(name string) (string, error) {
	if _, err := path.Match(name, ""); err != nil {
		return "", fmt.Errorf("%q is neither a function's name nor a pattern such as sprig_*", name)
	}
	return name, nil
}

func waitBlock(least, most *time.Duration) rule.Rule {
	apply := rule.Block(rule.Keys{"min": rule.Set(least, parseLimitTime), "max": rule.Set(most, parseLimitTime)})
	return func(d *rule.Decoder, key string, v document.Value) {
		apply(d, key, v)
		if *least > cmp.Or(*most, *least) {
			d.Failf(v.At, "%s: min must not be above max", key)
		}
	}
}

func endlessAttempts(d *rule.Decoder, key string, v document.Value) {
	if v.Text != "0" {
		absent("a template waits for the servers without end, and keeps its last data meanwhile; set 0, or remove it")(d, key, v)
	}
}
