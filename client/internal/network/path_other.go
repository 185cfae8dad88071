//go:build !linux

package network

import "net/netip"

func findPath(string, string, netip.Addr) path { return path{} }
