package rpc

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	released "github.com/hashicorp/yamux"
	"github.com/shoenig/test/must"
)

// breakable is a connection that can go deaf, and whose Close waits to be let through.
type breakable struct {
	net.Conn
	deaf     atomic.Bool
	mayClose chan struct{}
}

func (b *breakable) Read(into []byte) (int, error) {
	for {
		n, err := b.Conn.Read(into)
		if !b.deaf.Load() {
			return n, err
		}
		if err != nil {
			<-b.mayClose
			return 0, err
		}
	}
}

func (b *breakable) Close() error {
	<-b.mayClose
	return b.Conn.Close()
}

// A read that spun in the middle of a close would keep synctest.Wait from returning.
func TestWaitingCallsStayIdleWhileTheirSessionEnds(t *testing.T) {
	const calls = 2000
	for name, end := range map[string]func(near *session, conn *breakable, wire net.Conn){
		"closed":    func(near *session, _ *breakable, _ net.Conn) { near.Close() },
		"hung up":   func(_ *session, _ *breakable, wire net.Conn) { wire.Close() },
		"keepalive": func(_ *session, conn *breakable, _ net.Conn) { conn.deaf.Store(true) },
		"go away": func(_ *session, _ *breakable, wire net.Conn) {
			_, _ = wire.Write([]byte{0, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1})
		},
		"garbage": func(_ *session, _ *breakable, wire net.Conn) { _, _ = wire.Write(bytes.Repeat([]byte{9}, 12)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pipe, wire := net.Pipe()
				conn := &breakable{Conn: pipe, mayClose: make(chan struct{})}
				near, err := newSession(conn, true)
				must.NoError(t, err)
				far, err := newSession(wire, false)
				must.NoError(t, err)

				var waiting sync.WaitGroup
				for range calls {
					opened, err := near.open(t.Context(), streamCall)
					must.NoError(t, err)
					accepted, err := far.accept()
					must.NoError(t, err)
					for _, stream := range []net.Conn{opened, accepted} {
						waiting.Go(func() {
							if _, err := io.ReadAll(stream); err == nil {
								t.Error("a stream that was cut off looks complete")
							}
						})
					}
				}
				synctest.Wait()
				go end(near, conn, wire)
				<-near.CloseChan()
				synctest.Wait()
				close(conn.mayClose)
				waiting.Wait()
			})
		})
	}
}

func TestACallerThatLeavesFreesTheWriterOfItsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipe, wire := net.Pipe()
		near, err := newSession(pipe, true)
		must.NoError(t, err)
		defer near.Close()
		far, err := newSession(wire, false)
		must.NoError(t, err)
		opened, err := near.open(t.Context(), streamHTTP)
		must.NoError(t, err)
		accepted, err := far.accept()
		must.NoError(t, err)

		go func() {
			_, _ = opened.Read(make([]byte, 1))
			opened.Close()
		}()
		must.NoError(t, accepted.SetWriteDeadline(time.Now().Add(time.Hour)))
		start := time.Now()
		_, err = accepted.Write(make([]byte, 4<<20))
		must.Error(t, err)
		must.Eq(t, 0, time.Since(start))
		must.Eq(t, 0, near.NumStreams())
	})
}

func TestACallBehindAFullBacklogCanBeGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipe, wire := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, wire) }()
		near, err := newSession(pipe, true)
		must.NoError(t, err)
		defer near.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for err == nil {
			_, err = near.open(ctx, streamCall)
		}
		must.ErrorIs(t, err, context.DeadlineExceeded)
		must.False(t, near.IsClosed())
	})
}

// Agents of feature level 1 use HashiCorp's yamux.
func TestSessionsWorkWithReleasedAgents(t *testing.T) {
	payload := bytes.Repeat([]byte("several windows "), 100_000)
	echo := func(accept func() (net.Conn, error)) {
		for {
			stream, err := accept()
			if err != nil {
				return
			}
			go func() {
				defer stream.Close()
				request := make([]byte, 1+len(payload))
				if _, err := io.ReadFull(stream, request); err == nil {
					_, _ = stream.Write(request[1:])
				}
			}()
		}
	}
	for isClient, startReleased := range map[bool]func(io.ReadWriteCloser, *released.Config) (*released.Session, error){
		true: released.Server, false: released.Client,
	} {
		pipe, wire := net.Pipe()
		current, err := newSession(pipe, isClient)
		must.NoError(t, err)
		config := released.DefaultConfig()
		config.LogOutput = io.Discard
		old, err := startReleased(wire, config)
		must.NoError(t, err)
		go echo(current.accept)
		go echo(old.Accept)

		// The first of each pair leaves in the middle of its answer.
		for _, wanted := range []int{1, len(payload)} {
			toOld, err := current.open(t.Context(), streamCall)
			must.NoError(t, err)
			toCurrent, err := old.Open()
			must.NoError(t, err)
			_, err = toCurrent.Write([]byte{streamCall})
			must.NoError(t, err)
			for _, stream := range []net.Conn{toOld, toCurrent} {
				_, err = stream.Write(payload)
				must.NoError(t, err)
				answer := make([]byte, wanted)
				_, err = io.ReadFull(stream, answer)
				must.NoError(t, err)
				must.True(t, bytes.Equal(payload[:wanted], answer))
				must.NoError(t, stream.Close())
			}
		}
		_, err = current.Ping()
		must.NoError(t, err)
		_, err = old.Ping()
		must.NoError(t, err)
		must.NoError(t, current.Close())
		<-old.CloseChan()
	}
}
