package servicedns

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

func TestAnOpenConnectionDoesNotDelayTheEnd(t *testing.T) {
	s, err := Listen(Settings{Addresses: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}}, catalog, hclog.NewNullLogger())
	must.NoError(t, err)
	s.listeners[0].ReadTimeout, s.listeners[0].IdleTimeout = time.Hour, func() time.Duration { return time.Hour }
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
