//go:build !linux

package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
)

// DialInside needs Linux.
func DialInside(context.Context, string, netip.AddrPort) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}
