package dns

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
)

const (
	consulZone = "consul."
	// consulName is a name that every real Consul has.
	consulName = "consul.service.consul."
	// probePatience is how long a first query waits to learn whether the resolvers lead to a Consul.
	probePatience = 500 * time.Millisecond
	probeEvery    = 30 * time.Second
	// consulPatience is how long the resolvers may take over a name for which Berth has an answer of its own.
	consulPatience = 2 * time.Second
)

// ErrNoDirectory is for a Lookup that knows nothing of services. An allocation's resolvers are asked in its place.
var ErrNoDirectory = errors.New("the node has no directory of services")

// Allocation is one whose only name server is a Server.
type Allocation struct {
	// Namespace is tried first for a name without one. If it is empty, every query goes to the resolvers.
	Namespace string
	// Callers, if valid, has the only addresses that are answered.
	Callers netip.Prefix
	// Resolvers returns the servers that it would otherwise have, and Dial connects to one.
	Resolvers func() []netip.AddrPort
	Dial      func(ctx context.Context, network, address string) (net.Conn, error)
}

// ForAllocation returns a server that owns two sockets.
func ForAllocation(a Allocation, packets net.PacketConn, streams net.Listener, lookup Lookup, log hclog.Logger) *Server {
	s := newServer(Settings{TTL: time.Second}, lookup, log)
	s.allocation = &a
	s.adoptStreams(streams)
	s.adoptPackets(packets)
	return s
}

// shareWithResolvers answers an allocation's query for a name in the zones. Its resolvers may lead to a real
// Consul, which then comes first, or have other names in that zone. No name under berth leaves the node.
func (s *Server) shareWithResolvers(ctx context.Context, query *dns.Msg, n name, from origin, own *dns.Msg, known bool) *dns.Msg {
	switch {
	case own.Rcode == dns.RcodeServerFailure:
		return s.recurse(ctx, query, from)
	case n.zone != consulZone, known && (n.virtual || !s.consul.isThere(s.findConsul)):
		return own
	}
	ctx, cancel := context.WithTimeout(ctx, consulPatience)
	defer cancel()
	if theirs := s.recurse(ctx, query, from); theirs.Rcode == dns.RcodeSuccess && (len(theirs.Answer) > 0 || len(own.Answer) == 0) {
		return theirs
	}
	return own
}

// findConsul reports whether the resolvers know Consul's own service, and whether they said either.
func (s *Server) findConsul() (found, answered bool) {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	reply := s.recurse(ctx, new(dns.Msg).SetQuestion(consulName, dns.TypeSRV), origin{network: "udp"})
	return len(reply.Answer) > 0, reply.Rcode != dns.RcodeServerFailure
}

// consulProbe remembers whether there is a Consul. Only the first query waits for that.
type consulProbe struct {
	mu    sync.Mutex
	found bool
	asked time.Time
	first chan struct{} // closed once the first probe has ended, or taken too long
}

func (p *consulProbe) isThere(probe func() (found, answered bool)) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.asked) >= probeEvery {
		p.asked = time.Now()
		ended := func() {}
		if p.first == nil {
			p.first = make(chan struct{})
			ended = sync.OnceFunc(func() { close(p.first) })
			time.AfterFunc(probePatience, ended)
		}
		go func() {
			defer ended()
			found, answered := probe()
			p.mu.Lock()
			defer p.mu.Unlock()
			p.found = found || p.found && !answered
		}()
	}
	p.mu.Unlock()
	<-p.first
	p.mu.Lock()
	return p.found
}
