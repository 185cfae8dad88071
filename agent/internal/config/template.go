package config

import (
	"cmp"
	"fmt"
	"path"
	"time"
)

// templateKeys are those of the client's template block. The unused ones tune Consul, Vault, or
// reads that Berth always makes afresh.
func (c *Config) templateKeys() keys {
	policy := &c.Client.Templates
	denied := each(parsed(parseFunctionPattern, func(name string) { policy.Denied = append(policy.Denied, name) }))
	return keys{
		"function_denylist":    denied,
		"function_blacklist":   denied,
		"wait":                 waitBlock(&policy.Wait.Min, &policy.Wait.Max),
		"wait_bounds":          waitBlock(&policy.Bounds.Min, &policy.Bounds.Max),
		"disable_file_sandbox": absent("a template reads only its task's files; mount a host volume for the task to read instead"),
		"nomad_retry":          block(keys{"attempts": endlessAttempts}.with(unused, "backoff max_backoff")),
	}.with(unused, "block_query_wait consul_retry max_stale use_client_consul_token vault_retry")
}

func parseFunctionPattern(name string) (string, error) {
	if _, err := path.Match(name, ""); err != nil {
		return "", fmt.Errorf("%q is neither a function's name nor a pattern such as sprig_*", name)
	}
	return name, nil
}

func waitBlock(least, most *time.Duration) rule {
	apply := block(keys{"min": set(least, parseLimitTime), "max": set(most, parseLimitTime)})
	return func(d *decoder, key string, v value) {
		apply(d, key, v)
		if *least > cmp.Or(*most, *least) {
			d.fail(v.at, "%s: min must not be above max", key)
		}
	}
}

func endlessAttempts(d *decoder, key string, v value) {
	if v.text != "0" {
		absent("a template waits for the servers without end, and keeps its last data meanwhile; set 0, or remove it")(d, key, v)
	}
}
