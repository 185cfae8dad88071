package server

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// scripted is one server's Raft, for which a test plays the other servers.
type scripted struct {
	*consensus
	t      *testing.T
	config Config
	store  *state.Store
	halted context.Context
	others *raft.NetworkTransport
	stop   func()
}

func startScripted(t *testing.T, dir string) *scripted {
	listener, err := net.Listen("tcp", anyPort.String())
	must.NoError(t, err)
	// No timeout is reached within a test.
	config := Config{DataDir: dir, RaftMultiplier: 1000, RPCAdvertise: listener.Addr().(*net.TCPAddr).AddrPort()}.withDefaults()
	halted, halt := context.WithCancelCause(context.Background())
	s := &scripted{t: t, config: config, store: state.New(), halted: halted}
	s.consensus, err = startConsensus(config, "scripted", &fsm{store: s.store, halt: halt}, listener)
	must.NoError(t, err)
	s.others, err = raft.NewTCPTransport(anyPort.String(), nil, 1, time.Minute, io.Discard)
	must.NoError(t, err)
	s.stop = sync.OnceFunc(func() {
		must.NoError(t, s.others.Close())
		must.NoError(t, s.close())
	})
	t.Cleanup(s.stop)
	return s
}

func (s *scripted) restart() *scripted {
	s.stop()
	return startScripted(s.t, s.config.DataDir)
}

// recover restarts it as one of two survivors.
func (s *scripted) recover() *scripted {
	list := fmt.Sprintf(`[{"id": %q, "address": %q}, {"id": "played", "address": %q}]`, s.id, s.transport.LocalAddr(), s.others.LocalAddr())
	must.NoError(s.t, os.WriteFile(filepath.Join(s.config.DataDir, recoveryName), []byte(list), 0o600))
	return s.restart()
}

// lead makes it the leader of a cluster of one.
func (s *scripted) lead() {
	must.NoError(s.t, s.bootstrap(raft.Configuration{Servers: []raft.Server{{ID: s.id, Address: s.transport.LocalAddr()}}}))
	eventually(s.t, func() bool { return s.raft.Barrier(0).Error() == nil })
}

// story is a log, as the term of each entry. Each entry makes a namespace that is named for its index and term.
type story []uint64

// then adds entries of a term.
func (l story) then(count int, term uint64) story {
	return slices.Concat(l, slices.Repeat(story{term}, count))
}

func (l story) name(index int) string { return fmt.Sprintf("entry-%04d-of-term-%d", index, l[index-1]) }

func (l story) command(index int) state.Command {
	return state.Namespaces.PutCommand(&structs.Namespace{Name: l.name(index)})
}

func (l story) names() (names []string) {
	for i := range l {
		names = append(names, l.name(i+1))
	}
	return names
}

func (l story) lastTerm() uint64 {
	if len(l) == 0 {
		return 0
	}
	return l[len(l)-1]
}

func (l story) saved(t *testing.T) *bytes.Buffer {
	store, saved := state.New(), &bytes.Buffer{}
	for i, term := range l {
		store.Apply(state.Entry{Index: uint64(i + 1), Term: term, Command: l.command(i + 1)})
	}
	must.NoError(t, store.Snapshot().Save(saved))
	return saved
}

// playedLeader sends what the leader of a term would.
type playedLeader struct {
	*scripted
	term   uint64
	commit int
}

func (s *scripted) from(term uint64, commit int) playedLeader { return playedLeader{s, term, commit} }

func (p playedLeader) header() raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("played"), Addr: []byte(p.others.LocalAddr())}
}

func (p playedLeader) accepts(request *raft.AppendEntriesRequest) bool {
	var answer raft.AppendEntriesResponse
	request.RPCHeader, request.Term = p.header(), p.term
	return p.others.AppendEntries(p.id, p.transport.LocalAddr(), request, &answer) == nil && answer.Success
}

func (p playedLeader) heartbeat() bool { return p.accepts(&raft.AppendEntriesRequest{}) }

// send sends the entries of a log that come after an index.
func (p playedLeader) send(log story, after int) bool {
	request := &raft.AppendEntriesRequest{PrevLogEntry: uint64(after), PrevLogTerm: log[:after].lastTerm(), LeaderCommitIndex: uint64(p.commit)}
	for index := after + 1; index <= len(log); index++ {
		data, err := state.Encode(log.command(index))
		must.NoError(p.t, err)
		request.Entries = append(request.Entries, &raft.Log{Index: uint64(index), Term: log[index-1], Data: seal(data)})
	}
	return p.accepts(request)
}

func (p playedLeader) sendSnapshot(log story) bool {
	saved := log.saved(p.t)
	return p.stream(log, saved.Len(), saved)
}

// beginSnapshot sends the start of one, and then nothing until the function returned is called.
func (p playedLeader) beginSnapshot(log story) (giveUp func()) {
	const size = 2 << 20
	content, feed := io.Pipe()
	installed := make(chan bool)
	go func() { installed <- p.stream(log, size, content) }()
	_, err := feed.Write(make([]byte, size/2)) // more than the sender keeps back
	must.NoError(p.t, err)
	return func() {
		feed.CloseWithError(io.ErrUnexpectedEOF)
		must.False(p.t, <-installed)
	}
}

func (p playedLeader) stream(log story, size int, saved io.Reader) bool {
	var answer raft.InstallSnapshotResponse
	request := &raft.InstallSnapshotRequest{
		RPCHeader: p.header(), SnapshotVersion: raft.SnapshotVersionMax, Term: p.term, Size: int64(size),
		LastLogIndex: uint64(len(log)), LastLogTerm: log.lastTerm(), Configuration: raft.EncodeConfiguration(raft.Configuration{}),
	}
	return p.others.InstallSnapshot(p.id, p.transport.LocalAddr(), request, &answer, saved) == nil && answer.Success
}

// awaitState waits until as many entries are applied as a log has, and compares the state with that log's.
func (s *scripted) awaitState(log story) {
	s.t.Helper()
	eventually(s.t, func() bool { return s.store.Snapshot().Index() >= uint64(len(log)) })
	var names []string
	for namespace := range s.store.Snapshot().Namespaces("entry-") {
		names = append(names, namespace.Name)
	}
	must.Eq(s.t, log.names(), names)
}

// mustAgreeWith checks that the server, were it elected, could pass on no entry that a log lacks.
func (s *scripted) mustAgreeWith(log story) {
	s.t.Helper()
	for i, term := range log {
		var entry raft.Log
		if s.storage.logs.GetLog(uint64(i+1), &entry) == nil {
			must.Eq(s.t, term, entry.Term, must.Sprint("the term of entry ", i+1))
		}
	}
}
