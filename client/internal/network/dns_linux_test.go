package network

import (
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/network/mirror"
	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// resolveAll answers every query for an IPv4 address with the same, on port 53 of the calling thread's loopback.
func resolveAll(t *testing.T, address string) error {
	packets, err := net.ListenPacket("udp", "127.0.0.1:53")
	if err != nil {
		return err
	}
	t.Cleanup(func() { packets.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			if question := query.Question[0]; question.Qtype == dns.TypeA {
				reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(address)}}
			}
			_ = w.WriteMsg(reply) // The caller asks again.
		}))
	}()
	return nil
}

func TestTheResponderOutlivesAgentsAndIsReplaced(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	testenv.Program(t, "getent")
	testenv.Program(t, "nft")
	h := newHost(t, fingerprint.Config{})
	must.NoError(t, resolveAll(t, "192.0.2.7"))
	h.sh("echo nameserver 127.0.0.1 >/run/host.conf; mount --bind /run/host.conf /etc/resolv.conf; " +
		"echo nameserver " + NameServer.String() + " >/run/task.conf")
	plain, own := h.plan(allocation("bridge")), h.plan(allocation("bridge"))
	h.up(plain)
	h.up(own)
	must.NoError(t, h.ServeNames(plain, "prod", nil))
	must.NoError(t, h.ServeNames(own, "default", []netip.Addr{netip.MustParseAddr("127.0.0.1")}))
	must.NoError(t, inNamespace(own.NamespacePath, func() error { return resolveAll(t, "192.0.2.8") }))
	must.NoError(t, inNamespace(plain.NamespacePath, func() error { // Port 53 is a task's to take.
		listener, err := net.Listen("tcp", ":53")
		if err == nil {
			t.Cleanup(func() { listener.Close() })
		}
		return err
	}))
	lookUp := func(a *Attachment, options, name string) string {
		found := h.sh("RES_OPTIONS=" + options + " nsenter --net=" + a.NamespacePath +
			" unshare -m sh -c 'mount --bind /run/task.conf /etc/resolv.conf; getent ahostsv4 " + name + "; true'")
		first, _, _ := strings.Cut(found, " ")
		return first
	}
	must.Eq(t, "192.0.2.7", lookUp(plain, "", "private.test."))
	must.Eq(t, "192.0.2.8", lookUp(own, "", "private.test."))
	must.Eq(t, "192.0.2.7", lookUp(plain, "", "web.virtual.berth"), must.Sprint("without a directory the host's resolver is asked"))

	saved := mirror.Open(h.MirrorFile())
	service := func(namespace, address string) directory.Entries {
		return directory.Entries{Services: []*directory.Service{{Namespace: namespace, Name: "web", Virtual: []netip.Addr{netip.MustParseAddr(address)}}}}
	}
	must.NoError(t, saved.Apply(&directory.Change{Complete: true, Put: service("default", "245.66.0.1")}))
	must.Eq(t, "245.66.0.1", lookUp(plain, "", "web.virtual.berth"))
	h.LeaveNames()
	must.NoError(t, saved.Apply(&directory.Change{Put: service("prod", "245.66.0.2")}))
	must.Eq(t, "245.66.0.2", lookUp(plain, "use-vc", "web.virtual.consul"))
	must.Eq(t, "245.66.0.1", lookUp(own, "", "web.virtual.berth"))

	next := New(h.config, hclog.NewNullLogger())
	go next.KeepNames(t.Context())
	pid := func() int {
		text, _ := os.ReadFile(h.config.StateDir + "/dns/pid")
		number, _ := strconv.Atoi(string(text))
		return number
	}
	first := pid()
	must.Positive(t, first)
	must.NoError(t, syscall.Kill(first, syscall.SIGKILL))
	h.await(func() bool { return pid() != first && pid() > 0 })
	must.Eq(t, "245.66.0.2", lookUp(plain, "", "web.virtual.berth"))

	h.sh("nsenter --net=" + plain.NamespacePath + " sh -c 'nft flush ruleset; ip route del local " + NameServer.String() + "'")
	must.Len(t, 1, (&watch{attachment: plain, log: hclog.NewNullLogger()}).mendNames())
	conn, err := reach.DialFrom(t.Context(), plain.NamespacePath, "tcp", netip.AddrPortFrom(NameServer, 53))
	must.NoError(t, err)
	conn.Close()

	must.NoError(t, next.Down(t.Context(), plain))
	must.NoError(t, next.Down(t.Context(), own))
	last := pid()
	next.LeaveNames()
	h.await(func() bool { return syscall.Kill(last, 0) != nil })
}
