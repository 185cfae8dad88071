package resolver

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const probeLimit = time.Second

// Endpoints returns where the servers listen. Without any, resolvers ask their own machine.
func (c Config) Endpoints() (endpoints []netip.AddrPort) {
	if len(c.Servers) == 0 {
		c.Servers = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	for _, server := range c.Servers {
		endpoints = append(endpoints, netip.AddrPortFrom(server, Port))
	}
	return endpoints
}

// HostServers reads the host's file each time, so that its caller follows changes.
func HostServers() []netip.AddrPort { return Host().Endpoints() }

// HostListens reports whether one of the host's name servers is up.
func HostListens(ctx context.Context) bool {
	dialer := net.Dialer{Timeout: probeLimit}
	for _, server := range HostServers() {
		if conn, err := dialer.DialContext(ctx, "tcp", server.String()); err == nil {
			conn.Close()
			return true
		}
	}
	return false
}

// Answers reports whether a name server replies at an address, if only to refuse.
func Answers(ctx context.Context, server netip.AddrPort) bool {
	question := dns.Question{Name: "version.bind.", Qtype: dns.TypeTXT, Qclass: dns.ClassCHAOS}
	client := dns.Client{Timeout: probeLimit}
	_, _, err := client.ExchangeContext(ctx, &dns.Msg{Question: []dns.Question{question}}, server.String())
	return err == nil
}
