package dns

import (
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

// askAs returns how the server of an allocation answers, whose resolver has some names and notes those that it is asked for.
func askAs(t *testing.T, namespace string, asked *sync.Map, names ...string) func(name string, kind uint16) string {
	resolver := start(t, Settings{}, func(w dns.ResponseWriter, query *dns.Msg) {
		name := query.Question[0].Name
		asked.Store(name, true)
		reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		if containsFold(names, strings.TrimSuffix(name, ".")) {
			reply.Rcode = dns.RcodeSuccess
			reply.Answer = []dns.RR{new(Server).addressRecord(name, netip.MustParseAddr("192.0.2.7"))}
		}
		_ = w.WriteMsg(reply) // The test fails without it.
	})
	s := newServer(Settings{}, catalog, hclog.NewNullLogger())
	s.allocation = &Allocation{
		Namespace: namespace, Dial: new(net.Dialer).DialContext,
		Resolvers: func() []netip.AddrPort { return []netip.AddrPort{netip.MustParseAddrPort(resolver["udp"])} },
	}
	// The first query waits only briefly for the probe, which a busy machine may not finish by then.
	s.consul.isThere(s.findConsul)
	found, answered := s.findConsul()
	must.True(t, answered)
	s.consul.mu.Lock()
	s.consul.found = found
	s.consul.mu.Unlock()
	return func(name string, kind uint16) string {
		reply := s.respond(t.Context(), new(dns.Msg).SetQuestion(name+".", kind), origin{network: "udp"})
		words := []string{dns.RcodeToString[reply.Rcode]}
		for _, record := range reply.Answer {
			words = append(words, dns.Field(record, 1))
		}
		return strings.Join(words, " ")
	}
}

func TestVirtualNames(t *testing.T) {
	ask := askAs(t, "prod", new(sync.Map))
	for name, want := range map[string]string{
		"web.virtual.berth":             "NOERROR 245.66.0.4",
		"Web.virtual.default.ns.consul": "NOERROR 245.66.0.7",
		"many.virtual.berth":            "NOERROR 245.66.0.7",
		"idle.virtual.berth":            "NOERROR 245.66.0.4",
		"many.virtual.prod.ns.berth":    "NXDOMAIN",
		"none.virtual.berth":            "NXDOMAIN",
		"blue.web.virtual.berth":        "NXDOMAIN",
		"web.virtual.east.berth":        "NXDOMAIN",
		"virtual.berth":                 "NOERROR",
		"web.service.berth":             "NOERROR 10.0.1.1",
		"idle.service.berth":            "NXDOMAIN",
	} {
		test.Eq(t, want, ask(name, dns.TypeA), test.Sprint(name))
	}
	test.Eq(t, "NOERROR fd42::1", ask("web.virtual.default.ns.berth", dns.TypeAAAA))
	test.Eq(t, "NOERROR", ask("web.virtual.berth", dns.TypeAAAA), test.Sprint("no instance has an IPv6 address"))
	test.Eq(t, "NOERROR fd42::1", ask("plain.virtual.berth", dns.TypeAAAA))
	test.Eq(t, "NOERROR 245.66.0.7", ask("mesh.virtual.berth", dns.TypeA))
	test.Eq(t, "NOERROR", ask("mesh.virtual.berth", dns.TypeAAAA), test.Sprint("Connect is for IPv4"))
}

func TestTheConsulZoneIsShared(t *testing.T) {
	var asked sync.Map
	ask := askAs(t, "prod", &asked, "web.service.consul", "old.service.consul", "example.test")
	must.Eq(t, "NOERROR 10.0.1.1", ask("web.service.consul", dns.TypeA))
	must.Eq(t, "NOERROR 192.0.2.7", ask("old.service.consul", dns.TypeA))
	must.Eq(t, "NOERROR 192.0.2.7", ask("example.test", dns.TypeA))
	must.Eq(t, "NXDOMAIN", ask("none.service.berth", dns.TypeA))
	for _, name := range []string{"web.service.consul.", "none.service.berth."} {
		_, left := asked.Load(name)
		must.False(t, left, must.Sprint(name))
	}

	ask = askAs(t, "prod", &asked, "consul.service.consul", "web.service.consul", "web.virtual.consul", "n1.node.consul")
	must.Eq(t, "NOERROR 192.0.2.7", ask("web.service.consul", dns.TypeA))
	must.Eq(t, "NOERROR 192.0.2.7", ask("n1.node.consul", dns.TypeA))
	must.Eq(t, "NOERROR 10.0.0.1", ask("blue.web.service.default.ns.consul", dns.TypeA))
	must.Eq(t, "NOERROR 245.66.0.4", ask("web.virtual.consul", dns.TypeA))
	must.Eq(t, "NOERROR 10.0.1.1", ask("web.service.berth", dns.TypeA))
}
