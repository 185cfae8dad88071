package consensus

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestReadersShareOnlyARoundThatHasNotBegun(t *testing.T) {
	var q quorumCheck
	began, answer := make(chan struct{}), make(chan error)
	ask := func() error {
		began <- struct{}{}
		return <-answer
	}
	first := q.join(ask)
	<-began
	second, third := q.join(ask), q.join(ask)
	must.True(t, first != second && second == third)

	answer <- nil
	<-began
	answer <- errors.New("deposed")
	<-second.done
	must.NoError(t, first.err)
	must.Error(t, second.err)
}

func TestALeaderThatIsStoppingAsksRaftNothing(t *testing.T) {
	leading, stop := context.WithCancel(t.Context())
	stop()
	withoutRaft := &Replica{transport: new(transport)} // which panics if it asks
	must.ErrorIs(t, withoutRaft.askFollowers(leading, 1), context.Canceled)
}

// pausedCallers is a guard that can keep answers waiting, as the kernel does for a paused process.
type pausedCallers struct {
	paused  atomic.Bool
	waiting atomic.Int32
	resumed chan struct{}
}

func (*pausedCallers) Accept(_ context.Context, conn net.Conn) (net.Conn, bool, error) {
	return conn, true, nil
}

func (p *pausedCallers) Connect(_ context.Context, conn net.Conn) (net.Conn, error) {
	return pausedConn{conn, p}, nil
}

type pausedConn struct {
	net.Conn
	*pausedCallers
}

func (c pausedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if c.paused.Load() && err == nil {
		c.waiting.Add(1)
		<-c.resumed
	}
	return n, err
}

func TestAnswersFromBeforeAReadDoNotConfirmIt(t *testing.T) {
	guard := &pausedCallers{resumed: make(chan struct{})}
	leader, followers := startThree(t, Config{Guard: guard, Multiplier: 4})
	term := leader.Term()
	must.NoError(t, leader.Confirm(t.Context(), t.Context(), term))

	guard.paused.Store(true)
	eventually(t, func() bool { return guard.waiting.Load() >= 2 })
	for _, follower := range followers {
		must.NoError(t, follower.raft.Shutdown().Error()) // for all that the leader knows, they now elect another
	}
	time.AfterFunc(100*time.Millisecond, func() { close(guard.resumed) })
	must.Error(t, leader.Confirm(t.Context(), t.Context(), term))
}

func TestAServerWithoutAVoteConfirmsNoRead(t *testing.T) {
	leader, followers := form(start(t, Config{Multiplier: 4}), start(t, Config{Multiplier: 4}))
	learner := start(t, Config{})
	must.NoError(t, leader.PutMember(t.Context(), Member{ID: learner.ID(), Address: learner.member().Address}))
	leader.write("entry")
	eventually(t, func() bool { return learner.notebook.has("entry") })
	term := leader.Term()
	followers[0].stop()
	must.Error(t, leader.Confirm(t.Context(), t.Context(), term))
}
