package network

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// announce tells an interface's neighbours that its pool addresses are here now.
// Plugins do not, and neighbours would send to the last holder for half a minute or more.
func announce(namespace, device string, claims []structs.AllocatedAddress) error {
	if len(claims) == 0 {
		return nil
	}
	return inNamespace(namespace, func() error {
		link, err := net.InterfaceByName(device)
		if err != nil || len(link.HardwareAddr) != 6 { // only Ethernet has neighbours to tell
			return err
		}
		for _, claim := range claims {
			send := advertiseNeighbour
			if claim.Address.Addr().Is4() {
				send = sendGratuitousARP
			}
			err = errors.Join(err, send(link, claim.Address.Addr()))
		}
		return err
	})
}

// sendGratuitousARP sends RFC 5227's announcement: a request for the sender's own address.
func sendGratuitousARP(link *net.Interface, address netip.Addr) error {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	requestOnEthernet := []byte{0, 1, 8, 0, 6, 4, 0, 1}
	packet := slices.Concat(requestOnEthernet, []byte(link.HardwareAddr), address.AsSlice(), make([]byte, 6), address.AsSlice())
	return unix.Sendto(socket, packet, 0, &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP)),
		Ifindex:  link.Index, Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
	})
}

// advertiseNeighbour sends RFC 4861's unsolicited advertisement. The kernel fills in the checksum.
func advertiseNeighbour(link *net.Interface, address netip.Addr) error {
	const advertisement, override, targetLinkAddress, hopLimit = 136, 0x20, 2, 255
	socket, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if err := unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, hopLimit); err != nil {
		return err
	}
	header := []byte{advertisement, 0, 0, 0, override, 0, 0, 0}
	packet := slices.Concat(header, address.AsSlice(), []byte{targetLinkAddress, 1}, []byte(link.HardwareAddr))
	return unix.Sendto(socket, packet, 0, &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: uint32(link.Index)})
}
