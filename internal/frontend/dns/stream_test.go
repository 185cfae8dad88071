package dns

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"github.com/shoenig/test/must"
)

// listenPatiently returns a server that closes no idle connection.
func listenPatiently(t *testing.T) *Server {
	s, err := Listen(Settings{Addresses: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}}, catalog, hclog.NewNullLogger())
	must.NoError(t, err)
	s.listeners[0].ReadTimeout = time.Hour
	s.listeners[0].IdleTimeout = func() time.Duration { return time.Hour }
	return s
}

func TestAConnectionOverTheLimitWaitsForRoom(t *testing.T) {
	s := listenPatiently(t)
	address, done := s.listeners[0].Listener.Addr().String(), make(chan error, 1)
	go func() { done <- s.Serve(t.Context()) }()
	t.Cleanup(func() { must.NoError(t, <-done) })
	answerWithin := func(conn *dns.Conn, limit time.Duration) error {
		must.NoError(t, conn.SetReadDeadline(time.Now().Add(limit)))
		_, err := conn.ReadMsg()
		return err
	}
	var conns []*dns.Conn
	for i := range maxStreams + 1 {
		conn, err := dns.Dial("tcp", address)
		must.NoError(t, err)
		defer conn.Close()
		must.NoError(t, conn.WriteMsg(question("A web.service.berth")))
		conns = append(conns, conn)
		if i < maxStreams {
			must.NoError(t, answerWithin(conn, time.Minute))
		}
	}
	must.ErrorIs(t, answerWithin(conns[maxStreams], 100*time.Millisecond), os.ErrDeadlineExceeded)
	conns[0].Close()
	must.NoError(t, answerWithin(conns[maxStreams], time.Minute))
}

func TestAnOpenConnectionDoesNotDelayTheEnd(t *testing.T) {
	s := listenPatiently(t)
	conn, err := dns.Dial("tcp", s.listeners[0].Listener.Addr().String())
	must.NoError(t, err)
	defer conn.Close()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- s.Serve(ctx) }()
	must.NoError(t, conn.WriteMsg(question("A web.service.berth")))
	_, err = conn.ReadMsg()
	must.NoError(t, err)

	stop()
	select {
	case err := <-done:
		must.NoError(t, err)
	case <-time.After(time.Minute):
		t.Fatal("Serve waits for the client")
	}
}

func TestAClientThatDoesNotReadIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := net.Pipe()
		_, err := (&stream{server, func() bool { return true }}).Write([]byte("answer"))
		must.ErrorIs(t, err, os.ErrDeadlineExceeded)
		_, err = client.Read(make([]byte, 1))
		must.ErrorIs(t, err, io.EOF)
	})
}
