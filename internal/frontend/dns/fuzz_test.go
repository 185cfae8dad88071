package dns

import (
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"github.com/shoenig/test/must"
)

func FuzzQuery(f *testing.F) {
	for _, text := range []string{
		"A blue.web.service.east.berth", "SRV _web._tcp.service.prod.ns.consul", "SRV many.service.berth", "ANY named.service.berth",
		"A broken.service.berth", "A 0a000001.addr.berth", "SOA berth", "AXFR berth", "A example.com",
	} {
		query := question(text)
		query.Id = 1
		for _, query := range []*dns.Msg{query, query.Copy().SetEdns0(4096, true)} {
			packed, err := query.Pack()
			must.NoError(f, err)
			f.Add(packed, false)
		}
	}
	f.Add(make([]byte, 12), true)
	server := &Server{lookup: catalog, log: hclog.NewNullLogger()}
	f.Fuzz(func(t *testing.T, packed []byte, overTCP bool) {
		query := new(dns.Msg)
		if query.Unpack(packed) != nil {
			t.Skip("the dns package answers it")
		}
		network, limit := "udp", dns.MinMsgSize
		if overTCP {
			network = "tcp"
			limit = dns.MaxMsgSize
		} else if extended := query.IsEdns0(); extended != nil {
			limit = max(limit, min(int(extended.UDPSize()), maxDatagram))
		}
		reply := server.respond(t.Context(), query, origin{network: network})
		fit(reply, query, network)
		sent, err := reply.Pack()
		must.NoError(t, err)
		must.LessEq(t, limit, len(sent))

		received := new(dns.Msg)
		must.NoError(t, received.Unpack(sent))
		must.True(t, received.Response && received.Id == query.Id && !received.RecursionAvailable)
		for _, record := range received.Answer {
			must.Eq(t, query.Question[0].Name, record.Header().Name)
		}
	})
}
