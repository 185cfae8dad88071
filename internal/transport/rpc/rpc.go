// Package rpc is the protocol on a server's RPC port.
//
// A connection opens with a protocol version and a purpose. A Raft connection
// then belongs to Raft. Any other is a yamux session whose streams each carry
// one call, or HTTP. Nodes always dial; HTTP streams go both ways, which is how
// a server reads a node's logs and a node's agent serves the cluster's API.
package rpc

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

const (
	protocolVersion  byte = 0xB1
	tlsHandshake     byte = 0x16 // the first byte of TLS
	handshakeTimeout      = 10 * time.Second
	idLength              = 36
	dialTimeout           = 3 * time.Second
)

// The second byte of a connection.
const (
	purposeSession byte = 1
	purposeRaft    byte = 2 // then the ID of the server that is meant
	purposeServers byte = 3 // a session between two servers
)

// The first byte of a stream.
const (
	streamCall byte = 1
	streamHTTP byte = 2
	streamNode byte = 3 // then a node's ID; answered with whether HTTP to that node follows
	streamCopy byte = 4 // then a CopyRequest; answered as a call is, and then with an ephemeral disk
	streamFeed byte = 5 // then a FeedRequest; answered as a call is, and then with changes to the directory
)

// Guard secures connections. Without one they are in the clear, and every peer
// is taken for what it claims to be.
type Guard interface {
	// Accept secures an incoming connection, and says whether the peer is a server.
	Accept(context.Context, net.Conn) (secured net.Conn, isServer bool, err error)
	// Connect secures an outgoing connection, and checks that the peer is a server.
	Connect(context.Context, net.Conn) (net.Conn, error)
}

func dial(ctx context.Context, guard Guard, address string, purpose byte) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	dialer := net.Dialer{Timeout: dialTimeout}
	plain, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn := plain
	if guard != nil {
		conn, err = guard.Connect(ctx, plain)
	}
	if err == nil {
		_, err = conn.Write([]byte{protocolVersion, purpose})
	}
	if err != nil {
		plain.Close()
		return nil, fmt.Errorf("connect to %s: %w", address, err)
	}
	return conn, nil
}

// DialRaft opens a connection to the Raft of the server with the given ID. Raft
// itself goes by addresses, and would count the vote of whoever has one now.
// guard may be nil.
func DialRaft(ctx context.Context, guard Guard, address, serverID string) (net.Conn, error) {
	conn, err := dial(ctx, guard, address, purposeRaft)
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, serverID); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// interruptible ends reads and writes on a stream when ctx ends, until the
// function returned is called.
func interruptible(ctx context.Context, stream net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Unix(1, 0)) })
}

// readPreamble reads the bytes that say what a stream is for.
func readPreamble(conn net.Conn, into []byte) error {
	if err := conn.SetReadDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, into); err != nil {
		return err
	}
	return conn.SetReadDeadline(time.Time{})
}

// handoff is a net.Listener for connections that were accepted elsewhere.
type handoff struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newHandoff(addr net.Addr) *handoff {
	return &handoff{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (h *handoff) offer(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		conn.Close()
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.once.Do(func() { close(h.closed) })
	return nil
}

func (h *handoff) Addr() net.Addr { return h.addr }
