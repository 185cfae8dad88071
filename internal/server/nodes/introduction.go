package nodes

import (
	"cmp"
	"context"
	"time"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// What becomes of a new node without a valid introduction token.
const (
	EnforceNone   = "none"
	EnforceWarn   = "warn"
	EnforceStrict = "strict"
)

// IntroductionConfig is the client_introduction block. Its zero value admits every node.
type IntroductionConfig struct {
	Enforcement        string
	DefaultTTL, MaxTTL time.Duration
}

// Enforced reports whether tokens are looked at.
func (c IntroductionConfig) Enforced() bool {
	return c.Enforcement == EnforceWarn || c.Enforcement == EnforceStrict
}

// LongestTTL returns MaxTTL or its default.
func (c IntroductionConfig) LongestTTL() time.Duration { return cmp.Or(c.MaxTTL, 30*time.Minute) }

// Introduce returns a token with which new nodes may join a pool. As in Nomad, a long ttl is cut to the limit.
func (s *Service) Introduce(ctx context.Context, name, pool string, ttl time.Duration) (string, error) {
	pool = cmp.Or(pool, structs.DefaultNodePool)
	switch err := state.CheckName("node pool", pool); {
	case err != nil:
		return "", err
	case pool == structs.NodePoolAll:
		return "", errkind.New(errkind.Invalid, `no node can join the pool "all": name the node's own`)
	case ttl < 0:
		return "", errkind.New(errkind.Invalid, "a token's TTL cannot be negative")
	}
	signer, err := s.config.Keyring.Signer(ctx)
	if err != nil {
		return "", err
	}
	config := s.config.Introduction
	ttl = min(cmp.Or(ttl, config.DefaultTTL, 5*time.Minute), config.LongestTTL())
	return signer.Introduce(s.config.Region, name, pool, time.Now(), ttl)
}

// checkIntroduction lets a known node pass on its secret, which the registration checks.
// One that changes its pool would get another pool's work, so it counts as new.
func (s *Service) checkIntroduction(request *rpc.RegisterRequest) error {
	snapshot, node := s.config.Store.Snapshot(), request.Node
	if known := snapshot.NodeRecord(node.ID); !s.config.Introduction.Enforced() || known != nil && known.Node.NodePool == node.NodePool {
		return nil
	}
	err := keyring.CheckIntroduction(snapshot, request.IntroToken, node, time.Now())
	if err == nil {
		return nil
	}
	if s.config.Introduction.Enforcement == EnforceWarn {
		s.config.Log.Warn("admitting a node without a valid introduction token", "peer", node.Name, "node_id", node.ID, "cause", err)
		return nil
	}
	return errkind.New(errkind.Forbidden, "node %q needs an introduction token to join pool %q, and %w: make one with "+
		"`berth node intro create -node-pool %[2]s`, and save it as intro_token.jwt in the client's state directory",
		node.Name, node.NodePool, err)
}
