package ipam

import (
	"net"
	"net/netip"
)

// ForMAC returns the address whose claim reserves a MAC address: the
// link-local one that IPv6 derives from it (RFC 4291, appendix A).
func ForMAC(text string) (netip.Addr, bool) {
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != 6 {
		return netip.Addr{}, false
	}
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}), true
}

// MACOf is the inverse of ForMAC. It returns nil for any other address.
func MACOf(address netip.Addr) net.HardwareAddr {
	b := address.As16()
	mac := net.HardwareAddr{b[8] ^ 2, b[9], b[10], b[13], b[14], b[15]}
	if derived, _ := ForMAC(mac.String()); derived != address {
		return nil
	}
	return mac
}
