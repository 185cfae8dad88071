package network

import (
	"context"
	"net"
	"net/netip"
)

// DialInside opens a TCP connection from within the network namespace at a path.
func DialInside(ctx context.Context, namespace string, to netip.AddrPort) (conn net.Conn, err error) {
	err = inNamespace(namespace, func() (err error) {
		// With one literal address, the socket is made on the calling thread.
		conn, err = new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, to)
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}
