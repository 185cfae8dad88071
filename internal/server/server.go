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
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/rpc"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Config is what a server needs to start. Only DataDir and RPCAddr are required.
type Config struct {
	Name       string
	Region     string
	Datacenter string
	// DataDir is the server's own directory. The caller keeps other agents out of it.
	DataDir string
	// RPCAddr is where to listen; port 0 picks one.
	RPCAddr netip.AddrPort
	// RPCAdvertise is where others reach the server, if that is not RPCAddr.
	RPCAdvertise netip.AddrPort

	// A node is down once it is silent for its TTL plus HeartbeatGrace. The TTL
	// is MinHeartbeatTTL, or more if that would mean over MaxHeartbeatsPerSecond.
	HeartbeatGrace         time.Duration // default 10s
	MinHeartbeatTTL        time.Duration // default 10s
	MaxHeartbeatsPerSecond float64       // default 500
	// FailoverHeartbeatTTL is the TTL that a new leader grants every node.
	FailoverHeartbeatTTL time.Duration // default 1m

	Logger hclog.Logger
}

func (c Config) withDefaults() Config {
	c.Region = cmp.Or(c.Region, structs.DefaultRegion)
	c.HeartbeatGrace = cmp.Or(c.HeartbeatGrace, 10*time.Second)
	c.MinHeartbeatTTL = cmp.Or(c.MinHeartbeatTTL, 10*time.Second)
	c.MaxHeartbeatsPerSecond = cmp.Or(c.MaxHeartbeatsPerSecond, 500)
	c.FailoverHeartbeatTTL = cmp.Or(c.FailoverHeartbeatTTL, time.Minute)
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	return c
}

// Server is a running server.
type Server struct {
	config    Config
	log       hclog.Logger
	store     *state.Store
	rpc       *rpc.Server
	consensus *consensus
	sessions  sessions
	office    office

	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	close   func() error
}

// New starts a server. Calls made before it leads wait for that.
func New(config Config) (*Server, error) {
	config = config.withDefaults()
	listener, err := net.Listen("tcp", config.RPCAddr.String())
	if err != nil {
		return nil, fmt.Errorf("listen for RPC: %w", err)
	}
	if config.RPCAdvertise.Port() == 0 {
		bound := listener.Addr().(*net.TCPAddr).AddrPort()
		config.RPCAdvertise = netip.AddrPortFrom(cmp.Or(config.RPCAdvertise.Addr(), bound.Addr().Unmap()), bound.Port())
	}
	s := &Server{config: config, log: config.Logger, store: state.New(), rpc: rpc.NewServer(listener, config.Logger.Named("rpc"))}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.office.changed = make(chan struct{})

	if s.consensus, err = startConsensus(config, &fsm{store: s.store, halt: s.stop}, s.rpc.RaftListener()); err != nil {
		s.stop(err)
		listener.Close()
		return nil, err
	}
	s.handleNodeCalls()
	s.running.Go(func() { s.rpc.Serve(s.ctx) })
	s.running.Go(s.followLeadership)
	s.close = sync.OnceValue(func() error {
		// Raft logs an error if its listener ends before its transport.
		err := s.consensus.transport.Close()
		s.stop(nil)
		err = errors.Join(err, s.consensus.close())
		s.running.Wait()
		return err
	})
	return s, nil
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
