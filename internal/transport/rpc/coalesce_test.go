package rpc

import (
	"context"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
)

func TestWritesThatWaitAreSentTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := coalesce(near)
		for _, frame := range []string{"a", "b", "c", "d"} {
			_, err := io.WriteString(conn, frame)
			must.NoError(t, err)
			synctest.Wait()
		}
		go conn.Close()
		for _, want := range []string{"a", "bcd"} {
			got := make([]byte, 10)
			n, err := far.Read(got)
			must.NoError(t, err)
			must.Eq(t, want, string(got[:n]))
		}
		_, err := far.Read(make([]byte, 1))
		must.ErrorIs(t, err, io.EOF)
	})
}

func TestAPeerThatDoesNotReadIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := coalesce(near)
		must.NoError(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		taken := 0
		for {
			n, err := conn.Write(make([]byte, 1024))
			taken += n
			if err != nil {
				must.ErrorIs(t, err, os.ErrDeadlineExceeded)
				break
			}
		}
		must.LessEq(t, 2*maxUnsent, taken)
		synctest.Wait()
		_, err := far.Read(make([]byte, 1))
		must.ErrorIs(t, err, io.EOF)
	})
}

func TestCloseDoesNotWaitForADeafPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		conn, start := coalesce(near), time.Now()
		_, err := io.WriteString(conn, "a")
		must.NoError(t, err)
		must.NoError(t, conn.Close())
		must.Eq(t, closeLinger, time.Since(start))
	})
}

// countingConn counts the bytes that it has read.
type countingConn struct {
	net.Conn
	read *atomic.Int64
}

func (c countingConn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	c.read.Add(int64(n))
	return n, err
}

func TestAnAnsweredCallEndsWithoutAWordAndLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		var read, whenAnswered atomic.Int64
		server := &Server{log: hclog.NewNullLogger(), handlers: map[string]handler{}}
		var served *session
		Heartbeat.Handle(server, func(_ context.Context, peer *Peer, _ *Credentials) (*Lease, error) {
			time.Sleep(time.Second) // for all that is under way to arrive
			served = peer.session
			whenAnswered.Store(read.Load())
			return &Lease{TTLMillis: 1}, nil
		})
		go server.serveSession(t.Context(), countingConn{far, &read}, false)
		client := NewClient(nil, nil)
		defer client.Close()
		calling, err := client.adopt(near)
		must.NoError(t, err)

		lease, err := Heartbeat.Call(t.Context(), client, &Credentials{})
		must.NoError(t, err)
		must.Eq(t, 1, lease.TTLMillis)
		synctest.Wait()
		must.Eq(t, whenAnswered.Load(), read.Load())
		must.Zero(t, calling.NumStreams())
		must.Zero(t, served.NumStreams())
	})
}
