package rpc

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/yamux"
	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/refusal"
)

type handler func(ctx context.Context, peer *Peer, argument []byte) (msgp.Marshaler, error)

// Server answers calls, and hands over Raft and HTTP connections.
type Server struct {
	log        hclog.Logger
	listener   net.Listener
	handlers   map[string]handler
	raft, http *handoff
	running    sync.WaitGroup
}

// Peer is the other end of a session.
type Peer struct{ session *yamux.Session }

// DialHTTP opens a connection to the peer's HTTPListener.
func (p *Peer) DialHTTP() (net.Conn, error) { return openStream(p.session, streamHTTP) }

// Done is closed when the session ends.
func (p *Peer) Done() <-chan struct{} { return p.session.CloseChan() }

// NewServer returns a server that owns listener.
func NewServer(listener net.Listener, log hclog.Logger) *Server {
	return &Server{
		log: log, listener: listener, handlers: map[string]handler{},
		raft: newHandoff(listener.Addr()), http: newHandoff(listener.Addr()),
	}
}

// RaftListener yields the connections made by DialRaft.
func (s *Server) RaftListener() net.Listener { return s.raft }

// HTTPListener yields the connections made by Client.DialHTTP.
func (s *Server) HTTPListener() net.Listener { return s.http }

// Serve accepts connections until ctx ends, and returns once every call has.
func (s *Server) Serve(ctx context.Context) {
	defer s.running.Wait()
	defer s.raft.Close()
	defer s.http.Close()
	defer context.AfterFunc(ctx, func() { s.listener.Close() })()
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Most likely out of descriptors, which passes.
			s.log.Warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		s.running.Go(func() { s.serveConn(ctx, conn) })
	}
}

func (s *Server) serveConn(ctx context.Context, conn net.Conn) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var preamble [2]byte
	err := readPreamble(conn, preamble[:])
	switch {
	case err != nil:
		conn.Close()
	case preamble == [2]byte{protocolVersion, purposeRaft}:
		s.raft.offer(conn)
	case preamble == [2]byte{protocolVersion, purposeSession}:
		s.serveSession(ctx, conn)
	default:
		s.log.Warn("closing a connection that does not speak Berth's RPC protocol", "from", conn.RemoteAddr())
		conn.Close()
	}
}

func (s *Server) serveSession(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	session, err := yamux.Server(conn, sessionConfig())
	if err != nil {
		s.log.Error("cannot start a session", "error", err)
		return
	}
	defer session.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	peer := &Peer{session}
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		s.running.Go(func() { s.serveStream(ctx, peer, stream) })
	}
}

func (s *Server) serveStream(ctx context.Context, peer *Peer, stream net.Conn) {
	var kind [1]byte
	err := readPreamble(stream, kind[:])
	if err == nil && kind[0] == streamHTTP {
		s.http.offer(stream)
		return
	}
	defer stream.Close()
	if err != nil || kind[0] != streamCall {
		return
	}
	request, err := readFrame(stream)
	if err == nil {
		err = writeFrame(stream, encodeAnswer(s.dispatch(ctx, peer, request)))
	}
	if err != nil {
		s.log.Debug("a call was cut short", "from", stream.RemoteAddr(), "error", err)
	}
}

func (s *Server) dispatch(ctx context.Context, peer *Peer, request []byte) (msgp.Marshaler, error) {
	name, argument, err := msgp.ReadStringBytes(request)
	if err != nil {
		return nil, refusal.New(refusal.Invalid, "the request names no method: %w", err)
	}
	handle, ok := s.handlers[name]
	if !ok {
		return nil, refusal.New(refusal.Invalid, "this server has no method %q: upgrade servers before clients", name)
	}
	return handle(ctx, peer, argument)
}
