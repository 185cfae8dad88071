package network

import (
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/network/resolver"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/testenv"
)

func TestLookUpOutlastsARestartOfTheRelay(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "getent")
	h := newHost(t, fingerprint.Config{})
	record, err := dns.NewRR("private.test. A 192.0.2.7")
	must.NoError(t, err)
	server := &dns.Server{Addr: "127.0.0.1:53", Net: "udp", Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{record}
		_ = w.WriteMsg(reply) // The caller asks again.
	})}
	go func() { _ = server.ListenAndServe() }()
	h.sh("echo nameserver 127.0.0.1 >/run/host.conf; mount --bind /run/host.conf /etc/resolv.conf")
	a := h.plan(allocation("bridge"))
	h.up(a)
	settings := Patient(resolver.Config{Servers: a.NameServers, Options: []string{"timeout:2"}})
	must.NoError(t, os.WriteFile("/run/task.conf", []byte(settings.String()), 0o600))

	h.relays.stopAll()
	var answer strings.Builder
	lookUp := exec.Command("nsenter", "--net="+a.NamespacePath, "unshare", "-m", "sh", "-ec",
		"mount --bind /run/task.conf /etc/resolv.conf; getent ahostsv4 private.test.")
	lookUp.Stdout = &answer
	must.NoError(t, lookUp.Start())
	h.await(func() bool { // It has asked in vain.
		return h.sh("nsenter --net="+a.NamespacePath+" awk '/^Udp: [0-9]/ { print $3 }' /proc/net/snmp") != "0\n"
	})
	must.NoError(t, h.relays.start(a))
	defer h.relays.stopAll()
	must.NoError(t, lookUp.Wait())
	must.StrContains(t, answer.String(), "192.0.2.7")
}

func TestOnlyTheRelayIsAskedMoreOften(t *testing.T) {
	relay, other := relayAddress.Addr(), netip.MustParseAddr("10.0.0.2")
	must.Eq(t, []string{"attempts:5"}, Patient(resolver.Config{Servers: []netip.Addr{relay}}).Options)
	must.Eq(t, []string{"attempts:1"}, Patient(resolver.Config{Servers: []netip.Addr{relay}, Options: []string{"attempts:1"}}).Options)
	must.SliceEmpty(t, Patient(resolver.Config{Servers: []netip.Addr{relay, other}}).Options)
}
