// Package server runs one Raft server: the state, the scheduling loop while it
// leads, and the calls of nodes. Its errors carry a refusal.Kind.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/server/consensus"
	"github.com/berth-scheduler/berth/internal/server/controller/volume"
	"github.com/berth-scheduler/berth/internal/server/metrics"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// Server is a running server.
type Server struct {
	config    Config
	log       hclog.Logger
	dataDir   *consensus.Dir
	store     *state.Store
	rpc       *rpc.Server
	consensus *consensus.Replica
	sessions  sessions
	peers     *peers
	keyring   *keyring
	volumes   *volume.Manager
	plans     *metrics.Plans

	office        office
	interludes    chan *interlude
	founding      sync.Mutex
	stopSearching func()

	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	close   func() error
}

// New starts a server. Calls made before the cluster has a leader wait for one.
func New(config Config) (*Server, error) {
	config = config.withDefaults()
	keyring, err := newKeyring(config.Keyring)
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
		config: config, log: config.Logger, dataDir: dir, store: state.New(), keyring: keyring,
		rpc: rpc.NewServer(listener, config.Guard, config.Logger.Named("rpc")), peers: newPeers(config.Guard),
		office:     office{resuming: newPacer(), changed: make(chan struct{})},
		interludes: make(chan *interlude), plans: metrics.NewPlans(),
	}
	s.rpc.SetLimits(config.Limits)
	s.volumes = s.newVolumeManager()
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
	s.run()
	return s, nil
}

func (s *Server) run() {
	s.handleNodeCalls()
	s.handleServerCalls()
	s.running.Go(func() { s.rpc.Serve(s.ctx) })
	s.running.Go(s.followLeadership)
	s.running.Go(s.followLeader)
	s.running.Go(s.watchKeyFile)
	s.running.Go(s.scrubStorage)

	searching, cancel := context.WithCancel(s.ctx)
	var search sync.WaitGroup
	search.Go(func() { s.searchForCluster(searching) })
	s.stopSearching = func() {
		cancel()
		search.Wait()
	}
	s.close = sync.OnceValue(func() error {
		err := s.consensus.Disconnect()
		s.stop(nil)
		s.peers.close()
		s.stopSearching()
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
