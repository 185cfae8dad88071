package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func catalog(_ context.Context, namespace, name string) (found structs.KnownService, err error) {
	add := func(address string, port int, status, datacenter string, tags ...string) {
		found.Instances = append(found.Instances, &structs.ServiceRegistration{
			Namespace: namespace, Address: address, Port: port, Status: status, Weight: 3, Datacenter: datacenter, Tags: tags,
		})
	}
	switch namespace + "/" + name {
	case "default/web":
		add("10.0.0.1", 80, structs.ServicePassing, "east", "V1.2")
		add("10.0.0.1", 81, structs.ServiceWarning, "east", "blue")
		add("fd00::2", 80, structs.ServicePassing, "west")
		add("10.0.0.3", 80, structs.ServiceCritical, "east", "red")
	case "prod/web", "service/web":
		add("10.0.1.1", 80, structs.ServicePassing, "east")
	case "default/plain", "default/mesh":
		add("10.96.0.2", 80, structs.ServicePassing, "east")
		own := []netip.Addr{netip.MustParseAddr("10.96.0.2"), netip.MustParseAddr("fd00:96::2")}
		found.Instances[0].Route = &structs.ServiceRoute{Own: own, Connect: name == "mesh"}
	case "default/named":
		add("db.example", 5432, structs.ServicePassing, "east")
	case "default/many":
		for i := range 200 {
			add(fmt.Sprint("10.0.2.", i), 80, structs.ServicePassing, "east")
		}
	case "default/broken":
		err = errors.New("no server")
	}
	if len(found.Instances) > 0 || name == "idle" {
		found.Virtual = []netip.Addr{netip.AddrFrom4([4]byte{245, 66, 0, byte(len(namespace))}), netip.MustParseAddr("fd42::1")}
	}
	return found, err
}

// listener has the addresses of a server, whose ports differ.
type listener map[string]string

func start(t *testing.T, settings Settings, handler dns.HandlerFunc) listener {
	settings.Addresses = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:0")}
	settings.TTL = 2 * time.Second
	s, err := Listen(settings, catalog, hclog.NewNullLogger())
	must.NoError(t, err)
	addresses := listener{"tcp": s.listeners[0].Listener.Addr().String(), "udp": s.listeners[1].PacketConn.LocalAddr().String()}
	done := make(chan error)
	if handler == nil {
		go func() { done <- s.Serve(t.Context()) }()
		t.Cleanup(func() { must.NoError(t, <-done) })
	} else {
		s.listeners[1].Handler = handler
		go func() { done <- s.listeners[1].ActivateAndServe() }()
		t.Cleanup(func() { s.Close(); must.ErrorIs(t, <-done, net.ErrClosed) })
	}
	return addresses
}

func (l listener) send(t *testing.T, network string, query *dns.Msg) *dns.Msg {
	reply, _, err := (&dns.Client{Net: network, Timeout: time.Minute}).ExchangeContext(t.Context(), query, l[network])
	must.NoError(t, err)
	return reply
}

func question(text string) *dns.Msg {
	kind, owner, _ := strings.Cut(text, " ")
	return new(dns.Msg).SetQuestion(dns.Fqdn(owner), dns.StringToType[kind])
}

// ask returns the reply's code and the data of its answers.
func (l listener) ask(t *testing.T, text string) string {
	reply := l.send(t, "udp", question(text))
	var data []string
	for _, record := range reply.Answer {
		data = append(data, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	slices.Sort(data)
	return strings.Join(append([]string{dns.RcodeToString[reply.Rcode]}, data...), ", ")
}

func TestAnswers(t *testing.T) {
	l := start(t, Settings{}, nil)
	for query, want := range map[string]string{
		"A web.service.berth":                     "NOERROR, 10.0.0.1",
		"AAAA WEB.Service.Consul":                 "NOERROR, fd00::2",
		"SRV web.service.east.berth":              "NOERROR, 1 3 80 0a000001.addr.berth., 1 3 81 0a000001.addr.berth.",
		"SRV v1.2.web.service.consul":             "NOERROR, 1 3 80 0a000001.addr.consul.",
		"SRV _web._blue.service.berth":            "NOERROR, 1 3 81 0a000001.addr.berth.",
		"SRV _web._tcp.service.west.dc.berth":     "NOERROR, 1 3 80 fd000000000000000000000000000002.addr.berth.",
		"A 0a000001.addr.berth":                   "NOERROR, 10.0.0.1",
		"A web.service.prod.ns.berth":             "NOERROR, 10.0.1.1",
		"A web.service.service.ns.east.dc.consul": "NOERROR, 10.0.1.1",
		"A named.service.berth":                   "NOERROR, db.example.",
		"SRV named.service.berth":                 "NOERROR, 1 3 5432 db.example.",
		"AAAA web.service.prod.ns.berth":          "NOERROR",
		"TXT web.service.berth":                   "NOERROR",
		"AAAA 0a000001.addr.berth":                "NOERROR",
		"A berth":                                 "NOERROR",
		"A service.berth":                         "NOERROR",
		"A prod.ns.berth":                         "NOERROR",
		"A _tcp.service.berth":                    "NOERROR",
		"A red.web.service.berth":                 "NXDOMAIN",
		"A db.service.berth":                      "NXDOMAIN",
		"A web.service.north.berth":               "NXDOMAIN",
		"A web.node.consul":                       "NXDOMAIN",
		"A 0a00.addr.berth":                       "NXDOMAIN",
		"A broken.service.berth":                  "SERVFAIL",
		"A db.example":                            "REFUSED",
		"A .":                                     "REFUSED",
		"AXFR berth":                              "REFUSED",
	} {
		test.Eq(t, want, l.ask(t, query), test.Sprint(query))
	}
	must.Len(t, 2, l.send(t, "tcp", question("SRV web.service.berth")).Extra)
	must.Eq(t, 2, l.send(t, "udp", question("A db.service.berth")).Ns[0].(*dns.SOA).Minttl)
}

func TestOnlyListedNamespacesAreShown(t *testing.T) {
	l := start(t, Settings{Namespaces: []string{"prod"}}, nil)
	must.Eq(t, "NXDOMAIN", l.ask(t, "A web.service.berth"))
	must.Eq(t, "NOERROR, 10.0.1.1", l.ask(t, "A web.service.prod.ns.berth"))
}

func TestALargeAnswerIsTruncatedOverUDP(t *testing.T) {
	l := start(t, Settings{}, nil)
	plain := l.send(t, "udp", question("A many.service.berth"))
	extended := l.send(t, "udp", question("A many.service.berth").SetEdns0(4096, false))
	whole := l.send(t, "tcp", question("A many.service.berth"))
	must.True(t, plain.Truncated && extended.Truncated && !whole.Truncated)
	must.Between(t, 20, len(plain.Answer), 30)
	must.Between(t, 60, len(extended.Answer), 75)
	must.NotNil(t, extended.IsEdns0())
	must.Len(t, 200, whole.Answer)
}

func TestRecursion(t *testing.T) {
	answering := func(code int) netip.AddrPort {
		return netip.MustParseAddrPort(start(t, Settings{}, func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetRcode(query, code)
			reply.Answer = []dns.RR{new(Server).addressRecord(query.Question[0].Name, netip.MustParseAddr("192.0.2.1"))}
			test.NoError(t, w.WriteMsg(reply))
		})["udp"])
	}
	recursors := []netip.AddrPort{answering(dns.RcodeRefused), answering(dns.RcodeSuccess)}
	l := start(t, Settings{Recursors: recursors, AllowRecursion: PrivateNetworks()}, nil)
	must.Eq(t, "NOERROR, 192.0.2.1", l.ask(t, "A db.example"))
	must.Eq(t, "NOERROR, 192.0.2.1, db.example.", l.ask(t, "A named.service.berth"))
	must.Eq(t, "NXDOMAIN", l.ask(t, "A db.service.berth"))

	closed := start(t, Settings{Recursors: recursors, AllowRecursion: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}, nil)
	must.Eq(t, "REFUSED", closed.ask(t, "A db.example"))
}
