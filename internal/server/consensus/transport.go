package consensus

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const returnCheckPause = 20 * time.Millisecond

// transport watches what Raft sends, for what Raft itself does not keep track of.
// What Raft receives goes through the inbox.
type transport struct {
	*raft.NetworkTransport
	inbox      *inbox
	closeInbox func()
	logs       *logStore
	replica    *Replica
	halt       func(error)
	// round counts the checks of leadership that have begun.
	round atomic.Uint64

	mu        sync.Mutex
	followers map[raft.ServerID]follower
}

// follower is what another server has answered in one of this server's terms.
type follower struct {
	term uint64
	// round is the latest that had begun before a request that it then accepted as the leader's.
	round uint64
	// answers counts refusals too: only after one to entries does Raft notice a later term.
	answers uint64
	// unreached and cannotStore say what became of the last entries that it was sent.
	unreached, cannotStore bool
}

func newTransport(stream raftStream, storage *storage, settings *raft.Config, halt func(error)) *transport {
	t := &transport{logs: storage.logs, replica: stream.replica, halt: halt, followers: map[raft.ServerID]follower{}}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: stream, MaxPool: 3, Timeout: 10 * time.Second, Logger: settings.Logger,
		// No pipelining, which would go around transport. Also, in raft 1.7.2 a refusal with two more
		// requests on the way blocks the pipeline for good, and with it that follower and Shutdown.
		MaxRPCsInFlight: 1,
	})
	open, closeInbox := context.WithCancel(context.Background())
	t.inbox = newInbox(open, storage, 10*settings.ElectionTimeout, t.replica.Term, halt)
	t.closeInbox = closeInbox
	return t
}

// receive lets requests in, once Raft runs.
func (t *transport) receive() {
	t.NetworkTransport.SetHeartbeatHandler(t.inbox.heartbeat)
	go t.inbox.relay(t.NetworkTransport.Consumer())
}

func (t *transport) Consumer() <-chan raft.RPC { return t.inbox.toRaft }

// SetHeartbeatHandler turns Raft's handler down: see inbox.heartbeat.
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

func (t *transport) Close() error {
	t.closeInbox()
	return t.NetworkTransport.Close()
}

func (t *transport) follower(id raft.ServerID, term uint64) follower {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.followers[id]; known.term == term {
		return known
	}
	return follower{}
}

// AppendEntries holds entries for a follower that cannot be reached, until it answers a heartbeat.
// Raft would wait longer after each failure, and leave one that has returned idle for up to 10 seconds.
func (t *transport) AppendEntries(id raft.ServerID, address raft.ServerAddress,
	request *raft.AppendEntriesRequest, answer *raft.AppendEntriesResponse,
) error {
	err := t.send(id, address, request, answer)
	if isHeartbeat := request.PrevLogEntry == 0 && len(request.Entries) == 0; err == nil || isHeartbeat {
		return err
	}
	before := t.follower(id, request.Term).answers
	for t.replica.leads(id, address, request.Term) && retry.Sleep(t.inbox.open, returnCheckPause) {
		if t.follower(id, request.Term).answers > before {
			return t.send(id, address, request, answer)
		}
	}
	return err
}

// send sends nothing in a term that is over. A deposed leader's senders can outlast
// it, and would fill their requests from a log that its successor is rewriting.
func (t *transport) send(id raft.ServerID, address raft.ServerAddress,
	request *raft.AppendEntriesRequest, answer *raft.AppendEntriesResponse,
) error {
	if request.Term != t.replica.Term() {
		return ErrNotLeader
	}
	for _, entry := range request.Entries {
		// Damage since the start would otherwise spread to the follower's log.
		if _, err := stripChecksum(entry.Data); entry.Type == raft.LogCommand && err != nil {
			err = fmt.Errorf("the log in %s is damaged (entry %d: %w): %s", t.logs.dir, entry.Index, err, replaceRemedy)
			t.halt(err)
			return err
		}
	}
	round := t.round.Load()
	err := t.NetworkTransport.AppendEntries(id, address, request, answer)
	follows := err == nil && answer.Term == request.Term

	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.followers[id]
	if request.Term < known.term {
		return err
	}
	if request.Term > known.term {
		known = follower{term: request.Term}
	}
	if follows {
		known.round = max(known.round, round)
	}
	if err == nil {
		known.answers++
	}
	if len(request.Entries) > 0 { // NoRetryBackoff marks a mere mismatch of the logs
		known.unreached = !follows
		known.cannotStore = follows && !answer.Success && !answer.NoRetryBackoff
	}
	t.followers[id] = known
	return err
}

// InstallSnapshot, likewise, passes no snapshot of a later term off as one of an earlier.
func (t *transport) InstallSnapshot(id raft.ServerID, address raft.ServerAddress,
	request *raft.InstallSnapshotRequest, answer *raft.InstallSnapshotResponse, content io.Reader,
) error {
	if request.Term != t.replica.Term() {
		return ErrNotLeader
	}
	return t.NetworkTransport.InstallSnapshot(id, address, request, answer, content)
}

// RequestPreVote lets a server with a full disk lose every election. It tends to
// have the longest log, and would win, fail to write and step down, over and over.
func (t *transport) RequestPreVote(id raft.ServerID, address raft.ServerAddress,
	request *raft.RequestPreVoteRequest, answer *raft.RequestPreVoteResponse,
) error {
	if t.logs.fullDisk() != nil {
		answer.Granted = false
		return nil
	}
	return t.NetworkTransport.RequestPreVote(id, address, request, answer)
}

// raftStream carries Raft over the RPC port.
type raftStream struct {
	net.Listener
	advertise net.Addr
	guard     rpc.Guard
	replica   *Replica
}

func (r raftStream) Addr() net.Addr { return r.advertise }

func (r raftStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	<-r.replica.started
	if r.replica.raft != nil {
		for _, server := range r.replica.servers() {
			if server.Address == address {
				return rpc.DialRaft(ctx, r.guard, string(address), string(server.ID))
			}
		}
	}
	return nil, fmt.Errorf("%s is not the address of a server of this cluster", address)
}
