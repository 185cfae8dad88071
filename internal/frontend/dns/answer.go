package dns

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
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
	n, possible := parseName(query.Question[0].Name)
	switch {
	case s.allocation != nil && (n.zone == "" || s.allocation.Namespace == ""),
		n.zone == "" && reply.RecursionAvailable && query.RecursionDesired:
		return s.recurse(ctx, query, from)
	case n.zone == "":
		return reply.SetRcode(query, dns.RcodeRefused)
	}
	known, err := s.answer(ctx, reply, n, possible, from, sizeLimit(query, from.network))
	if err != nil {
		s.log.Debug("cannot look a service up", "service", n.service, "error", err)
		reply.Rcode = dns.RcodeServerFailure
	} else {
		reply.Authoritative = true
		if len(reply.Answer) == 0 {
			reply.Ns = []dns.RR{s.authority(n.zone)}
		}
	}
	if s.allocation != nil {
		return s.shareWithResolvers(ctx, query, n, from, reply, known)
	}
	return reply
}

// answer fills in the reply for a name in the zones, and reports whether that is of a service or an address that Berth knows.
func (s *Server) answer(ctx context.Context, reply *dns.Msg, n name, possible bool, from origin, room int) (known bool, err error) {
	switch question := reply.Question[0]; {
	case !possible:
		reply.Rcode = dns.RcodeNameError
	case n.service != "":
		return s.answerService(ctx, reply, n, from, room)
	case n.address.IsValid() && asksFor(question, n.address):
		reply.Answer = []dns.RR{s.addressRecord(question.Name, n.address)}
	case question.Qtype == dns.TypeSOA && dns.CountLabel(question.Name) == 1:
		reply.Answer = []dns.RR{s.authority(n.zone)}
	}
	return possible && n.address.IsValid(), nil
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

// find gives a name its namespace: an allocation's own if that has the service, and else the default one.
func (s *Server) find(ctx context.Context, n name) (name, structs.KnownService, error) {
	if n.namespace == "" && s.allocation != nil {
		if found, err := s.lookup(ctx, s.allocation.Namespace, n.service); err != nil || found.Exists() {
			n.namespace = s.allocation.Namespace
			return n, found, err
		}
	}
	n.namespace = cmp.Or(n.namespace, structs.DefaultNamespace)
	if open := s.settings.Namespaces; len(open) > 0 && !containsFold(open, n.namespace) {
		return n, structs.KnownService{}, nil
	}
	found, err := s.lookup(ctx, n.namespace, n.service)
	return n, found, err
}

// instances returns those that a name stands for.
func (s *Server) instances(n name, all []*structs.ServiceRegistration) *selection {
	if len(all) == 0 {
		return &selection{}
	}
	open := s.settings.Namespaces
	return s.selections.of(n, all, func(instance *structs.ServiceRegistration) bool {
		return n.selects(instance) && (len(open) == 0 || slices.Contains(open, instance.Namespace))
	})
}

// answerService stops at the first record that is certain not to fit in room, so that fit finds the answer too long.
func (s *Server) answerService(ctx context.Context, reply *dns.Msg, n name, from origin, room int) (known bool, err error) {
	n, found, err := s.find(ctx, n)
	if err != nil {
		return false, err
	}
	selected := s.instances(n, found.Instances)
	switch question := reply.Question[0]; {
	case n.virtual && len(found.Virtual) == 0:
		reply.Rcode = dns.RcodeNameError
	case n.virtual:
		for _, address := range found.Virtual {
			if asksFor(question, address) && selected.mayServe(address) {
				reply.Answer = append(reply.Answer, s.addressRecord(question.Name, address))
			}
		}
	case selected.count == 0:
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeSRV:
		reply.Answer, reply.Extra = s.serviceRecords(question.Name, selected.targets, room)
	case len(selected.addresses) == 0 && len(selected.hostNames) > 0: // a CNAME must stand alone
		alias := selected.hostNames[rand.IntN(len(selected.hostNames))]
		cname := &dns.CNAME{Hdr: s.header(question.Name, dns.TypeCNAME), Target: alias}
		reply.Answer = append([]dns.RR{cname}, s.follow(ctx, alias, question.Qtype, from)...)
	default:
		reply.Answer = s.addressRecords(question.Name, selected.addressesFor(question.Qtype), room)
	}
	return found.Exists(), nil
}

// The least bytes of a record before its data, and of an SRV record's data before its target.
const (
	recordHead  = 12
	serviceHead = 6
)

func (s *Server) addressRecords(owner string, addresses []netip.Addr, room int) (records []dns.RR) {
	for address := range shuffled(addresses) {
		records = append(records, s.addressRecord(owner, address))
		room -= recordHead + address.BitLen()/8
		if room < 0 {
			break
		}
	}
	return records
}

func (s *Server) serviceRecords(owner string, targets []target, room int) (records, extra []dns.RR) {
	addressed := map[netip.Addr]bool{}
	for t := range shuffled(targets) {
		record := &dns.SRV{Hdr: s.header(owner, dns.TypeSRV), Priority: 1, Weight: t.weight, Port: t.port, Target: t.name}
		records = append(records, record)
		// A target is never compressed, but an escape in it is shorter when sent.
		room -= recordHead + serviceHead + len(t.name) - 3*strings.Count(t.name, `\`)
		if room < 0 {
			return records, nil
		}
		if t.address.IsValid() && !addressed[t.address] {
			addressed[t.address] = true
			extra = append(extra, s.addressRecord(t.name, t.address))
		}
	}
	return records, extra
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
