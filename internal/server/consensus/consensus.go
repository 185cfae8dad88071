// Package consensus replicates a log among the servers. It is the only package that knows
// hashicorp/raft and bbolt, and it guards against their faults. It does not know what an entry means.
package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const (
	enqueueTimeout = 30 * time.Second
	// electionTimeout, times Config.Multiplier, is how long a leader may be silent.
	electionTimeout = 500 * time.Millisecond
)

// ErrNotLeader answers a call that only the leader can serve.
var ErrNotLeader = errkind.New(errkind.Unavailable, "this server is no longer the leader: try again")

// Config is what a replica needs to start. Only Guard may be left out.
type Config struct {
	Dir     *Dir
	Machine Machine
	// Listener yields the connections of other servers, who dial Advertise.
	Listener  net.Listener
	Advertise netip.AddrPort
	Guard     rpc.Guard
	// Multiplier stretches the timeouts.
	Multiplier int
	// Every SnapshotInterval, the state is saved if there are SnapshotThreshold
	// new entries, or unsavedLimit bytes of them. Then all but TrailingLogs of them are dropped.
	SnapshotInterval  time.Duration
	SnapshotThreshold uint64
	TrailingLogs      uint64
	// Halt is called when the server cannot go on without differing from the others.
	Halt   func(error)
	Logger hclog.Logger
}

// Replica is this server's part in Raft, with its storage and transport.
type Replica struct {
	id        raft.ServerID
	raft      *raft.Raft
	storage   *storage
	transport *transport
	quorum    quorumCheck
	startTime time.Time
	started   chan struct{} // closed once raft is set
	elections chan raft.Observation

	stopSaving func()
}

// Start checks the files in the directory, carries out a recovery if one is asked for, and starts Raft.
func Start(config Config) (*Replica, error) {
	settings, dir := raftSettings(config), config.Dir.files.Path
	survivors, err := readSurvivors(dir, settings.LocalID)
	if err != nil {
		return nil, err
	}
	storage, err := openStorage(config, survivors != nil)
	if err != nil {
		return nil, err
	}
	r := &Replica{
		id: settings.LocalID, storage: storage, startTime: time.Now(), started: make(chan struct{}),
		elections: make(chan raft.Observation, 1), // a dropped one is covered by the one that waits
	}
	stream := raftStream{config.Listener, net.TCPAddrFromAddrPort(config.Advertise), config.Guard, r}
	r.transport = newTransport(stream, storage, settings, config.Halt)
	if survivors != nil {
		err = storage.recover(*survivors, config.Machine, settings, r.transport)
	}
	machine := &fsm{machine: config.Machine, halt: config.Halt}
	if err == nil {
		r.raft, err = raft.NewRaft(settings, machine, storage.logs, storage.logs, storage.snapshots, r.transport)
	}
	close(r.started)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start Raft in %s: %w", dir, err), r.transport.Close(), storage.logs.Close())
	}
	r.raft.RegisterObserver(raft.NewObserver(r.elections, false, func(o *raft.Observation) bool {
		_, relevant := o.Data.(raft.LeaderObservation)
		return relevant
	}))
	r.transport.receive()
	open, closing := context.WithCancel(context.Background())
	r.stopSaving = closing
	go r.saveWhenLarge(open, config.SnapshotInterval, &machine.unsaved)
	if len(r.servers()) == 1 {
		r.campaign()
	}
	return r, nil
}

func raftSettings(config Config) *raft.Config {
	settings := raft.DefaultConfig()
	settings.LocalID = raft.ServerID(config.Dir.ServerID())
	settings.Logger = config.Logger
	settings.ShutdownOnRemove = false
	timeout := electionTimeout * time.Duration(config.Multiplier)
	settings.HeartbeatTimeout = timeout
	settings.ElectionTimeout = timeout
	settings.LeaderLeaseTimeout = timeout - time.Millisecond
	// Whatever arrives during one sync shares the next.
	settings.BatchApplyCh = true
	settings.MaxAppendEntries = 256
	settings.SnapshotInterval = config.SnapshotInterval
	settings.SnapshotThreshold = config.SnapshotThreshold
	settings.TrailingLogs = config.TrailingLogs
	return settings
}

// Disconnect stops all traffic. Raft logs an error if the listener ends before this.
func (r *Replica) Disconnect() error { return r.transport.Close() }

// Close stops the replica. Everything that it acknowledged is on disk already.
func (r *Replica) Close() error {
	r.stopSaving()
	r.storage.logs.stopRetrying()
	return errors.Join(r.raft.Shutdown().Error(), r.transport.Close(), r.storage.logs.Close())
}

// Propose appends an entry to the log. Entries are applied in the order of the
// calls. The function returned waits for what Machine.Apply makes of this one.
func (r *Replica) Propose(ctx context.Context, entry []byte) func() (any, error) {
	future := r.raft.Apply(addChecksum(entry), enqueueTimeout)
	return func() (any, error) {
		if err := await(ctx, future); err != nil {
			return nil, errkind.New(errkind.Unavailable, "the write may not have been committed: %w", cmp.Or(r.FullDisk(), err))
		}
		if skipped, ok := future.Response().(notApplied); ok {
			return nil, skipped.cause
		}
		return future.Response(), nil
	}
}

// Barrier returns once the leader has applied every entry in its log.
func (r *Replica) Barrier(ctx context.Context) error { return await(ctx, r.raft.Barrier(0)) }

// Snapshot saves the state now, and shortens the log.
func (r *Replica) Snapshot(ctx context.Context) error {
	if err := await(ctx, r.raft.Snapshot()); !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		return err
	}
	return nil
}

// Restore replaces the state of every server with a saved one, as of an index beyond the log's end.
func (r *Replica) Restore(index uint64, size int64, saved io.Reader) error {
	return r.raft.Restore(&raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: index, Size: size}, saved, 0)
}

// FullDisk returns an error from when a write finds no space until there is room again.
func (r *Replica) FullDisk() error { return r.storage.logs.fullDisk() }

// Indexes are the latest entries of this server at each stage.
type Indexes struct{ Stored, Committed, Applied uint64 }

// Indexes says how far this server has got.
func (r *Replica) Indexes() Indexes {
	return Indexes{r.raft.LastIndex(), r.raft.CommitIndex(), r.raft.AppliedIndex()}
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
