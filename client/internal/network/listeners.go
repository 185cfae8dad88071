package network

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// ListensOn reports whether a socket of the host's waits for callers on that very address, and not on all.
func ListensOn(at netip.AddrPort) bool {
	const tcpListening = "0A"
	var local, suffix string
	for word := range slices.Chunk(at.Addr().AsSlice(), 4) {
		local += fmt.Sprintf("%08X", binary.NativeEndian.Uint32(word))
	}
	local += fmt.Sprintf(":%04X", at.Port())
	if at.Addr().Is6() {
		suffix = "6"
	}
	for _, protocol := range []string{"tcp", "udp"} {
		table, _ := os.ReadFile("/proc/net/" + protocol + suffix) // A kernel without the table has no such socket.
		for line := range strings.Lines(string(table)) {
			fields := strings.Fields(line)
			if len(fields) > 3 && fields[1] == local && (protocol == "udp" || fields[3] == tcpListening) {
				return true
			}
		}
	}
	// Java and others bind an IPv6 socket to an IPv4 address.
	return at.Addr().Is4() && ListensOn(netip.AddrPortFrom(netip.AddrFrom16(at.Addr().As16()), at.Port()))
}
