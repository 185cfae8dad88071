package probe

import (
	"net/netip"
	"regexp"
)

// Link is one of the host's interfaces that is up and has a usable address.
type Link struct {
	Name      string
	MAC       string
	Loopback  bool
	Addresses []netip.Prefix
	// DefaultRoute is set on the link of the best default route, IPv4's if there is one.
	DefaultRoute bool
	NoCarrier    bool
}

// pluginVeth matches the names that CNI plugins give to the host's end of an allocation's interface.
var pluginVeth = regexp.MustCompile(`^veth[0-9a-f]{8}$`)
