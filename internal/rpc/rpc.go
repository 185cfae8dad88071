// Package rpc is the protocol on a server's RPC port.
//
// A connection opens with a protocol version and a purpose. A Raft connection
// then belongs to Raft. Any other is a yamux session whose streams each carry
// one call, or HTTP. Nodes always dial; HTTP streams go both ways, which is how
// a server reads a node's logs and a node's agent serves the cluster's API.
package rpc

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	protocolVersion  byte = 0xB1
	handshakeTimeout      = 10 * time.Second
)

// The second byte of a connection.
const (
	purposeSession byte = 1
	purposeRaft    byte = 2
)

// The first byte of a stream.
const (
	streamCall byte = 1
	streamHTTP byte = 2
)

func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.AcceptBacklog = 1024
	return config
}

func dial(ctx context.Context, address string, purpose byte) (net.Conn, error) {
	dialer := net.Dialer{Timeout: handshakeTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write([]byte{protocolVersion, purpose}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// DialRaft opens a connection to another server's Raft.
func DialRaft(ctx context.Context, address string) (net.Conn, error) {
	return dial(ctx, address, purposeRaft)
}

func openStream(session *yamux.Session, kind byte) (net.Conn, error) {
	stream, err := session.Open()
	if err != nil {
		return nil, err
	}
	if _, err := stream.Write([]byte{kind}); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

// readPreamble reads the bytes that say what a connection or stream is for.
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
