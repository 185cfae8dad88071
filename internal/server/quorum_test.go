package server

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
	leader, followers := leaderOf(t, startThree(t, Config{Guard: guard, RaftMultiplier: 4})...)
	must.NoError(t, leader.AwaitConsistent(t.Context()))

	guard.paused.Store(true)
	eventually(t, func() bool { return guard.waiting.Load() >= 3 }) // two at most are not Raft's
	for _, follower := range followers {
		must.NoError(t, follower.consensus.raft.Shutdown().Error()) // for all that the leader knows, they now elect another
	}
	time.AfterFunc(100*time.Millisecond, func() { close(guard.resumed) })
	must.Error(t, leader.AwaitConsistent(t.Context()))
}
