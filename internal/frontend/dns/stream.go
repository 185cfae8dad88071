package dns

import (
	"context"
	"net"
	"time"
)

// streamListener keeps a TCP client from holding on to the server. The dns
// package sets no deadline for writing, and waits for every connection to end.
type streamListener struct {
	net.Listener
	// serving closes the connections when it ends.
	serving context.Context
}

func (l streamListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &stream{conn, context.AfterFunc(l.serving, func() { conn.Close() })}, nil
}

type stream struct {
	net.Conn
	forget func() bool
}

// Write closes the connection if it fails, since part of an answer may have gone out.
func (s *stream) Write(answer []byte) (int, error) {
	_ = s.SetWriteDeadline(time.Now().Add(queryTimeout)) // On a closed connection, the write fails too.
	n, err := s.Conn.Write(answer)
	if err != nil {
		s.Close()
	}
	return n, err
}

func (s *stream) Close() error {
	s.forget()
	return s.Conn.Close()
}
