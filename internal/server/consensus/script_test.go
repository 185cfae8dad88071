package consensus

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/shoenig/test/must"
)

// scripted is one server's Raft, for which a test plays the other servers.
type scripted struct {
	*testServer
	others *raft.NetworkTransport
}

func startScripted(t *testing.T, dir string) *scripted {
	server, err := tryStart(t, Config{Dir: openDir(t, dir), Multiplier: 1000}, true) // no timeout is reached within a test
	must.NoError(t, err)
	others, err := raft.NewTCPTransport(anyPort.String(), nil, 1, time.Minute, io.Discard)
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, others.Close()) })
	return &scripted{server, others}
}

func (s *scripted) restart() *scripted {
	s.stop()
	return startScripted(s.t, s.dir())
}

// recover restarts it as one of two survivors.
func (s *scripted) recover() *scripted {
	s.listSurvivors(s.member(), Member{ID: "played", Address: string(s.others.LocalAddr())})
	return s.restart()
}

// story is a log, as the term of each entry. An entry's text has its index and term.
type story []uint64

// then adds entries of a term.
func (l story) then(count int, term uint64) story {
	return slices.Concat(l, slices.Repeat(story{term}, count))
}

func (l story) name(index int) string { return fmt.Sprintf("entry-%04d-of-term-%d", index, l[index-1]) }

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
	machine, saved := &notebook{}, &bytes.Buffer{}
	for i, term := range l {
		machine.entries = append(machine.entries, Entry{uint64(i + 1), term, []byte(l.name(i + 1))})
	}
	must.NoError(t, machine.Snapshot()(saved))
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
	request := &raft.AppendEntriesRequest{
		PrevLogEntry: uint64(after), PrevLogTerm: log[:after].lastTerm(), LeaderCommitIndex: uint64(p.commit),
	}
	for index := after + 1; index <= len(log); index++ {
		data := addChecksum([]byte(log.name(index)))
		request.Entries = append(request.Entries, &raft.Log{Index: uint64(index), Term: log[index-1], Data: data})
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

// awaitState waits until as many entries are applied as a log has, and compares them with that log's.
func (s *scripted) awaitState(log story) {
	s.t.Helper()
	eventually(s.t, func() bool { return len(s.notebook.read()) >= len(log) })
	must.Eq(s.t, log.names(), s.notebook.texts())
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
