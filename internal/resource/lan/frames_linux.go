package lan

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
)

const (
	macLen        = 6
	ethernetLen   = 14
	ipv6HeaderLen = 40

	typeARP  = 0x0806
	typeVLAN = 0x8100
	typeIPv6 = 0x86dd

	arpRequest, arpReply        = 1, 2
	icmpv6                      = 58
	solicitation, advertisement = 135, 136
)

// question returns the frame that asks who has an address, without claiming any: RFC 5227's
// ARP probe, or RFC 4862's solicitation for duplicate address detection.
func question(from net.HardwareAddr, vlan int, address netip.Addr) []byte {
	if address.Is4() {
		packet := slices.Concat([]byte{0, 1, 8, 0, macLen, 4, 0, arpRequest}, from, make([]byte, 4+macLen), address.AsSlice())
		return frame(net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, from, vlan, typeARP, packet)
	}
	target := address.AsSlice()
	group := slices.Concat([]byte{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff}, target[13:])
	message := slices.Concat([]byte{solicitation, 0, 0, 0, 0, 0, 0, 0}, target)
	length := byte(len(message))
	binary.BigEndian.PutUint16(message[2:], checksum(slices.Concat(group, []byte{0, length, 0, icmpv6}, message)))
	packet := slices.Concat([]byte{0x60, 0, 0, 0, 0, length, icmpv6, 255}, make([]byte, 16), group, message)
	return frame(slices.Concat([]byte{0x33, 0x33}, group[12:]), from, vlan, typeIPv6, packet)
}

func frame(to, from net.HardwareAddr, vlan int, etherType uint16, packet []byte) []byte {
	header := slices.Concat(to, from)
	if vlan != 0 {
		header = binary.BigEndian.AppendUint16(header, typeVLAN)
		header = binary.BigEndian.AppendUint16(header, uint16(vlan))
	}
	return append(binary.BigEndian.AppendUint16(header, etherType), packet...)
}

// checksum is the Internet checksum of an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}

// answerIn returns the machine that says, in a frame without a VLAN tag, that it has an address.
func answerIn(frame []byte) (Holder, bool) {
	const arpLen, advertisementLen = 28, ipv6HeaderLen + 24
	if len(frame) < ethernetLen {
		return Holder{}, false
	}
	packet := frame[ethernetLen:]
	switch binary.BigEndian.Uint16(frame[2*macLen:]) {
	case typeARP:
		// Only the answer to a probe is addressed to 0.0.0.0.
		if len(packet) >= arpLen && packet[7] == arpReply && [4]byte(packet[24:]) == [4]byte{} {
			return Holder{netip.AddrFrom4([4]byte(packet[14:])), slices.Clone(packet[8:14])}, true
		}
	case typeIPv6:
		if len(packet) >= advertisementLen && packet[6] == icmpv6 && packet[ipv6HeaderLen] == advertisement {
			return Holder{netip.AddrFrom16([16]byte(packet[ipv6HeaderLen+8:])), slices.Clone(frame[macLen : 2*macLen])}, true
		}
	}
	return Holder{}, false
}
