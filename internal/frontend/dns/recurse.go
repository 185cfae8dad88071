package dns

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
)

// silentFor is how long a first recursor that has not answered is asked last.
const silentFor = 10 * time.Second

// PrivateNetworks are the clients that may use the recursors unless others are
// named, so that a listener on a public address is no open resolver.
func PrivateNetworks() (networks []netip.Prefix) {
	for _, text := range []string{
		"127.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16", "::1/128",
		"fc00::/7", "fe80::/10",
	} {
		networks = append(networks, netip.MustParsePrefix(text))
	}
	return networks
}

func (s *Server) mayRecurse(from origin) bool {
	hasClient := func(p netip.Prefix) bool { return p.Contains(from.client) }
	return s.allocation != nil || len(s.settings.Recursors) > 0 && slices.ContainsFunc(s.settings.AllowRecursion, hasClient)
}

// recurse asks the recursors in turn, until one has an answer or says that there is none.
func (s *Server) recurse(ctx context.Context, query *dns.Msg, from origin) *dns.Msg {
	failure := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	failure.RecursionAvailable = true
	select {
	case s.recursing <- struct{}{}:
		defer func() { <-s.recursing }()
	default: // as when a recursor sends the query back here
		return failure
	}
	recursors := s.settings.Recursors
	if s.allocation != nil {
		recursors = s.allocation.Resolvers()
	}
	forwarded, first := query.Copy(), int(s.preferred.Load())
	for tried := range recursors {
		place := (first + tried) % len(recursors)
		forwarded.Id = dns.Id()
		reply, err := s.exchange(ctx, forwarded, from.network, recursors[place], len(recursors)-tried)
		if err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			reply.Id = query.Id
			return reply
		}
		if err != nil {
			s.passOver(place, len(recursors))
		}
		s.log.Debug("a recursor has no answer", "recursor", recursors[place], "name", query.Question[0].Name, "error", err)
	}
	return failure
}

// passOver has queries begin after a recursor that is silent. They soon begin with the first again, which may know more names.
func (s *Server) passOver(place, recursors int) {
	if s.preferred.CompareAndSwap(int32(place), int32((place+1)%recursors)) && place == 0 && recursors > 1 {
		time.AfterFunc(silentFor, func() { s.preferred.Store(0) })
	}
}

// exchange gives a recursor its share of the time that is left for some of them.
func (s *Server) exchange(ctx context.Context, query *dns.Msg, network string, recursor netip.AddrPort, shares int) (*dns.Msg, error) {
	share := queryTimeout
	if deadline, bounded := ctx.Deadline(); bounded {
		share = time.Until(deadline)
	}
	ctx, cancel := context.WithTimeout(ctx, share/time.Duration(shares))
	defer cancel()
	dial := new(net.Dialer).DialContext
	if s.allocation != nil {
		dial = s.allocation.Dial
	}
	conn, err := dial(ctx, network, recursor.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := dns.Client{Timeout: queryTimeout}
	reply, _, err := client.ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn, UDPSize: dns.DefaultMsgSize})
	return reply, err
}

// follow resolves the target of a CNAME, which a stub resolver will not do itself.
func (s *Server) follow(ctx context.Context, target string, kind uint16, from origin) []dns.RR {
	if n, _ := parseName(target); n.zone != "" || !s.mayRecurse(from) || kind == dns.TypeCNAME {
		return nil
	}
	return s.recurse(ctx, new(dns.Msg).SetQuestion(target, kind), from).Answer
}
