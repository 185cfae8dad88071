package rpc

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// session multiplexes one connection.
//
// It uses libp2p's yamux, which speaks the same protocol as HashiCorp's. In that one, every
// blocked read spins while a session closes, and a few thousand starve the goroutine that would end them.
type session struct{ *yamux.Session }

// newSession takes over conn. Only the end that dialled is the client.
func newSession(conn net.Conn, isClient bool) (*session, error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.AcceptBacklog = 1024 // both ends must agree
	config.KeepAliveInterval = 15 * time.Second
	// A follower's session carries the waiting calls of all its nodes and callers.
	config.MaxIncomingStreams = math.MaxUint32
	// A fixed window bounds what a slow reader holds. The round trip is measured only to grow it.
	config.MaxStreamWindowSize = config.InitialStreamWindowSize
	config.MeasureRTTInterval = 24 * time.Hour

	start := yamux.Server
	if isClient {
		start = yamux.Client
	}
	started, err := start(quietConn{coalesce(conn)}, config, nil)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &session{started}, nil
}

// open starts a stream of the given kind. It waits while the peer has a backlog of streams to accept.
func (s *session) open(ctx context.Context, kind byte) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	opened, err := s.OpenStream(ctx)
	if err != nil {
		return nil, err
	}
	conn := &stream{Conn: opened, reset: opened.ResetWithError}
	if _, err := conn.Write([]byte{kind}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// accept returns the next stream that the peer opens.
func (s *session) accept() (net.Conn, error) {
	accepted, err := s.AcceptStream()
	if err != nil {
		return nil, err
	}
	return &stream{Conn: accepted}, nil
}

// stream is one exchange on a session. It hides CloseWrite, since peers take
// the end of either direction for the end of both.
type stream struct {
	net.Conn
	reset    func(code uint32) error // nil on the end that answers
	answered atomic.Bool
	// complete is set once the whole answer to a call is read.
	complete bool
}

// Read holds back an error that comes with data. Such an error is about a
// window update, and if the stream is really broken the next read says so.
func (s *stream) Read(into []byte) (int, error) {
	n, err := s.Conn.Read(into)
	if n == 0 {
		return 0, err
	}
	s.answered.Store(true)
	return n, nil
}

// markComplete spares the peer the news of the stream's end. Its caller must be the one who closes it.
func markComplete(conn net.Conn) { conn.(*stream).complete = true }

// Close resets a stream whose answer has begun. The peer's writes would
// otherwise wait for a window that nobody opens again.
func (s *stream) Close() error {
	switch {
	case s.complete:
		return s.reset(codeComplete)
	case s.reset != nil && s.answered.Load():
		return s.reset(0)
	}
	return s.Conn.Close()
}

// codeComplete marks the reset of a stream that the peer has closed and forgotten already.
const codeComplete = 0xB1

// quietConn drops those resets. yamux has no other way to end a stream without
// a word, and the word would wake the server a second time for each call.
type quietConn struct{ net.Conn }

// Write relies on yamux writing one frame at a time. A header is a
// version, a type, two bytes of flags, a stream's ID and, for a reset, its code.
func (c quietConn) Write(frame []byte) (int, error) {
	const headerSize, resetStart = 12, "\x00\x01\x00\x08"
	if len(frame) == headerSize && string(frame[:4]) == resetStart && binary.BigEndian.Uint32(frame[8:]) == codeComplete {
		return len(frame), nil
	}
	return c.Conn.Write(frame)
}
