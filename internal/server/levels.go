package server

import (
	"context"
	"fmt"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// withinLevel drops what a node says above the cluster's level, so that a client may be upgraded before the servers.
func withinLevel[Req, Ans any](s *Server, handle func(context.Context, *duties, *Req) (*Ans, error),
) func(context.Context, *duties, *Req) (*Ans, error) {
	return func(ctx context.Context, duties *duties, request *Req) (*Ans, error) {
		level := s.store.Snapshot().Level()
		if level < feature.Latest {
			feature.Strip(request, level)
		}
		answer, err := handle(ctx, duties, request)
		if lease, ok := any(answer).(*rpc.Lease); ok && err == nil {
			lease.FeatureLevel = level // the one at which the node was heard, even if it has risen since
		}
		return answer, err
	}
}

// requireLevel refuses what needs a higher level than the cluster's, and names the servers that hold it back.
func (s *Server) requireLevel(level int, what string) error {
	current := s.store.Snapshot().Level()
	if level <= current {
		return nil
	}
	steps := upgradeSteps(s.lastMembers(), level)
	if len(steps) == 0 {
		return errkind.New(errkind.Unavailable, "%s needs feature level %d, which the cluster is about to reach: try again", what, level)
	}
	return errkind.New(errkind.Conflict, "%s needs feature level %d, and the cluster is at %d: %s",
		what, level, current, strings.Join(steps, "; "))
}

func upgradeSteps(members []Member, level int) (steps []string) {
	for _, member := range members {
		switch {
		case !member.Alive:
			steps = append(steps, fmt.Sprintf("start the server at %s, or remove it with `berth operator raft remove-peer`", member.Address))
		case member.FeatureLevel < level:
			steps = append(steps, fmt.Sprintf("upgrade server %q at %s", member.Name, member.Address))
		}
	}
	return steps
}

// commonLevel returns the level that all servers support. One that does not answer may be of any version.
func commonLevel(members []Member) int {
	level := feature.Latest
	for _, member := range members {
		if !member.Alive {
			return feature.First
		}
		level = min(level, member.FeatureLevel)
	}
	return level
}

func (s *Server) raiseFeatureLevel(ctx context.Context, members []Member) error {
	level := commonLevel(members)
	if s.store.Snapshot().Has(level) {
		return nil
	}
	s.log.Info("raising the cluster's feature level", "level", level)
	_, err := s.Write(ctx, &state.SetCluster{Cluster: state.Cluster{FeatureLevel: level}})
	return err
}
