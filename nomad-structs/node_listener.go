package structs

import "net/netip"

// HostListener is a port on which one of the host's own programs listens.
type HostListener struct {
	// Address is 0.0.0.0 or :: for all addresses of that family.
	Address  netip.Addr
	Port     int
	Protocol string // tcp or udp
	// Program is empty if no process has the socket, as when it is the kernel's.
	Program string
}

// Covers reports whether the listener receives what is sent to its port on an address.
func (l HostListener) Covers(address netip.Addr) bool {
	return l.Address == address || l.Address.IsUnspecified() && l.Address.Is4() == address.Is4()
}
