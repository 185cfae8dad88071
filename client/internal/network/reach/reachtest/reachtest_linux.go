// Package reachtest makes an allocation's network, for a test that testenv.Isolate has let in.
package reachtest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/miekg/dns"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/internal/base/sandbox"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// Name is 127.0.0.1 to the network's own name server, and unknown to others.
const Name = "inside.test"

// Network has only its loopback, and a name server there.
func Network(t *testing.T) reach.Network {
	n := reach.Network{Namespace: "/run/netns/job", ResolvConf: filepath.Join(t.TempDir(), "resolv.conf")}
	ip := testenv.Program(t, "ip")
	must.NoError(t, exec.Command(ip, "netns", "add", "job").Run())
	must.NoError(t, exec.Command(ip, "-n", "job", "link", "set", "lo", "up").Run())
	must.NoError(t, os.WriteFile(n.ResolvConf, []byte("nameserver 127.0.0.9\n"), 0o644))
	server := &dns.Server{Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		answer := new(dns.Msg).SetReply(query)
		answer.Authoritative = true
		if q := query.Question[0]; q.Name == Name+"." && q.Qtype == dns.TypeA {
			answer.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass}, A: net.IPv4(127, 0, 0, 1)}}
		}
		_ = w.WriteMsg(answer) // The caller asks again.
	})}
	must.NoError(t, sandbox.InNetwork(n.Namespace, func() (err error) {
		server.PacketConn, err = net.ListenPacket("udp", "127.0.0.9:53")
		return err
	}))
	t.Cleanup(func() { server.PacketConn.Close() })
	go func() { _ = server.ActivateAndServe() }() // It ends with its socket.
	return n
}

// Listen listens on a network's loopback.
func Listen(t *testing.T, n reach.Network) (listener net.Listener) {
	must.NoError(t, sandbox.InNetwork(n.Namespace, func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	return listener
}
