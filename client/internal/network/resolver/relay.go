package resolver

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// A server that has not answered in answerLimit gives way to the next.
	answerLimit = 4 * time.Second
	// connectionLimit bounds one connection over TCP.
	connectionLimit = 30 * time.Second
	// maxPending bounds what one relay's tasks can make the agent hold. The rest wait in the kernel.
	maxPending = 64
	maxMessage = 1<<16 - 1
)

// Relay passes queries to the host's name servers, and their answers back, without reading either.
type Relay struct {
	packets  *net.UDPConn
	streams  *net.TCPListener
	callers  netip.Prefix
	stop     context.CancelFunc
	routines sync.WaitGroup
}

// Listen starts a relay in the network namespace of the calling thread. Its own queries leave from the agent's.
// If callers is valid, it serves only those.
func Listen(address netip.AddrPort, callers netip.Prefix) (*Relay, error) {
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	streams, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		packets.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &Relay{packets: packets, streams: streams, callers: callers, stop: stop}
	r.routines.Go(func() { r.servePackets(ctx) })
	r.routines.Go(func() { r.serveStreams(ctx) })
	return r, nil
}

// Close returns once the relay holds no socket, and so does not keep its namespace alive.
func (r *Relay) Close() {
	r.stop()
	r.packets.Close()
	r.streams.Close()
	r.routines.Wait()
}

func (r *Relay) serves(caller netip.AddrPort) bool {
	return !r.callers.IsValid() || r.callers.Contains(caller.Addr().Unmap())
}

// start runs work once one of slots is free.
func (r *Relay) start(slots chan struct{}, work func()) {
	slots <- struct{}{}
	r.routines.Go(func() {
		defer func() { <-slots }()
		work()
	})
}

func (r *Relay) servePackets(ctx context.Context) {
	slots := make(chan struct{}, maxPending)
	buffer := make([]byte, 4096) // No query is longer.
	for {
		n, caller, err := r.packets.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil || !r.serves(caller) {
			continue
		}
		query := slices.Clone(buffer[:n])
		r.start(slots, func() {
			for _, server := range hostServers() {
				if answer, err := ask(ctx, server, query); err == nil {
					_, _ = r.packets.WriteToUDPAddrPort(answer, caller) // The caller asks again.
					return
				}
			}
		})
	}
}

func ask(ctx context.Context, server netip.AddrPort, query []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	conn, err := dial(ctx, "udp", server)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(query); err != nil {
		return nil, err
	}
	answer := make([]byte, maxMessage)
	n, err := conn.Read(answer)
	return answer[:n], err
}

func (r *Relay) serveStreams(ctx context.Context) {
	slots := make(chan struct{}, maxPending)
	for {
		caller, err := r.streams.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // The agent is out of descriptors.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		if from, ok := caller.RemoteAddr().(*net.TCPAddr); !ok || !r.serves(from.AddrPort()) {
			caller.Close()
			continue
		}
		r.start(slots, func() { r.splice(ctx, caller) })
	}
}

func (r *Relay) splice(ctx context.Context, caller net.Conn) {
	defer caller.Close()
	ctx, cancel := context.WithTimeout(ctx, connectionLimit)
	defer cancel()
	context.AfterFunc(ctx, func() { caller.Close() })
	server, err := connect(ctx)
	if err != nil {
		return
	}
	// Either side learns of a failure when its connection closes.
	r.routines.Go(func() {
		defer cancel()
		_, _ = io.Copy(server, caller)
	})
	_, _ = io.Copy(caller, server)
}

// connect returns a connection over TCP to the first of the host's servers that takes one.
func connect(ctx context.Context) (conn net.Conn, err error) {
	err = errors.New("the host has no name server")
	for _, server := range hostServers() {
		conn, err = dial(ctx, "tcp", server)
		if err == nil {
			break
		}
	}
	return conn, err
}

// HostListens reports whether one of the host's name servers is up.
func HostListens(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := connect(ctx)
	return err == nil
}

// Answers reports whether a name server replies at an address, if only to refuse.
func Answers(ctx context.Context, server netip.AddrPort) bool {
	question := dns.Question{Name: "version.bind.", Qtype: dns.TypeTXT, Qclass: dns.ClassCHAOS}
	query, err := (&dns.Msg{Question: []dns.Question{question}}).Pack()
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err = ask(ctx, server, query)
	return err == nil
}

// dial returns a connection that is closed when ctx ends.
func dial(ctx context.Context, protocol string, server netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{Timeout: answerLimit}
	conn, err := dialer.DialContext(ctx, protocol, server.String())
	if err == nil {
		context.AfterFunc(ctx, func() { conn.Close() })
	}
	return conn, err
}

// hostServers reads the host's file each time, so that a relay follows its changes.
func hostServers() (servers []netip.AddrPort) {
	for _, server := range Host().Servers {
		servers = append(servers, netip.AddrPortFrom(server, Port))
	}
	return servers
}
