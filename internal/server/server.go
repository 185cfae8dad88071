// Package server wires one server together: Raft, the state, the other servers, the nodes and the keys.
// It runs the leader's tasks, and every change goes through its Write. Its errors carry an errkind.Kind.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/controller/volume"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/server/membership"
	"github.com/berth-scheduler/berth/internal/server/metrics"
	"github.com/berth-scheduler/berth/internal/server/nodes"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// Server is a running server.
type Server struct {
	*leadership.Tracker
	Roster  *membership.Roster
	Nodes   *nodes.Service
	Keyring *keyring.Keyring

	config    Config
	log       hclog.Logger
	dataDir   *consensus.Dir
	store     *state.Store
	rpc       *rpc.Server
	consensus *consensus.Replica
	volumes   *volume.Manager
	plans     *metrics.Plans

	leading   atomic.Pointer[leaderState]
	exclusive chan *exclusiveOperation
	arrivals  arrivals

	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	close   func() error
}

// New starts a server. Calls made before the cluster has a leader wait for one.
func New(config Config) (*Server, error) {
	config = config.withDefaults()
	keyFile, err := keyring.ReadKeyFile(config.Keyring.KeyFile)
	if err != nil {
		return nil, err
	}
	dir, err := consensus.OpenDir(config.DataDir)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", config.RPCAddr.String())
	if err != nil {
		return nil, fmt.Errorf("listen for RPC: %w", err)
	}
	if config.RPCAdvertise.Port() == 0 {
		bound := listener.Addr().(*net.TCPAddr).AddrPort()
		config.RPCAdvertise = netip.AddrPortFrom(cmp.Or(config.RPCAdvertise.Addr(), bound.Addr().Unmap()), bound.Port())
	}
	s := &Server{
		config: config, log: config.Logger, dataDir: dir, store: state.New(), plans: metrics.NewPlans(),
		rpc: rpc.NewServer(listener, config.Guard, config.Logger.Named("rpc")), exclusive: make(chan *exclusiveOperation),
	}
	s.rpc.SetLimits(config.Limits)
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.consensus, err = consensus.Start(consensus.Config{
		Dir: dir, Machine: machine{s.store}, Halt: s.stop, Logger: s.log.Named("raft"),
		Listener: s.rpc.RaftListener(dir.ServerID()), Advertise: config.RPCAdvertise, Guard: config.Guard, Multiplier: config.RaftMultiplier,
		SnapshotInterval: config.SnapshotInterval, SnapshotThreshold: config.SnapshotThreshold, TrailingLogs: config.TrailingLogs,
	})
	if err != nil {
		err = errors.Join(err, s.Err())
		s.stop(err)
		listener.Close()
		return nil, err
	}
	s.wire(keyFile)
	s.run()
	return s, nil
}

// wire makes the parts that build on Raft. Each uses only those before it, and Write.
func (s *Server) wire(keyFile *keyring.KeyFile) {
	c := &s.config
	s.Tracker = leadership.NewTracker(leadership.Config{
		Name: c.Name, Replica: s.consensus, Store: s.store, Guard: c.Guard, Stopped: s.ctx.Done(),
	})
	rpc.ReadProgress.Handle(s.rpc, s.AnswerProgress)
	s.Roster = membership.New(membership.Config{
		Name: c.Name, Region: c.Region, Datacenter: c.Datacenter, Address: c.RPCAdvertise.String(), WrappingKeys: keyFile.Fingerprints(),
		BootstrapExpect: c.BootstrapExpect, RetryJoin: c.RetryJoin, MinQuorum: c.MinQuorum, MaxVoterLag: c.MaxVoterLag,
		DeadServerThreshold: c.DeadServerThreshold, KeepDeadServers: c.KeepDeadServers,
		Dir: s.dataDir, Replica: s.consensus, Leader: s.Tracker, Store: s.store, Write: s.Write, Guard: c.Guard, Log: s.log,
	})
	keys := keyring.Config{
		Settings: c.Keyring, File: keyFile, Region: c.Region,
		Leader: s.Tracker, Store: s.store, Write: s.Write, LackingKey: s.Roster.LackingKey, Log: s.log,
	}
	if c.Introduction.Enforced() {
		keys.MinKeep = c.Introduction.LongestTTL()
	}
	s.Keyring = keyring.New(keys)
	s.Nodes = nodes.New(nodes.Config{
		Region: c.Region, Introduction: c.Introduction,
		Heartbeats: nodes.HeartbeatConfig{
			Grace: c.HeartbeatGrace, MinTTL: c.MinHeartbeatTTL, FailoverTTL: c.FailoverHeartbeatTTL, MaxPerSecond: c.MaxHeartbeatsPerSecond,
		},
		Leader: s.Tracker, Roster: s.Roster, Keyring: s.Keyring, Store: s.store, Write: s.Write, Log: s.log,
	}, s.rpc)
	s.volumes = volume.New(volume.Config{
		Store: s.store, Write: s.Write, Stamp: state.NewStamp, DialNode: s.Nodes.Dial, Locator: c.VolumeLocator,
		Seal: s.Keyring.SealVolume, Open: s.Keyring.OpenVolume, Log: s.log.Named("volumes"),
	})
}

// run starts what every server does, whether or not it leads.
func (s *Server) run() {
	s.Roster.Start(s.ctx, s.rpc)
	for _, task := range []func(context.Context){s.rpc.Serve, s.leadWhenElected, s.FollowLeader, s.Keyring.WatchKeyFile, s.scrubStorage} {
		s.running.Go(func() { task(s.ctx) })
	}
	s.close = sync.OnceValue(func() error {
		err := s.consensus.Disconnect()
		s.stop(nil)
		s.Roster.Close()
		err = errors.Join(err, s.consensus.Close())
		s.running.Wait()
		return err
	})
}

// Close stops the server. Everything that it acknowledged is on disk already.
func (s *Server) Close() error { return s.close() }

// Done is closed when the server stops, by Close or because it cannot go on.
func (s *Server) Done() <-chan struct{} { return s.ctx.Done() }

// Err says why the server could not go on. It is nil otherwise.
func (s *Server) Err() error {
	if err := context.Cause(s.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// State returns the server's copy of the state. Call AwaitConsistent before a
// read that must not be stale.
func (s *Server) State() *state.Store { return s.store }

// Region returns the cluster's region.
func (s *Server) Region() string { return s.config.Region }

// RPCAddr returns the address at which nodes reach the server.
func (s *Server) RPCAddr() netip.AddrPort { return s.config.RPCAdvertise }

// APIListener yields the connections on which other agents forward HTTP requests.
func (s *Server) APIListener() net.Listener { return s.rpc.HTTPListener() }

// Collectors returns the server's metrics, for a registry.
func (s *Server) Collectors() []prometheus.Collector {
	return append(s.plans.Collectors(), s.rpc.NodeConnections(),
		metrics.Addresses{Store: s.store, Servers: s.Roster.Addresses}, metrics.Backlog{Store: s.store}, metrics.Nodes{Store: s.store},
		metrics.Raft{Replica: s.consensus})
}
