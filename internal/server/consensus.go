package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/rpc"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/uuid"
)

const (
	keptSnapshots  = 2
	enqueueTimeout = 30 * time.Second
	// A lone server has nobody to hear from, so it need not wait long to lead.
	loneElectionTimeout = 50 * time.Millisecond
)

// consensus is Raft with its storage and transport.
type consensus struct {
	raft      *raft.Raft
	logs      *raftboltdb.BoltStore
	transport *raft.NetworkTransport
}

func startConsensus(config Config, machine *fsm, listener net.Listener) (_ *consensus, err error) {
	id, err := openDataDir(config.DataDir)
	if err != nil {
		return nil, err
	}
	log := config.Logger.Named("raft")
	c := &consensus{}
	c.logs, err = raftboltdb.New(raftboltdb.Options{
		Path: filepath.Join(config.DataDir, "raft.db"),
		// The free list is rebuilt on opening; the log itself is always synced.
		BoltOptions: &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return nil, fmt.Errorf("open the Raft log in %s: %w", config.DataDir, err)
	}
	c.transport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: raftStream{listener, net.TCPAddrFromAddrPort(config.RPCAdvertise)}, MaxPool: 3, Timeout: 10 * time.Second, Logger: log,
	})
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("start Raft in %s: %w", config.DataDir, err), c.transport.Close(), c.logs.Close())
		}
	}()
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(config.DataDir, keptSnapshots, log)
	if err != nil {
		return nil, err
	}
	settings := raftSettings(id, log)
	started, err := raft.HasExistingState(c.logs, c.logs, snapshots)
	if err == nil && !started {
		alone := raft.Configuration{Servers: []raft.Server{{ID: settings.LocalID, Address: c.transport.LocalAddr()}}}
		err = raft.BootstrapCluster(settings, c.logs, c.logs, snapshots, c.transport, alone)
	}
	if err != nil {
		return nil, err
	}
	c.raft, err = raft.NewRaft(settings, machine, c.logs, c.logs, snapshots, c.transport)
	return c, err
}

func raftSettings(id string, log hclog.Logger) *raft.Config {
	settings := raft.DefaultConfig()
	settings.LocalID, settings.Logger = raft.ServerID(id), log
	settings.HeartbeatTimeout, settings.ElectionTimeout, settings.LeaderLeaseTimeout = loneElectionTimeout, loneElectionTimeout, loneElectionTimeout
	// Whatever arrives during one sync shares the next.
	settings.BatchApplyCh, settings.MaxAppendEntries = true, 256
	// An entry may hold thousands of placements, so fewer are kept than is usual.
	settings.SnapshotInterval, settings.SnapshotThreshold, settings.TrailingLogs = 30*time.Second, 4096, 2048
	return settings
}

func (c *consensus) close() error {
	return errors.Join(c.raft.Shutdown().Error(), c.transport.Close(), c.logs.Close())
}

// propose appends a command to the log. Commands are applied in the order of
// the calls. The function returned waits for the outcome.
func (c *consensus) propose(ctx context.Context, command state.Command) func() (*state.Result, error) {
	entry, err := state.Encode(command)
	if err != nil {
		return func() (*state.Result, error) { return nil, fmt.Errorf("encode %T: %w", command, err) }
	}
	future := c.raft.Apply(entry, enqueueTimeout)
	return func() (*state.Result, error) {
		if err := await(ctx, future); err != nil {
			return nil, refusal.New(refusal.Unavailable, "the write may not have been committed: %w", err)
		}
		result := future.Response().(*state.Result)
		return result, result.Err
	}
}

// await is future.Error that can be given up: Raft leaves the futures in its
// queues unanswered when it shuts down.
func await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// write commits a command and returns its result once it is applied here.
func (s *Server) write(ctx context.Context, command state.Command) (*state.Result, error) {
	if _, err := s.awaitLeading(ctx); err != nil {
		return nil, err
	}
	return s.consensus.propose(s.ctx, command)()
}

func newStamp() state.Stamp { return state.Stamp{Time: time.Now().UnixNano(), Seed: uuid.New()} }

// Leader returns the RPC address of the leader, or "" if there is none.
func (s *Server) Leader() string {
	address, _ := s.consensus.raft.LeaderWithID()
	return string(address)
}

// Peers returns the RPC addresses of the servers in Raft's configuration.
func (s *Server) Peers() []string {
	var peers []string
	for _, server := range s.consensus.raft.GetConfiguration().Configuration().Servers {
		peers = append(peers, string(server.Address))
	}
	return peers
}

// raftStream carries Raft over the RPC port.
type raftStream struct {
	net.Listener
	advertise net.Addr
}

func (r raftStream) Addr() net.Addr { return r.advertise }

func (r raftStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return rpc.DialRaft(ctx, string(address))
}
