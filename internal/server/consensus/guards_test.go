package consensus

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/shoenig/test/must"
)

// Each test is a sequence in which hashicorp/raft by itself lets servers differ, or leaves one stuck.

func TestADeposedLeaderWritesNothingInItsSuccessorsTerm(t *testing.T) {
	s := startScripted(t, t.TempDir())
	form(s.testServer)
	last := s.raft.LastIndex()
	must.True(t, s.from(9, 0).heartbeat())
	_, err := s.Propose(t.Context(), []byte("late"))()
	must.Error(t, err)
	must.Eq(t, last, s.raft.LastIndex())
}

func TestABusyFollowerAnswersHeartbeats(t *testing.T) {
	s := startScripted(t, t.TempDir())
	leader := s.from(2, 5)
	must.True(t, leader.heartbeat())
	giveUp := leader.beginSnapshot(story{}.then(5, 2))
	eventually(t, func() bool {
		begun, _ := filepath.Glob(filepath.Join(s.storage.snapshots.dir, "*"+unfinishedSuffix))
		return len(begun) > 0
	})
	for range 3 {
		must.True(t, leader.heartbeat())
	}
	giveUp()

	must.False(t, s.from(1, 0).heartbeat())
	before := s.raft.LastContact()
	eventually(t, func() bool { return leader.heartbeat() && s.raft.LastContact().After(before) })
}

func TestAStalledSnapshotDoesNotKeepAFollowerFromTheNextLeader(t *testing.T) {
	s, log := startScripted(t, t.TempDir()), story{}.then(5, 2).then(1, 3)
	s.transport.inbox.timeout = 50 * time.Millisecond
	defer s.from(2, 5).beginSnapshot(log[:5])()
	eventually(t, func() bool { return s.Term() == 2 })
	must.True(t, s.from(3, 6).send(log, 0))
	s.awaitState(log)
}

func TestADeposedLeaderSendsNothingInItsOldTerm(t *testing.T) {
	s := startScripted(t, t.TempDir())
	must.True(t, s.from(9, 0).heartbeat())
	address := s.others.LocalAddr()
	err := s.transport.AppendEntries("other", address, &raft.AppendEntriesRequest{Term: 8}, &raft.AppendEntriesResponse{})
	must.ErrorIs(t, err, ErrNotLeader)
	err = s.transport.InstallSnapshot("other", address, &raft.InstallSnapshotRequest{Term: 8}, &raft.InstallSnapshotResponse{}, nil)
	must.ErrorIs(t, err, ErrNotLeader)
}

func TestOnlyEntriesThatWereComparedAreCommitted(t *testing.T) {
	s, shared := startScripted(t, t.TempDir()), story{}.then(5, 2)
	must.True(t, s.from(2, 0).send(shared.then(3, 2), 0))

	log := shared.then(4, 3)
	must.True(t, s.from(3, 9).send(log[:4], 2))
	must.True(t, s.from(3, 9).send(log, 4))
	s.awaitState(log)
}

func TestASnapshotReplacesEntriesThatWereNeverCommitted(t *testing.T) {
	for _, uncommitted := range []int{2, 5, 8} { // they end before, at and after the snapshot
		t.Run(fmt.Sprint(uncommitted), func(t *testing.T) {
			s, shared := startScripted(t, t.TempDir()), story{}.then(5, 2)
			must.True(t, s.from(2, 5).send(shared.then(uncommitted, 2), 0))

			log := shared.then(7, 3)
			must.True(t, s.from(3, 12).sendSnapshot(log[:10]))
			must.True(t, s.from(3, 12).send(log, 10))
			s.awaitState(log)
			s.mustAgreeWith(log)

			s = s.restart()
			must.True(t, s.from(3, 12).send(log, 12))
			s.awaitState(log)
		})
	}
}

func TestACrashAfterASnapshotLeavesNoEntryThatItReplaced(t *testing.T) {
	shared := story{}.then(5, 2)
	log := shared.then(7, 3)
	deposed := startScripted(t, t.TempDir())
	donor := startScripted(t, t.TempDir())
	must.True(t, deposed.from(2, 5).send(shared.then(8, 2), 0))
	must.True(t, deposed.from(3, 0).heartbeat())
	must.True(t, donor.from(3, 12).sendSnapshot(log[:10]))
	must.NoError(t, os.CopyFS(deposed.storage.snapshots.dir, os.DirFS(donor.storage.snapshots.dir)))

	s := deposed.restart()
	s.mustAgreeWith(log[:10])
	must.True(t, s.from(3, 12).send(log, 10))
	s.awaitState(log)
	s.mustAgreeWith(log)
}

func TestEntriesAfterASnapshotCanBeSentTwice(t *testing.T) {
	s, log := startScripted(t, t.TempDir()), story{}.then(14, 2)
	leader := s.from(2, 14)
	must.True(t, leader.sendSnapshot(log[:10]))
	must.True(t, leader.send(log[:12], 10)) // and the answer is lost
	must.True(t, leader.send(log[:12], 10))
	must.True(t, leader.send(log[:8], 3))
	must.True(t, leader.send(log, 8))
	s.awaitState(log)
}

func TestALateSnapshotUndoesNothing(t *testing.T) {
	for _, late := range []int{5, 10, 11} {
		t.Run(fmt.Sprint(late), func(t *testing.T) {
			s, log := startScripted(t, t.TempDir()), story{}.then(14, 2)
			must.True(t, s.from(2, 12).sendSnapshot(log[:10]))
			must.True(t, s.from(2, 12).send(log[:12], 10))
			s.awaitState(log[:12])

			must.False(t, s.from(1, 12).sendSnapshot(log[:late]))
			must.True(t, s.from(2, 12).sendSnapshot(log[:late]))
			must.Len(t, 12, s.notebook.read())
			must.True(t, s.from(2, 14).send(log, 12))
			s.awaitState(log)
		})
	}
}

func TestASnapshotThatIsOvertakenIsDropped(t *testing.T) {
	s, log := startScripted(t, t.TempDir()), story{}.then(12, 2)
	must.True(t, s.from(2, 5).send(log[:5], 0))
	own, err := s.storage.snapshots.Create(raft.SnapshotVersionMax, 5, 2, raft.Configuration{}, 1, s.transport)
	must.NoError(t, err)
	must.True(t, s.from(2, 10).sendSnapshot(log[:10]))
	must.ErrorIs(t, own.Close(), errOvertaken)

	s = s.restart()
	must.True(t, s.from(2, 12).send(log, 10))
	s.awaitState(log)
}

func TestNoSnapshotIsLoadedWhileRaftNotesAnEarlierOne(t *testing.T) {
	machine := &fsm{machine: &notebook{}}
	own, err := machine.Snapshot()
	must.NoError(t, err)
	must.NoError(t, own.Persist(&raft.DiscardSnapshotSink{}))
	var noted atomic.Bool
	time.AfterFunc(20*time.Millisecond, func() {
		noted.Store(true)
		own.Release()
	})
	must.NoError(t, machine.Restore(io.NopCloser(story{2}.saved(t))))
	must.True(t, noted.Load())
}

func TestASnapshotThatCannotBeLoadedStopsTheServer(t *testing.T) {
	s, log := startScripted(t, t.TempDir()), story{}.then(12, 2)
	must.True(t, s.from(2, 3).sendSnapshot(log[:3]))
	must.False(t, s.from(2, 10).stream(log[:10], 4, strings.NewReader("junk")))
	must.ErrorContains(t, context.Cause(s.halted), "cannot load")
	must.False(t, s.from(2, 12).sendSnapshot(log[:10]))
	must.False(t, s.from(2, 12).send(log, 10))

	s.stop()
	_, err := tryStart(t, s.config, true)
	must.ErrorContains(t, err, "failed to load any") // and not the one before
}

// Raft restores a snapshot on the leader alone, and only then offers it to the others.
func TestARestoreThatTheClusterPassedOverStopsItsServer(t *testing.T) {
	shared := story{}.then(5, 2)
	restored, log := shared.then(2, 2), shared.then(4, 3)
	for name, send := range map[string]func(playedLeader) bool{
		"entries":           func(p playedLeader) bool { return p.send(log, 5) },
		"a mention of one":  func(p playedLeader) bool { return p.send(log[:6], 6) },
		"an older snapshot": func(p playedLeader) bool { return p.sendSnapshot(log[:6]) },
	} {
		t.Run(name, func(t *testing.T) {
			s := startScripted(t, t.TempDir())
			must.True(t, s.from(2, 5).send(shared, 0))
			must.True(t, s.from(2, 5).sendSnapshot(restored))
			s = s.restart()
			must.False(t, send(s.from(3, 9)))
			must.ErrorContains(t, context.Cause(s.halted), "move the directory aside")
		})
	}
}

func TestAnOutdatedLeaderDoesNotStopAServer(t *testing.T) {
	s, log := startScripted(t, t.TempDir()), story{}.then(5, 2).then(1, 4)
	must.True(t, s.from(4, 6).sendSnapshot(log[:5]))
	must.False(t, s.from(3, 0).send(log[:3].then(2, 3), 3))
	must.NoError(t, s.halted.Err())
	must.True(t, s.from(4, 6).send(log, 5))
	s.awaitState(log)
}

func TestASurvivorFollowsTheOneElected(t *testing.T) {
	shared := story{}.then(5, 2)
	for name, c := range map[string]struct{ own, elected story }{
		"it has as much":              {shared, shared},
		"it has more":                 {shared.then(3, 2), shared},
		"it has less":                 {shared, shared.then(3, 2)},
		"it has more, of an old term": {shared.then(5, 2), shared.then(1, 3)},
		"it has less, of a late term": {shared.then(1, 3), shared.then(5, 2)},
	} {
		t.Run(name, func(t *testing.T) {
			s := startScripted(t, t.TempDir())
			must.True(t, s.from(c.own.lastTerm(), 5).send(c.own, 0))
			s = s.recover().restart()
			term := s.Term() + 2
			must.True(t, s.from(term-1, 0).sendSnapshot(shared.then(9, 2))) // one that is elected, and fails

			log := c.elected.then(6, term)
			must.False(t, s.from(term, len(log)).send(log, len(c.elected)))
			must.True(t, s.from(term, len(log)).sendSnapshot(c.elected))
			must.True(t, s.from(term, len(log)).send(log, len(c.elected)))
			s.awaitState(log)
			must.True(t, s.from(term, len(log)).sendSnapshot(c.elected))
			must.Len(t, len(log), s.notebook.read())

			s = s.restart()
			must.True(t, s.from(term, len(log)).send(log, len(log)))
			s.awaitState(log)
		})
	}
}

func TestASurvivorStopsIfItsLeaderWasNotRecovered(t *testing.T) {
	s, log := startScripted(t, t.TempDir()), story{}.then(5, 2)
	must.True(t, s.from(2, 5).send(log, 0))
	s = s.recover()
	must.False(t, s.from(2, 5).send(log, 0))
	must.NoError(t, s.halted.Err())
	must.False(t, s.from(s.Term(), 5).send(log, 0))
	must.ErrorContains(t, context.Cause(s.halted), "went on without")
}

func TestARecoveryAppliesNoEntryThatASnapshotOutdated(t *testing.T) {
	s, shared := startScripted(t, t.TempDir()), story{}.then(5, 2)
	log := shared.then(5, 3)
	must.True(t, s.from(2, 5).send(shared.then(8, 2), 0))
	must.True(t, s.from(3, 10).sendSnapshot(log))
	s = s.recover().restart()
	must.Len(t, 2, s.servers())
	s.awaitState(log)
}

// Raft saves a vote's term, and then its candidate.
func TestHalfASavedVoteIsNoVoteForTheLastCandidate(t *testing.T) {
	s, log := startScripted(t, t.TempDir()), story{}.then(5, 3)
	granted := func(term uint64) bool {
		var answer raft.RequestVoteResponse
		request := &raft.RequestVoteRequest{RPCHeader: s.from(term, 0).header(), Term: term}
		request.Addr = []byte("a candidate with an empty log")
		must.NoError(t, s.others.RequestVote(s.id, s.transport.LocalAddr(), request, &answer))
		return answer.Granted
	}
	must.True(t, granted(2))
	must.True(t, s.from(3, 5).send(log, 0))
	must.NoError(t, s.storage.logs.SetUint64([]byte(termKey), 4))
	must.NoError(t, s.storage.logs.SetUint64([]byte("LastVoteTerm"), 4))
	s = s.restart()
	must.False(t, granted(4))
}

func TestARecoveryGoesOnInATermThatNoSurvivorHasUsed(t *testing.T) {
	s, began := startScripted(t, t.TempDir()), time.Now()
	must.True(t, s.from(2, 5).send(story{}.then(5, 2), 0))
	must.GreaterEq(t, uint64(began.UnixMilli()), s.recover().Term())
}

func TestAClosedTransportAnswersNoHeartbeat(t *testing.T) {
	s := startScripted(t, t.TempDir())
	must.True(t, s.from(2, 0).heartbeat())
	must.NoError(t, s.Disconnect())
	answers := make(chan raft.RPCResponse, 1)
	s.transport.inbox.heartbeat(raft.RPC{Command: &raft.AppendEntriesRequest{Term: 2}, RespChan: answers})
	must.Zero(t, len(answers))
}

func TestEntriesAreNotPipelined(t *testing.T) {
	s := startScripted(t, t.TempDir())
	_, err := s.transport.AppendEntriesPipeline("other", s.others.LocalAddr())
	must.ErrorIs(t, err, raft.ErrPipelineReplicationNotSupported)
}

func TestALoneServerLeadsWithoutWaitingForATimeout(t *testing.T) {
	s := startScripted(t, t.TempDir())
	form(s.testServer)
	leaderOf(s.restart().testServer)
}

// forgottenFuture is one that Raft left in a queue when it shut down.
type forgottenFuture struct{ until <-chan struct{} }

func (f forgottenFuture) Error() error {
	<-f.until
	return nil
}

func TestAFutureThatRaftForgetsCanBeGivenUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	must.ErrorIs(t, await(ctx, forgottenFuture{t.Context().Done()}), context.Canceled)
}
