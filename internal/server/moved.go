package server

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/server/membership"
	"github.com/berth-scheduler/berth/internal/server/nodes"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// What has moved, until its callers are changed.
type (
	Member             = membership.Member
	Urgency            = leadership.Urgency
	Rotation           = keyring.Rotation
	IntroductionConfig = nodes.IntroductionConfig
)

const (
	Prompt, Waiting, Resumed                = leadership.Prompt, leadership.Waiting, leadership.Resumed
	EnforceNone, EnforceWarn, EnforceStrict = nodes.EnforceNone, nodes.EnforceWarn, nodes.EnforceStrict
)

var Lives = keyring.Lives

func (s *Server) Members(ctx context.Context) []Member { return s.Roster.Members(ctx) }
func (s *Server) Peers() []string                      { return s.Roster.Peers() }
func (s *Server) RemovePeer(ctx context.Context, id string) error {
	return s.Roster.RemovePeer(ctx, id)
}
func (s *Server) StepDown(ctx context.Context) error { return s.Roster.StepDown(ctx) }
func (s *Server) Leave(ctx context.Context) error    { return s.Roster.Leave(ctx) }
func (s *Server) ServerAddresses() []netip.Addr      { return s.Roster.Addresses() }
func (s *Server) OIDCIssuer() string                 { return s.Keyring.OIDCIssuer() }
func (s *Server) RotateKey(ctx context.Context, r Rotation) (*state.RootKey, error) {
	return s.Keyring.Rotate(ctx, r)
}
func (s *Server) RemoveKey(ctx context.Context, id string, force bool) (uint64, error) {
	return s.Keyring.Remove(ctx, id, force)
}
func (s *Server) AuthenticateWorkload(at *state.Snapshot, token string) (*identity.Claims, error) {
	return s.Keyring.AuthenticateWorkload(at, token)
}
func (s *Server) OpenVariable(at *state.Snapshot, v *state.Variable) (map[string]string, error) {
	return s.Keyring.OpenVariable(at, v)
}
func (s *Server) IntroduceNode(ctx context.Context, name, pool string, ttl time.Duration) (string, error) {
	return s.Nodes.Introduce(ctx, name, pool, ttl)
}
func (s *Server) DialNode(ctx context.Context, id string) (net.Conn, error) {
	return s.Nodes.Dial(ctx, id)
}
func (s *Server) LookupService(ctx context.Context, namespace, name string) ([]*structs.ServiceRegistration, error) {
	return s.Nodes.LookupService(ctx, namespace, name)
}
func (s *Server) SetNodeEligibility(ctx context.Context, nodeID, eligibility string) (uint64, error) {
	result, err := s.Write(ctx, &state.SetEligibility{Time: time.Now().UnixNano(), NodeID: nodeID, Eligibility: eligibility})
	if err != nil {
		return 0, err
	}
	return result.Index, nil
}
