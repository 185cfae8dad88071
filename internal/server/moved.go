package server

import (
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/server/nodes"
)

// IntroductionConfig has moved to nodes.
type IntroductionConfig = nodes.IntroductionConfig

// EnforceWarn has moved to nodes.
const EnforceWarn = nodes.EnforceWarn

// IntroduceNode has moved to nodes.
func (s *Server) IntroduceNode(ctx context.Context, name, pool string, ttl time.Duration) (string, error) {
	return s.Nodes.Introduce(ctx, name, pool, ttl)
}
