// Package lan finds the links that a host's CNI networks share with other
// machines, and asks those machines whether they use an address.
package lan

import (
	"fmt"
	"net"
	"net/netip"
)

// Link is the way from the host onto a network's link.
type Link struct {
	// Shared is set if other machines may be on it.
	Shared bool
	// Device is the index of the host's device on it, or 0 if there is none through which to ask.
	Device int
	VLAN   int
}

// Holder is a machine that uses an address.
type Holder struct {
	Address netip.Addr
	MAC     net.HardwareAddr
}

func (h Holder) String() string { return fmt.Sprintf("%s is in use by %s", h.Address, h.MAC) }
