package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	enqueueTimeout = 30 * time.Second
	// electionTimeout, times RaftMultiplier, is how long a leader may be silent.
	electionTimeout = 500 * time.Millisecond
)

// consensus is Raft with its storage and transport.
type consensus struct {
	id        raft.ServerID
	raft      *raft.Raft
	storage   *storage
	transport *transport
	quorum    quorumCheck
	started   chan struct{} // closed once raft is set
}

func startConsensus(config Config, id string, machine *fsm, listener net.Listener) (*consensus, error) {
	settings := raftSettings(config, id)
	survivors, err := readSurvivors(config.DataDir, settings.LocalID)
	if err != nil {
		return nil, err
	}
	storage, err := openStorage(config.DataDir, survivors != nil, settings.Logger, machine.halt)
	if err != nil {
		return nil, err
	}
	c := &consensus{id: settings.LocalID, storage: storage, started: make(chan struct{})}
	c.transport = newTransport(raftStream{listener, net.TCPAddrFromAddrPort(config.RPCAdvertise), config.Guard, c}, storage, settings, machine.halt)
	if survivors != nil {
		err = storage.recover(*survivors, settings, c.transport)
	}
	if err == nil {
		c.raft, err = raft.NewRaft(settings, machine, storage.logs, storage.logs, storage.snapshots, c.transport)
	}
	close(c.started)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start Raft in %s: %w", config.DataDir, err), c.transport.Close(), storage.logs.Close())
	}
	c.transport.receive()
	if len(c.servers()) == 1 {
		c.campaign()
	}
	return c, nil
}

func raftSettings(config Config, id string) *raft.Config {
	settings := raft.DefaultConfig()
	settings.LocalID = raft.ServerID(id)
	settings.Logger = config.Logger.Named("raft")
	settings.ShutdownOnRemove = false
	timeout := electionTimeout * time.Duration(config.RaftMultiplier)
	settings.HeartbeatTimeout = timeout
	settings.ElectionTimeout = timeout
	settings.LeaderLeaseTimeout = timeout - time.Millisecond
	// Whatever arrives during one sync shares the next.
	settings.BatchApplyCh, settings.MaxAppendEntries = true, 256
	settings.SnapshotInterval = config.SnapshotInterval
	settings.SnapshotThreshold = config.SnapshotThreshold
	settings.TrailingLogs = config.TrailingLogs
	return settings
}

func (c *consensus) bootstrap(configuration raft.Configuration) error {
	if err := c.raft.BootstrapCluster(configuration).Error(); err != nil {
		return err
	}
	c.campaign()
	return nil
}

// campaign spares a server that has nobody to hear from the wait for a leader:
// Raft looks for one at once when its timeout is shortened.
func (c *consensus) campaign() {
	settings := c.raft.ReloadableConfig()
	settings.HeartbeatTimeout -= time.Microsecond
	_ = c.raft.ReloadConfig(settings) // at worst, the election comes in its own time
}

// term is for Raft's own goroutines, which may begin before raft is set.
func (c *consensus) term() uint64 {
	<-c.started
	return c.raft.CurrentTerm()
}

// leads reports whether this server still leads in a term, and has a follower at an address.
func (c *consensus) leads(id raft.ServerID, address raft.ServerAddress, term uint64) bool {
	return c.term() == term && c.raft.State() == raft.Leader &&
		slices.ContainsFunc(c.servers(), func(s raft.Server) bool { return s.ID == id && s.Address == address })
}

func (c *consensus) servers() []raft.Server { return c.raft.GetConfiguration().Configuration().Servers }

func (c *consensus) close() error {
	c.storage.logs.stopRetrying()
	return errors.Join(c.raft.Shutdown().Error(), c.transport.Close(), c.storage.logs.Close())
}

// propose appends a command to the log. Commands are applied in the order of
// the calls. The function returned waits for the outcome.
func (c *consensus) propose(ctx context.Context, command state.Command) func() (*state.Result, error) {
	entry, err := state.Encode(command)
	if err != nil {
		return func() (*state.Result, error) { return nil, fmt.Errorf("encode %T: %w", command, err) }
	}
	future := c.raft.Apply(seal(entry), enqueueTimeout)
	return func() (*state.Result, error) {
		if err := await(ctx, future); err != nil {
			return nil, errkind.New(errkind.Unavailable, "the write may not have been committed: %w", cmp.Or(c.storage.logs.fullDisk(), err))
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
	duties, err := s.awaitLeading(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.consensus.checkWritable(duties.term); err != nil {
		return nil, err
	}
	return s.propose(duties.ctx, command)()
}

func newStamp() state.Stamp { return state.Stamp{Time: time.Now().UnixNano(), Seed: uuid.New()} }

// Leader returns the RPC address of the leader, or "" if there is none.
func (s *Server) Leader() string {
	address, _ := s.consensus.raft.LeaderWithID()
	return string(address)
}

// Peers returns the RPC addresses of the servers in Raft's configuration.
func (s *Server) Peers() []string { return addressesOf(s.consensus.servers()) }

func addressesOf(servers []raft.Server) []string {
	addresses := make([]string, len(servers))
	for i, server := range servers {
		addresses[i] = string(server.Address)
	}
	return addresses
}
