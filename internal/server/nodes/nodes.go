// Package nodes answers the calls of nodes, watches their heartbeats, and opens connections to them.
package nodes

import (
	"context"
	"crypto/subtle"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/feed"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/server/membership"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Config is what a Service needs.
type Config struct {
	Region       string
	Heartbeats   HeartbeatConfig
	Introduction IntroductionConfig

	Leader  *leadership.Tracker
	Roster  *membership.Roster
	Keyring *keyring.Keyring
	Store   *state.Store
	Write   func(context.Context, state.Command) (*state.Result, error)
	Log     hclog.Logger
}

// Service is a server's side of its nodes.
type Service struct {
	config   Config
	sessions sessions
	feed     *feed.Feed
	leading  atomic.Pointer[leaderState]

	allocReports  *batcher[state.ReportAllocs]
	healthReports *batcher[state.ReportHealth]
}

// leaderState is what the leader keeps in memory only. Each term starts with a new one.
type leaderState struct {
	heartbeats *heartbeats
	routes     routeList
}

// New returns a Service that answers on a port.
func New(config Config, port *rpc.Server) *Service {
	s := &Service{config: config, allocReports: newBatcher(config, joinAllocReports), healthReports: newBatcher(config, joinHealthReports)}
	own := func(c *rpc.Credentials) string { return c.NodeID }
	onLeader(s, port, rpc.Register, func(r *rpc.RegisterRequest) string { return r.Credentials.NodeID }, s.registerNode)
	onLeader(s, port, newHeartbeatRelay(config.Heartbeats), own, s.heartbeat)
	onLeader(s, port, rpc.Watch, func(r *rpc.WatchRequest) string { return r.Credentials.NodeID }, s.watchAssignments)
	onLeader(s, port, rpc.WatchNetwork, func(r *rpc.WatchRequest) string { return r.Credentials.NodeID }, s.watchNetwork)
	onLeader(s, port, rpc.ReportTunnel, func(r *rpc.TunnelRequest) string { return r.Credentials.NodeID }, s.reportTunnel)
	onLeader(s, port, rpc.Report, func(r *rpc.ReportRequest) string { return r.Credentials.NodeID }, s.reportAllocs)
	onLeader(s, port, rpc.ReportHealth, func(r *rpc.HealthRequest) string { return r.Credentials.NodeID }, s.reportHealth)
	onLeader(s, port, rpc.ReportServices, func(r *rpc.ServicesRequest) string { return r.Credentials.NodeID }, s.reportServices)
	onLeader(s, port, rpc.ReadVolume, func(r *rpc.VolumeRequest) string { return r.Credentials.NodeID }, s.readVolume)
	onLeader(s, port, rpc.SignIdentities, func(r *rpc.SignRequest) string { return r.Credentials.NodeID }, s.signIdentities)
	onLeader(s, port, rpc.ReadNodeKey, own, s.readNodeKey)
	onLeader(s, port, rpc.DrainSelf, func(r *rpc.DrainRequest) string { return r.Credentials.NodeID }, s.drainSelf)
	onLeader(s, port, rpc.ReadDrain, own, s.readDrain)
	onLeader(s, port, rpc.Reopen, own, s.reopenNode)
	onLeader(s, port, rpc.ReviewEnded, func(r *rpc.EndedRequest) string { return r.Credentials.NodeID }, s.reviewEnded)
	onLeader(s, port, rpc.FindDisk, func(r *rpc.DiskRequest) string { return r.Credentials.NodeID }, s.findDisk)
	rpc.SignBatch.Handle(port, s.signBatch)
	rpc.LookupService.Handle(port, s.lookupForNode)
	s.feed = feed.New(config.Store, config.Leader.Freshen)
	s.handleDirectory(port)
	port.HandleCopies(s.openDisk)
	port.HandleTunnels(s.sessions.dial)
	return s
}

// BeginTerm gives every node time to find this server. Call it before a term is open to calls.
func (s *Service) BeginTerm() {
	s.leading.Store(&leaderState{heartbeats: newHeartbeats(s.config.Heartbeats, s.config.Store.Snapshot(), time.Now())})
}

// onLeader has the leader answer a node's calls, whichever server they
// reach. That server then knows where to find the node.
func onLeader[Req, Ans any](s *Service, port *rpc.Server, method leadership.Method[Req, Ans], nodeID func(*Req) string,
	handle func(context.Context, *Req) (*Ans, error),
) {
	handle = withinLevel(s, handle)
	method.Handle(port, func(ctx context.Context, peer *rpc.Peer, request *Req) (*Ans, error) {
		if peer.IsServer() { // forwarded once already
			if _, err := s.config.Leader.AwaitLeading(ctx); err != nil {
				return nil, err
			}
			return handle(ctx, request)
		}
		answer, err := leadership.Call(ctx, s.config.Leader, method, request, handle)
		if err == nil {
			s.sessions.bind(nodeID(request), peer)
		}
		return answer, err
	})
}

// withinLevel drops what a node says above the cluster's level, so that a client may be upgraded before the servers.
func withinLevel[Req, Ans any](s *Service, handle func(context.Context, *Req) (*Ans, error)) func(context.Context, *Req) (*Ans, error) {
	return func(ctx context.Context, request *Req) (*Ans, error) {
		level := s.config.Store.Snapshot().Level()
		if level < feature.Latest {
			feature.Strip(request, level)
		}
		answer, err := handle(ctx, request)
		if lease, ok := any(answer).(*rpc.Lease); ok && err == nil {
			lease.FeatureLevel = level // the one at which the node was heard, even if it has risen since
		}
		return answer, err
	}
}

// identify returns the node that is speaking.
func identify(snapshot *state.Snapshot, credentials *rpc.Credentials) (*structs.Node, error) {
	record := snapshot.NodeRecord(credentials.NodeID)
	switch {
	case record == nil || record.Node.Unheard:
		return nil, errkind.New(errkind.NotFound, "node %s is not registered", credentials.NodeID)
	case subtle.ConstantTimeCompare(record.SecretHash, state.HashSecret(credentials.Secret)) != 1:
		return nil, errkind.New(errkind.Forbidden, "the secret is not that of node %s", credentials.NodeID)
	}
	return record.Node, nil
}
