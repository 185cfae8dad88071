package api

import "net/netip"

// AddressConflict is an allocation's address that has another user on its link.
type AddressConflict struct {
	Network string
	Address netip.Addr
	// OtherNodes names the node of each other user, which is an allocation or the node itself.
	OtherNodes []string
}
