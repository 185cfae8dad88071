package config

import (
	"time"

	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// ACL is the acl block. A zero duration means the default.
type ACL struct {
	Enabled                  bool
	MinTokenTTL, MaxTokenTTL time.Duration
}

func (c *Config) aclKeys() rule.Keys {
	return rule.Keys{
		"enabled":                  rule.Bool(&c.ACL.Enabled),
		"token_min_expiration_ttl": rule.Duration(&c.ACL.MinTokenTTL),
		"token_max_expiration_ttl": rule.Duration(&c.ACL.MaxTokenTTL),
	}.With(ignored("no agent caches tokens or policies"), "token_ttl policy_ttl role_ttl").With(unused, "replication_token")
}
