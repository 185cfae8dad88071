package dns

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
)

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
	return len(s.settings.Recursors) > 0 && slices.ContainsFunc(s.settings.AllowRecursion, hasClient)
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
	forwarded := query.Copy()
	client := dns.Client{Net: from.network, Timeout: queryTimeout / time.Duration(len(s.settings.Recursors))}
	for _, recursor := range s.settings.Recursors {
		forwarded.Id = dns.Id()
		reply, _, err := client.ExchangeContext(ctx, forwarded, recursor.String())
		if err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			reply.Id = query.Id
			return reply
		}
		s.log.Debug("a recursor has no answer", "recursor", recursor, "name", query.Question[0].Name, "error", err)
	}
	return failure
}

// follow resolves the target of a CNAME, which a stub resolver will not do itself.
func (s *Server) follow(ctx context.Context, target string, kind uint16, from origin) []dns.RR {
	if n, _ := parseName(target); n.zone != "" || !s.mayRecurse(from) || kind == dns.TypeCNAME {
		return nil
	}
	return s.recurse(ctx, new(dns.Msg).SetQuestion(target, kind), from).Answer
}
