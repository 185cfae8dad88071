//go:build linux

package rig

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// transport makes each request in its caller's goroutine. An http.Transport hands it through
// two more, which takes longer than a server needs for a small answer. It asks for no
// compression, which on loopback would only cost the server CPU time.
type transport struct {
	mu   sync.Mutex
	idle map[string][]*connection // by address, the latest last
}

type connection struct {
	net.Conn
	in       *bufio.Reader
	out      *bufio.Writer
	lastUsed time.Time
}

// maxIdle is well below the time after which a server closes a connection.
const maxIdle = 20 * time.Second

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, address := request.Context(), request.URL.Host
	conn, err := t.connect(ctx, address)
	if err != nil {
		return nil, err
	}
	spare := context.AfterFunc(ctx, func() { conn.Close() })
	// A server may refuse a request before it has read all of it, and its answer says more than the write's error.
	unsent := cmp.Or(request.Write(conn.out), conn.out.Flush())
	response, err := http.ReadResponse(conn.in, request)
	if err != nil {
		spare()
		conn.Close()
		return nil, cmp.Or(context.Cause(ctx), unsent, err)
	}
	response.Body = &body{Reader: response.Body, release: func(isRead bool) {
		if spare() && isRead && unsent == nil && !response.Close {
			t.keep(address, conn)
		} else {
			conn.Close()
		}
	}}
	return response, nil
}

func (t *transport) connect(ctx context.Context, address string) (*connection, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if conn := t.take(address); conn != nil {
		return conn, nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &connection{Conn: conn, in: bufio.NewReader(conn), out: bufio.NewWriter(conn)}, nil
}

func (t *transport) take(address string) *connection {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.idle[address]) > 0 {
		last := len(t.idle[address]) - 1
		conn := t.idle[address][last]
		t.idle[address] = t.idle[address][:last]
		if time.Since(conn.lastUsed) < maxIdle {
			return conn
		}
		conn.Close()
	}
	return nil
}

func (t *transport) keep(address string, conn *connection) {
	conn.lastUsed = time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idle[address] = append(t.idle[address], conn)
}

// forget closes the idle connections to a server that has ended.
func (t *transport) forget(address string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, conn := range t.idle[address] {
		conn.Close()
	}
	delete(t.idle, address)
}

// body gives its connection back when it is closed. It does not read a stream to its end for that.
type body struct {
	io.Reader
	isRead  bool
	release func(isRead bool)
}

func (b *body) Read(into []byte) (int, error) {
	n, err := b.Reader.Read(into)
	b.isRead = err == io.EOF
	return n, err
}

func (b *body) Close() error {
	if b.release != nil {
		b.release(b.isRead)
		b.release = nil
	}
	return nil
}
