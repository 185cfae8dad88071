package rpc

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

type handler func(ctx context.Context, peer *Peer, argument []byte) (msgp.Marshaler, error)

// Server answers calls, and hands over Raft and HTTP connections.
type Server struct {
	log        hclog.Logger
	listener   net.Listener
	guard      Guard
	dialNode   func(nodeID string) (net.Conn, error)
	openCopy   CopyOpener
	feed       FeedHandler
	handlers   map[string]handler
	raft, http *handoff
	raftID     string
	running    sync.WaitGroup

	// A connection is pending until it has said what it is for. Only those of
	// nodes count against the quota, so that nothing keeps other servers out.
	pending          *loadshed.Pending
	nodes            *loadshed.Quota
	handshakeTimeout time.Duration // zero for no limit
}

// Peer is the other end of a session.
type Peer struct {
	session *session
	server  bool
	// pingedAt is when a ping was sent that the peer has answered.
	pingedAt atomic.Pointer[time.Time]
}

// pingLasts is far less than a peer waits before it gives up on a connection and moves to another server.
const pingLasts = 500 * time.Millisecond

// IsServer reports whether the peer is another server.
func (p *Peer) IsServer() bool { return p.server }

// DialHTTP opens a connection to the peer's HTTPListener. It pings first, since
// a stream opens without a word from the peer, even if that is long gone. A burst of requests pings once.
func (p *Peer) DialHTTP() (net.Conn, error) {
	if last := p.pingedAt.Load(); last == nil || time.Since(*last) > pingLasts {
		now := time.Now()
		if _, err := p.session.Ping(); err != nil {
			return nil, err
		}
		p.pingedAt.Store(&now)
	}
	return p.session.open(context.Background(), streamHTTP)
}

// Done is closed when the session ends.
func (p *Peer) Done() <-chan struct{} { return p.session.CloseChan() }

// NewServer returns a server that owns listener. guard may be nil.
func NewServer(listener net.Listener, guard Guard, log hclog.Logger) *Server {
	s := &Server{
		log: log, listener: listener, guard: guard, handlers: map[string]handler{},
		raft: newHandoff(listener.Addr()), http: newHandoff(listener.Addr()),
	}
	s.SetLimits(loadshed.Limits{})
	return s
}

// SetLimits replaces the default limits. It must precede Serve.
func (s *Server) SetLimits(limits loadshed.Limits) {
	s.pending = limits.RPCPending()
	s.nodes = limits.NodeConnections()
	s.handshakeTimeout = loadshed.Timeout(limits.RPCHandshakeTimeout)
}

// NodeConnections returns the quota of nodes' connections, for its metrics.
func (s *Server) NodeConnections() *loadshed.Quota { return s.nodes }

// RaftListener yields the connections made by DialRaft for serverID. It must precede Serve.
func (s *Server) RaftListener(serverID string) net.Listener {
	s.raftID = serverID
	return s.raft
}

// HTTPListener yields the connections made by Client.DialHTTP.
func (s *Server) HTTPListener() net.Listener { return s.http }

// Serve accepts connections until ctx ends, and returns once every call has.
func (s *Server) Serve(ctx context.Context) {
	defer s.running.Wait()
	defer s.raft.Close()
	defer s.http.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.running.Go(func() { // waited for, since Accept may end before the port is free
		<-ctx.Done()
		s.listener.Close()
	})
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Most likely out of descriptors, which passes.
			s.log.Warn("cannot accept a connection", "error", err)
			retry.Sleep(ctx, 100*time.Millisecond)
			continue
		}
		leavePending := s.pending.Enter(conn)
		s.running.Go(func() { s.serveConn(ctx, conn, leavePending) })
	}
}

func (s *Server) serveConn(ctx context.Context, plain net.Conn, leavePending func()) {
	defer context.AfterFunc(ctx, func() { plain.Close() })()
	conn, purpose, err := s.handshake(ctx, plain)
	leavePending()
	if err == nil && purpose == purposeSession {
		var release func()
		release, err = s.nodes.Admit(plain)
		if err == nil {
			defer release()
		}
	}
	switch {
	case errors.Is(err, errOtherServer):
		s.log.Debug("refusing Raft traffic meant for another server", "from", plain.RemoteAddr())
		plain.Close()
	case err != nil:
		if !errors.Is(err, io.EOF) && ctx.Err() == nil { // a health check only connects
			s.log.Warn("refusing a connection", "from", plain.RemoteAddr(), "error", err)
		}
		plain.Close()
	case purpose == purposeRaft:
		s.raft.offer(conn)
	default:
		s.serveSession(ctx, conn, purpose == purposeServers)
	}
}

var errOtherServer = errors.New("the peer means another server")

// handshake secures a connection and checks that its peer may use it for its purpose.
func (s *Server) handshake(ctx context.Context, conn net.Conn) (_ net.Conn, purpose byte, err error) {
	if s.handshakeTimeout > 0 {
		if err := conn.SetDeadline(time.Now().Add(s.handshakeTimeout)); err != nil {
			return nil, 0, err
		}
	}
	isServer := true
	if s.guard != nil {
		conn, isServer, err = s.guard.Accept(ctx, conn)
		if err != nil {
			return nil, 0, err
		}
	}
	var preamble [2]byte
	if _, err := io.ReadFull(conn, preamble[:]); err != nil {
		return nil, 0, err
	}
	purpose = preamble[1]
	switch {
	case preamble[0] == tlsHandshake:
		return nil, 0, errors.New("the peer uses TLS, and this server does not")
	case preamble[0] != protocolVersion || purpose < purposeSession || purpose > purposeServers:
		return nil, 0, errors.New("the peer does not speak Berth's RPC protocol")
	case purpose != purposeSession && !isServer:
		return nil, 0, errors.New("the peer acts as a server, but its certificate is not a server's")
	case purpose == purposeRaft:
		var meant [idLength]byte
		if _, err := io.ReadFull(conn, meant[:]); err != nil || string(meant[:]) != s.raftID {
			return nil, 0, errOtherServer
		}
	}
	return conn, purpose, conn.SetDeadline(time.Time{})
}

func (s *Server) serveSession(ctx context.Context, conn net.Conn, server bool) {
	session, err := newSession(conn, false)
	if err != nil {
		s.log.Error("cannot start a session", "error", err)
		return
	}
	defer session.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	peer := &Peer{session: session, server: server}
	for {
		stream, err := session.accept()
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
	if err == nil && kind[0] == streamNode && peer.server {
		s.serveTunnel(stream)
	}
	if err == nil && kind[0] == streamCopy {
		s.serveCopy(ctx, stream)
	}
	if err == nil && kind[0] == streamFeed {
		s.serveFeed(ctx, stream)
	}
	if err != nil || kind[0] != streamCall {
		return
	}
	request, err := readFrame(&loadshed.Reader{From: stream, SetDeadline: stream.SetReadDeadline}, maxRequest)
	defer returnBuffer(request)
	if err == nil {
		err = stream.SetReadDeadline(time.Time{})
	}
	if err == nil {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() { // the caller sends nothing more, so this returns when it gives up
			_, _ = stream.Read(kind[:])
			cancel()
		}()
		answer := encodeAnswer(s.dispatch(ctx, peer, request))
		err = writeFrame(loadshed.Writer{To: stream, SetDeadline: stream.SetWriteDeadline}, answer)
	}
	if err != nil {
		s.log.Debug("a call was cut short", "from", stream.RemoteAddr(), "error", err)
	}
}

func (s *Server) dispatch(ctx context.Context, peer *Peer, request []byte) (msgp.Marshaler, error) {
	name, argument, err := msgp.ReadStringBytes(request)
	if err != nil {
		return nil, errkind.New(errkind.Invalid, "the request names no method: %w", err)
	}
	handle, ok := s.handlers[name]
	if !ok {
		return nil, errkind.New(errkind.Invalid, "this server has no method %q: upgrade servers before clients", name)
	}
	return handle(ctx, peer, argument)
}
