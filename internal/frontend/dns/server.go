// Package dns answers DNS queries for the healthy instances of services.
package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// maxDatagram avoids fragments on any usual path.
	maxDatagram = 1232
	// queryTimeout ends before a stub resolver's usual five seconds.
	queryTimeout = 4 * time.Second
	maxRecursing = 256
	// maxStreams keeps the TCP clients of one address from taking the agent's descriptors.
	maxStreams = 256
)

// Lookup returns what is known of a service. The names are in lower case.
// It must never change a slice that it has returned. While it returns the same, an answer costs only its records.
type Lookup func(ctx context.Context, namespace, name string) (structs.KnownService, error)

// Settings are the agent's dns block.
type Settings struct {
	Addresses []netip.AddrPort
	TTL       time.Duration
	// Namespaces limits what is answered for, unless it is empty.
	Namespaces []string
	// Recursors are asked for all other names, on behalf of the clients in AllowRecursion.
	Recursors      []netip.AddrPort
	AllowRecursion []netip.Prefix
}

// Server is a set of listeners.
type Server struct {
	settings  Settings
	lookup    Lookup
	log       hclog.Logger
	listeners []*dns.Server
	recursing chan struct{} // has an element for each query that is with a recursor
	preferred atomic.Int32  // the place of the recursor to ask first

	selections selections

	// The rest is for the server of one allocation.
	allocation *Allocation
	consul     consulProbe
}

func newServer(settings Settings, lookup Lookup, log hclog.Logger) *Server {
	return &Server{settings: settings, lookup: lookup, log: log, recursing: make(chan struct{}, maxRecursing)}
}

// Listen takes each address for UDP and TCP. The caller must call Close.
func Listen(settings Settings, lookup Lookup, log hclog.Logger) (*Server, error) {
	s := newServer(settings, lookup, log)
	for _, address := range settings.Addresses {
		if err := s.listen(address); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *Server) listen(address netip.AddrPort) error {
	streams, err := net.Listen("tcp", address.String())
	if err != nil {
		return err
	}
	s.adoptStreams(streams)
	packets, err := net.ListenPacket("udp", address.String())
	if err == nil {
		s.adoptPackets(packets)
	}
	return err
}

func (s *Server) adoptStreams(streams net.Listener) {
	s.listeners = append(s.listeners, &dns.Server{Listener: netutil.LimitListener(streams, maxStreams)})
}

func (s *Server) adoptPackets(packets net.PacketConn) {
	s.listeners = append(s.listeners, &dns.Server{PacketConn: packets, UDPSize: maxDatagram})
}

// Close gives the addresses back.
func (s *Server) Close() {
	for _, l := range s.listeners {
		if l.Listener != nil {
			l.Listener.Close()
		} else {
			l.PacketConn.Close()
		}
	}
}

// Serve answers until ctx ends or a listener fails, and then closes the server.
func (s *Server) Serve(ctx context.Context) error {
	serving, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var loops sync.WaitGroup
	for _, l := range s.listeners {
		if l.Listener != nil {
			l.Listener = streamListener{l.Listener, serving}
		}
		l.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { s.serve(serving, w, query) })
		loops.Go(func() { fail(fmt.Errorf("serve DNS: %w", l.ActivateAndServe())) })
	}
	<-serving.Done()
	s.Close()
	loops.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(serving)
}

func (s *Server) serve(ctx context.Context, w dns.ResponseWriter, query *dns.Msg) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	client, _ := netip.ParseAddrPort(w.RemoteAddr().String()) // a zero one may not recurse
	network := w.LocalAddr().Network()
	from := origin{client.Addr().Unmap().WithZone(""), network}
	if a := s.allocation; a != nil && a.Callers.IsValid() && !a.Callers.Contains(from.client) {
		return
	}
	reply := s.respond(ctx, query, from)
	fit(reply, query, network)
	if err := w.WriteMsg(reply); err != nil && !errors.Is(err, net.ErrClosed) {
		s.log.Debug("cannot send an answer", "client", client, "error", err)
	}
}

// origin is where a query came from, and how.
type origin struct {
	client  netip.Addr
	network string
}

// sizeLimit returns the most bytes that a reply may have.
func sizeLimit(query *dns.Msg, network string) int {
	switch extended := query.IsEdns0(); {
	case network == "tcp":
		return dns.MaxMsgSize
	case extended != nil:
		return min(max(int(extended.UDPSize()), dns.MinMsgSize), maxDatagram)
	}
	return dns.MinMsgSize
}

// fit makes a reply small enough to send. Additional records go first, which is no truncation.
func fit(reply, query *dns.Msg, network string) {
	limit := sizeLimit(query, network)
	if query.IsEdns0() != nil && reply.IsEdns0() == nil {
		reply.SetEdns0(maxDatagram, false)
	}
	reply.Compress = true
	if reply.Len() > limit {
		options := reply.IsEdns0()
		reply.Extra = nil
		if options != nil {
			reply.Extra = []dns.RR{options}
		}
		reply.Truncate(limit)
	}
}
