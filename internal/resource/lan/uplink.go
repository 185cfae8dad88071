package lan

import "strings"

// IsUplink reports whether a bridge's port leads to neither a container nor a virtual machine of this host.
func IsUplink(linkType, name string) bool {
	toContainer := linkType == "veth" && strings.HasPrefix(name, "veth")
	// This goes by libvirt's names, since any other tap may be a VPN's.
	toMachine := linkType == "tuntap" && strings.HasPrefix(name, "vnet")
	return !toContainer && !toMachine && linkType != "dummy"
}
