package rpc

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

var errClosed = errkind.New(errkind.Unavailable, "%w", net.ErrClosed)

// Client keeps one multiplexed connection to one of the servers. It dials when
// first used, and moves on when its server is lost, silent or without a leader.
type Client struct {
	guard      Guard
	purpose    byte
	shared     bool
	probing    atomic.Bool
	configured []string
	inbound    *handoff
	// dialing is held while a connection is made. It is a channel so that the
	// callers who wait for it can give up.
	dialing chan struct{}
	// proven is the session on which a call was last answered.
	proven atomic.Pointer[session]

	mu      sync.Mutex
	servers []string // the next to try comes first
	session *session
	closed  bool
}

// NewClient returns a node's client of the servers at the given host:port
// addresses. guard may be nil.
func NewClient(servers []string, guard Guard) *Client {
	return &Client{
		guard: guard, purpose: purposeSession, configured: servers, servers: shuffled(servers),
		inbound: newHandoff(&net.TCPAddr{}), dialing: make(chan struct{}, 1),
	}
}

// NewSharedClient is NewClient for a connection that carries the calls of many.
// It is kept for as long as the server answers pings: dropping it for one slow
// call would cut off all the others, and their retries would slow the rest.
func NewSharedClient(servers []string, guard Guard) *Client {
	client := NewClient(servers, guard)
	client.shared = true
	return client
}

// NewPeerClient returns a server's client of another server.
func NewPeerClient(address string, guard Guard) *Client {
	client := NewSharedClient([]string{address}, guard)
	client.purpose = purposeServers
	return client
}

// shuffled spreads the nodes of a lost server over the others.
func shuffled(servers []string) []string {
	servers = slices.Clone(servers)
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	return servers
}

// Learn sets the servers that the client knows of beside the configured ones.
func (c *Client) Learn(servers []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.servers = slices.DeleteFunc(c.servers, func(s string) bool {
		return !slices.Contains(servers, s) && !slices.Contains(c.configured, s)
	})
	for _, server := range shuffled(servers) {
		if !slices.Contains(c.servers, server) {
			c.servers = slices.Insert(c.servers, 0, server)
		}
	}
}

// HTTPListener yields the HTTP connections that servers open to this node.
func (c *Client) HTTPListener() net.Listener { return c.inbound }

// DialHTTP opens a connection to the HTTP API of the current server.
func (c *Client) DialHTTP(ctx context.Context) (net.Conn, error) {
	stream, _, err := c.open(ctx, streamHTTP)
	return stream, err
}

// Close ends the connection and every call on it.
func (c *Client) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.inbound.Close()
	if c.session == nil {
		return nil
	}
	return c.session.Close()
}

// exchange takes the request over, and lends the result to decode.
func (c *Client) exchange(ctx context.Context, request []byte, decode func([]byte) error) error {
	stream, session, err := c.open(ctx, streamCall)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer interruptible(ctx, stream)()

	var answer []byte
	err = writeFrame(stream, request)
	if err == nil {
		answer, err = readFrame(stream, maxAnswer)
		defer returnBuffer(answer)
	}
	switch {
	case err == nil:
		markComplete(stream)
		c.proven.Store(session)
		answer, err = decodeAnswer(answer)
	case ctx.Err() != nil:
		err = ctx.Err()
	default:
		err = c.lost(session, err)
	}
	if errors.Is(err, context.DeadlineExceeded) || errkind.KindOf(err) == errkind.Unavailable && c.hasChoice() {
		c.checkSession(session)
	}
	if err != nil {
		return err
	}
	return decode(answer)
}

// checkSession drops a session that may be dead, so that the next call tries another server.
func (c *Client) checkSession(session *session) {
	switch {
	case !c.shared:
		session.Close()
	case c.probing.CompareAndSwap(false, true):
		go func() {
			defer c.probing.Store(false)
			if _, err := session.Ping(); err != nil {
				session.Close()
			}
		}()
	}
}

func (c *Client) hasChoice() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.servers) > 1
}

func (c *Client) open(ctx context.Context, kind byte) (net.Conn, *session, error) {
	session, err := c.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	stream, err := session.open(ctx, kind)
	switch {
	case err == nil:
		return stream, session, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		c.checkSession(session)
		return nil, nil, ctx.Err()
	case ctx.Err() != nil:
		return nil, nil, ctx.Err()
	}
	session.Close()
	return nil, nil, c.lost(session, err)
}

func (c *Client) lost(session *session, cause error) error {
	if c.proven.Load() != session {
		return errkind.New(errkind.Unavailable, "server %s hung up before its first answer (%w): if this lasts, "+
			"compare the two tls blocks, and see its log, which also tells if it has too many connections",
			session.RemoteAddr(), cause)
	}
	return errkind.New(errkind.Unavailable, "lost the connection to server %s: %w", session.RemoteAddr(), cause)
}

func (c *Client) connect(ctx context.Context) (*session, error) {
	select {
	case c.dialing <- struct{}{}:
		defer func() { <-c.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c.mu.Lock()
	session, servers, closed := c.session, len(c.servers), c.closed
	c.mu.Unlock()
	switch {
	case closed:
		return nil, errClosed
	case session != nil && !session.IsClosed():
		return session, nil
	case servers == 0:
		return nil, errkind.New(errkind.Invalid, "no server address is configured")
	}
	var failures []error
	for i := 0; i < servers && ctx.Err() == nil; i++ {
		conn, err := dial(ctx, c.guard, c.nextServer(), c.purpose)
		if err == nil {
			return c.adopt(conn)
		}
		failures = append(failures, err)
	}
	return nil, errkind.New(errkind.Unavailable, "no server can be reached: %w", errors.Join(append(failures, ctx.Err())...))
}

func (c *Client) nextServer() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := c.servers[0]
	c.servers = append(c.servers[1:], next)
	return next
}

func (c *Client) adopt(conn net.Conn) (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		conn.Close()
		return nil, errClosed
	}
	session, err := newSession(conn, true)
	if err != nil {
		return nil, err
	}
	c.session = session
	go c.acceptStreams(session)
	return session, nil
}

func (c *Client) acceptStreams(session *session) {
	for {
		stream, err := session.accept()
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
