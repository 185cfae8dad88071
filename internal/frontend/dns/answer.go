package dns

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (s *Server) respond(ctx context.Context, query *dns.Msg, from origin) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = s.mayRecurse(from)
	reply.Rcode = objection(query)
	if reply.Rcode != dns.RcodeSuccess {
		return reply
	}
	question := query.Question[0]
	n, possible := parseName(question.Name)
	switch {
	case n.zone == "" && reply.RecursionAvailable && query.RecursionDesired:
		return s.recurse(ctx, query, from)
	case n.zone == "":
		return reply.SetRcode(query, dns.RcodeRefused)
	case !possible:
		reply.Rcode = dns.RcodeNameError
	case n.service != "":
		if err := s.answerService(ctx, reply, n, from); err != nil {
			s.log.Debug("cannot look a service up", "service", n.service, "error", err)
			return reply.SetRcode(query, dns.RcodeServerFailure)
		}
	case n.address.IsValid() && asksFor(question, n.address):
		reply.Answer = []dns.RR{s.addressRecord(question.Name, n.address)}
	case question.Qtype == dns.TypeSOA && dns.CountLabel(question.Name) == 1:
		reply.Answer = []dns.RR{s.authority(n.zone)}
	}
	reply.Authoritative = true
	if len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{s.authority(n.zone)}
	}
	return reply
}

// objection returns the code for a query that is not one to be answered.
func objection(query *dns.Msg) int {
	switch extended := query.IsEdns0(); {
	case len(query.Question) != 1:
		return dns.RcodeFormatError
	case query.Opcode != dns.OpcodeQuery:
		return dns.RcodeNotImplemented
	case extended != nil && extended.Version() != 0:
		return dns.RcodeBadVers
	}
	if q := query.Question[0]; q.Qclass != dns.ClassINET || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		return dns.RcodeRefused
	}
	return dns.RcodeSuccess
}

// instances returns those that a name stands for, in a random order.
func (s *Server) instances(ctx context.Context, n name) (selected []*structs.ServiceRegistration, err error) {
	open := s.settings.Namespaces
	if len(open) > 0 && !containsFold(open, n.namespace) {
		return nil, nil
	}
	all, err := s.lookup(ctx, n.namespace, n.service)
	for _, instance := range all {
		if n.selects(instance) && (len(open) == 0 || slices.Contains(open, instance.Namespace)) {
			selected = append(selected, instance)
		}
	}
	rand.Shuffle(len(selected), func(i, j int) { selected[i], selected[j] = selected[j], selected[i] })
	return selected, err
}

func (s *Server) answerService(ctx context.Context, reply *dns.Msg, n name, from origin) error {
	instances, err := s.instances(ctx, n)
	if err != nil {
		return err
	}
	question, alias := reply.Question[0], ""
	addressed := map[netip.Addr]bool{} // instances on one node share its address
	for _, instance := range instances {
		address, target := locate(instance, n.zone)
		first := address.IsValid() && !addressed[address]
		if first {
			addressed[address] = true
		} else if !address.IsValid() && target != "" {
			alias = target
		}
		if question.Qtype == dns.TypeSRV && target != "" {
			reply.Answer = append(reply.Answer, &dns.SRV{
				Hdr: s.header(question.Name, dns.TypeSRV), Priority: 1,
				Weight: uint16(instance.Weight), Port: uint16(instance.Port), Target: target,
			})
			if first {
				reply.Extra = append(reply.Extra, s.addressRecord(target, address))
			}
		} else if first && asksFor(question, address) {
			reply.Answer = append(reply.Answer, s.addressRecord(question.Name, address))
		}
	}
	switch {
	case len(instances) == 0:
		reply.Rcode = dns.RcodeNameError
	case question.Qtype != dns.TypeSRV && len(addressed) == 0 && alias != "": // a CNAME must stand alone
		cname := &dns.CNAME{Hdr: s.header(question.Name, dns.TypeCNAME), Target: alias}
		reply.Answer = append([]dns.RR{cname}, s.follow(ctx, alias, question.Qtype, from)...)
	}
	return nil
}

// locate returns an instance's IP address, unless it has a host name instead, and
// its name in an SRV record. That is empty if the job gave an address that is neither.
func locate(instance *structs.ServiceRegistration, zone string) (address netip.Addr, target string) {
	if address, err := netip.ParseAddr(instance.Address); err == nil {
		address = address.Unmap().WithZone("")
		return address, addressName(address, zone)
	}
	if _, ok := dns.IsDomainName(instance.Address); ok {
		target = dns.Fqdn(instance.Address)
	}
	return address, target
}

func asksFor(question dns.Question, address netip.Addr) bool {
	return question.Qtype == dns.TypeANY || question.Qtype == dns.TypeA && address.Is4() || question.Qtype == dns.TypeAAAA && address.Is6()
}

func (s *Server) header(owner string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: owner, Rrtype: kind, Class: dns.ClassINET, Ttl: uint32(s.settings.TTL / time.Second)}
}

func (s *Server) addressRecord(owner string, address netip.Addr) dns.RR {
	if address.Is4() {
		return &dns.A{Hdr: s.header(owner, dns.TypeA), A: address.AsSlice()}
	}
	return &dns.AAAA{Hdr: s.header(owner, dns.TypeAAAA), AAAA: address.AsSlice()}
}

// authority is the record that tells resolvers how long to remember that there is no answer.
func (s *Server) authority(zone string) dns.RR {
	header := s.header(zone, dns.TypeSOA)
	return &dns.SOA{
		Hdr: header, Ns: zone, Mbox: "hostmaster." + zone, Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400,
		Minttl: header.Ttl,
	}
}
