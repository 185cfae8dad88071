package config

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/server/nodes"
)

// clientIntroduction is the rule of the block. Even an empty one has the servers warn.
func (s *Server) clientIntroduction(d *decoder, key string, v value) {
	c := &s.Introduction
	c.Enforcement = cmp.Or(c.Enforcement, nodes.EnforceWarn)
	block(keys{
		"enforcement":          oneOf(&c.Enforcement, nodes.EnforceNone, nodes.EnforceWarn, nodes.EnforceStrict),
		"default_identity_ttl": duration(&c.DefaultTTL),
		"max_identity_ttl":     duration(&c.MaxTTL),
	})(d, key, v)
}

func (s *Server) checkIntroduction(d *decoder) {
	if c := s.Introduction; c.DefaultTTL > c.LongestTTL() {
		d.fail(d.origins["server.client_introduction.default_identity_ttl"],
			"server.client_introduction.default_identity_ttl is above max_identity_ttl, %s: change one", c.LongestTTL())
	}
}
