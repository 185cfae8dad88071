package config

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/server/nodes"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// clientIntroduction is the rule of the block. Even an empty one has the servers warn.
func (s *Server) clientIntroduction(d *rule.Decoder, key string, v document.Value) {
	c := &s.Introduction
	c.Enforcement = cmp.Or(c.Enforcement, nodes.EnforceWarn)
	rule.Block(rule.Keys{
		"enforcement":          rule.OneOf(&c.Enforcement, nodes.EnforceNone, nodes.EnforceWarn, nodes.EnforceStrict),
		"default_identity_ttl": rule.Duration(&c.DefaultTTL),
		"max_identity_ttl":     rule.Duration(&c.MaxTTL),
	})(d, key, v)
}

func (s *Server) checkIntroduction(d *rule.Decoder) {
	if c := s.Introduction; c.DefaultTTL > c.LongestTTL() {
		d.Failf(d.Origins["server.client_introduction.default_identity_ttl"],
			"server.client_introduction.default_identity_ttl is above max_identity_ttl, %s: change one", c.LongestTTL())
	}
}
