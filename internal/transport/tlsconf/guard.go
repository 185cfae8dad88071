package tlsconf

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// Accept admits the servers and nodes of the keeper's region.
func (k *Keeper) Accept(ctx context.Context, plain net.Conn) (secured net.Conn, isServer bool, err error) {
	config := k.current.Load().config()
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.VerifyConnection = func(state tls.ConnectionState) error {
		peer := state.PeerCertificates[0]
		isServer = Server.grantedBy(peer, k.region)
		if isServer {
			return nil
		}
		return Client.require(peer, k.region)
	}
	conn := tls.Server(plain, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
			return nil, false, errors.New("the peer does not use TLS: set rpc = true in its tls block")
		}
		return nil, false, fmt.Errorf("TLS handshake: %w", err)
	}
	return conn, isServer, nil
}

// Connect secures a connection to a server of the keeper's region.
func (k *Keeper) Connect(ctx context.Context, plain net.Conn) (net.Conn, error) {
	return nodeGuard(k.ToServer).Connect(ctx, plain)
}

// NodeGuard returns the guard of a node, which only dials. It is nil if config is.
func NodeGuard(config func() *tls.Config) rpc.Guard {
	if config == nil {
		return nil
	}
	return nodeGuard(config)
}

type nodeGuard func() *tls.Config

func (nodeGuard) Accept(context.Context, net.Conn) (net.Conn, bool, error) {
	return nil, false, errors.New("a node accepts no connections")
}

func (config nodeGuard) Connect(ctx context.Context, plain net.Conn) (net.Conn, error) {
	conn := tls.Client(plain, config())
	switch err := conn.HandshakeContext(ctx); {
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
		return nil, fmt.Errorf("the server hung up on TLS (%w): check that its tls block has rpc = true", err)
	case err != nil:
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return conn, nil
}
