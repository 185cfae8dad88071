package consensus

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// inbox passes other servers' requests to Raft's loop, one at a time. It corrects those
// on which raft 1.7.2 would let this server differ from the leader, or get stuck.
type inbox struct {
	storage *storage
	term    func() uint64
	halt    func(error)
	open    context.Context
	// timeout is how long a snapshot's sender may be silent.
	timeout time.Duration
	// snapshotFrom is the term of the leader whose snapshot last replaced a provisional one.
	snapshotFrom uint64
	broken       error // why the server halts

	toRaft chan raft.RPC
	// Heartbeats that Raft has to answer, and the last one of which it only has to hear.
	unanswered chan raft.RPC
	answered   chan *raft.AppendEntriesRequest
}

func newInbox(open context.Context, storage *storage, timeout time.Duration, term func() uint64, halt func(error)) *inbox {
	return &inbox{
		storage: storage, term: term, halt: halt, open: open, timeout: timeout,
		toRaft: make(chan raft.RPC), unanswered: make(chan raft.RPC), answered: make(chan *raft.AppendEntriesRequest, 1),
	}
}

// heartbeat answers the current term's leader at once, so that a slow disk here does not cost it the lead.
//
// Raft's own handler does too, but it also takes on a newer term, behind the back of its loop. A
// deposed leader then logs a write under its successor's term, where it passes for the successor's.
func (in *inbox) heartbeat(call raft.RPC) {
	if in.open.Err() != nil {
		return // connections outlast the transport, and a reopened server may be in a later term
	}
	request := call.Command.(*raft.AppendEntriesRequest)
	if request.Term != in.term() {
		select {
		case in.unanswered <- call:
		case <-in.open.Done():
		}
		return
	}
	call.Respond(&raft.AppendEntriesResponse{Term: request.Term, Success: true}, nil)
	select {
	case in.answered <- request:
	default:
	}
}

func (in *inbox) relay(calls <-chan raft.RPC) {
	for {
		select {
		case call := <-calls:
			in.serve(call)
		case call := <-in.unanswered:
			call.RespChan <- in.ask(call)
		case request := <-in.answered:
			in.ask(raft.RPC{Command: request})
		case <-in.open.Done():
			return
		}
	}
}

// ask waits for the answer, so that the next request is checked against what this one has stored.
func (in *inbox) ask(call raft.RPC) raft.RPCResponse {
	if in.broken != nil {
		return raft.RPCResponse{Error: in.broken}
	}
	answer := make(chan raft.RPCResponse, 1)
	call.RespChan = answer
	for toRaft := in.toRaft; ; {
		select {
		case toRaft <- call:
			toRaft = nil
		case response := <-answer:
			return response
		case <-in.open.Done():
			return raft.RPCResponse{Error: raft.ErrTransportShutdown}
		}
	}
}

func (in *inbox) serve(call raft.RPC) {
	switch request := call.Command.(type) {
	case *raft.AppendEntriesRequest:
		call.RespChan <- in.appendEntries(request)
	case *raft.InstallSnapshotRequest:
		content := newTransfer(call.Reader, in.timeout)
		response := in.installSnapshot(request, content)
		go func() {
			content.skipRest() // the connection's next request comes after it
			call.RespChan <- response
		}()
	default:
		call.RespChan <- in.ask(call)
	}
}

func (in *inbox) appendEntries(request *raft.AppendEntriesRequest) raft.RPCResponse {
	snapshot := in.storage.snapshots.newest()
	sent := []position{{request.PrevLogEntry, request.PrevLogTerm}}
	for _, entry := range request.Entries {
		sent = append(sent, position{entry.Index, entry.Term})
	}
	// Raft would commit up to the end of its own log, which the leader may have yet to replace.
	request.LeaderCommitIndex = min(request.LeaderCommitIndex, sent[len(sent)-1].index)
	needsSnapshot := request.Term != in.snapshotFrom && in.storage.snapshots.provisional()
	switch {
	case request.Term < in.term():
	case needsSnapshot && request.PrevLogEntry > 0:
		request.PrevLogTerm = 0 // which no entry has, so the leader steps back until it sends its snapshot
	case needsSnapshot, slices.ContainsFunc(sent, snapshot.excludes):
		return in.failDiverged()
	case request.PrevLogEntry <= snapshot.index:
		// Raft would look in its log for what only the snapshot has, and refuse the same entries forever.
		request.PrevLogEntry, request.PrevLogTerm = 0, 0
		request.Entries = slices.DeleteFunc(request.Entries, func(entry *raft.Log) bool { return entry.Index <= snapshot.index })
	}
	return in.ask(raft.RPC{Command: request})
}

func (in *inbox) installSnapshot(request *raft.InstallSnapshotRequest, content io.Reader) raft.RPCResponse {
	snapshots, end := in.storage.snapshots, position{request.LastLogIndex, request.LastLogTerm}
	before, provisional := snapshots.newest(), snapshots.provisional()
	switch {
	case request.Term < in.term(), provisional:
	case before.excludes(end):
		return in.failDiverged()
	case end.index <= before.index || in.storage.logs.has(end):
		return in.ignoreSnapshot(request)
	}
	response := in.ask(raft.RPC{Command: request, Reader: content})
	if response.Error != nil && before != end && snapshots.newest() == end && in.open.Err() == nil {
		// The log has made way for it, so only a restart can go on from here.
		return in.fail(fmt.Errorf("cannot load the leader's snapshot: %w", response.Error))
	}
	if answer, ok := response.Response.(*raft.InstallSnapshotResponse); ok && answer.Success && provisional {
		in.snapshotFrom = request.Term
		_ = snapshots.markProvisional() // at worst, the server halts where it could have given way once more
	}
	return response
}

// ignoreSnapshot accepts a snapshot that has nothing new, as a mere heartbeat. Raft would go
// back to it, and forget later changes of servers or panic for lack of the later entries.
func (in *inbox) ignoreSnapshot(request *raft.InstallSnapshotRequest) raft.RPCResponse {
	response := in.ask(raft.RPC{Command: &raft.AppendEntriesRequest{RPCHeader: request.RPCHeader, Term: request.Term}})
	if answer, ok := response.Response.(*raft.AppendEntriesResponse); ok {
		response.Response = &raft.InstallSnapshotResponse{Term: answer.Term, Success: answer.Success}
	}
	return response
}

// failDiverged halts a server whose snapshot the leader's log does not lead to. That takes
// a restore or a recovery, which Raft makes on one server, and an election without it.
func (in *inbox) failDiverged() raft.RPCResponse {
	const message = "%s holds a restore or a recovery that the other servers went on without: %s"
	return in.fail(fmt.Errorf(message, in.storage.dir, replaceRemedy))
}

func (in *inbox) fail(err error) raft.RPCResponse {
	in.broken = err
	in.halt(err)
	return raft.RPCResponse{Error: err}
}
