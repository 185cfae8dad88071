package config

import "time"

// ACL is the acl block. A zero duration means the default.
type ACL struct {
	Enabled                  bool
	MinTokenTTL, MaxTokenTTL time.Duration
}

func (c *Config) aclKeys() keys {
	return keys{
		"enabled":                  boolean(&c.ACL.Enabled),
		"token_min_expiration_ttl": duration(&c.ACL.MinTokenTTL),
		"token_max_expiration_ttl": duration(&c.ACL.MaxTokenTTL),
	}.with(ignored("no agent caches tokens or policies"), "token_ttl policy_ttl role_ttl").with(unused, "replication_token")
}
