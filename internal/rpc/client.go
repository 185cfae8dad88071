package rpc

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/berth-scheduler/berth/internal/refusal"
)

// Client keeps one multiplexed connection to one of the servers. It dials when
// first used, and moves to the next server when the connection is lost.
type Client struct {
	inbound *handoff

	// turn guards the fields below. It is a channel so that a caller can give
	// up while another dials.
	turn    chan struct{}
	servers []string
	session *yamux.Session
	closed  bool
}

// NewClient returns a client of the servers at the given host:port addresses.
func NewClient(servers []string) *Client {
	servers = slices.Clone(servers)
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	return &Client{inbound: newHandoff(&net.TCPAddr{}), turn: make(chan struct{}, 1), servers: servers}
}

// HTTPListener yields the HTTP connections that servers open to this node.
func (c *Client) HTTPListener() net.Listener { return c.inbound }

// DialHTTP opens a connection to the HTTP API of the current server.
func (c *Client) DialHTTP(ctx context.Context) (net.Conn, error) { return c.open(ctx, streamHTTP) }

// Close ends the connection and every call on it.
func (c *Client) Close() error {
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	c.closed = true
	c.inbound.Close()
	if c.session == nil {
		return nil
	}
	return c.session.Close()
}

func (c *Client) exchange(ctx context.Context, request []byte) ([]byte, error) {
	stream, err := c.open(ctx, streamCall)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	// Closing a stream only ends its sending half, so it would not wake a read.
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Unix(1, 0)) })()

	var answer []byte
	if err = writeFrame(stream, request); err == nil {
		answer, err = readFrame(stream)
	}
	switch {
	case err == nil:
		return decodeAnswer(answer)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, refusal.New(refusal.Unavailable, "lost the connection to server %s: %w", stream.RemoteAddr(), err)
}

func (c *Client) open(ctx context.Context, kind byte) (net.Conn, error) {
	session, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := openStream(session, kind)
	if err != nil {
		session.Close()
		return nil, refusal.New(refusal.Unavailable, "lost the connection to server %s: %w", session.RemoteAddr(), err)
	}
	return stream, nil
}

func (c *Client) connect(ctx context.Context) (*yamux.Session, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch {
	case c.closed:
		return nil, net.ErrClosed
	case c.session != nil && !c.session.IsClosed():
		return c.session, nil
	case len(c.servers) == 0:
		return nil, refusal.New(refusal.Invalid, "no server address is configured")
	}
	var failures []error
	for range c.servers {
		address := c.servers[0]
		c.servers = append(c.servers[1:], address)
		conn, err := dial(ctx, address, purposeSession)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		if c.session, err = yamux.Client(conn, sessionConfig()); err != nil {
			conn.Close()
			return nil, err
		}
		go c.acceptStreams(c.session)
		return c.session, nil
	}
	return nil, refusal.New(refusal.Unavailable, "no server can be reached: %w", errors.Join(failures...))
}

func (c *Client) acceptStreams(session *yamux.Session) {
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		go func() {
			var kind [1]byte
			if readPreamble(stream, kind[:]) != nil || kind[0] != streamHTTP {
				stream.Close()
				return
			}
			c.inbound.offer(stream)
		}()
	}
}
