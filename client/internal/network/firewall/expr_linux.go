package firewall

import (
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// rule is a rule, or a part of one. The functions here spell its parts as the nft program does,
// so that `nft list ruleset` prints what `nft -f` can read.
type rule []expr.Any

func when(parts ...rule) rule { return slices.Concat(parts...) }

// statusDNAT is a bit of a connection's status.
const statusDNAT = 0x20

const (
	first = unix.NFT_REG_1
	// word0 is the first register, counted in words of four bytes, as the parts of a concatenation are.
	word0 = unix.NFT_REG32_00
)

var (
	accept     = rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop       = rule{&expr.Verdict{Kind: expr.VerdictDrop}}
	masquerade = rule{&expr.Masq{}}

	established = hasBits(&expr.Ct{Key: expr.CtKeySTATE, Register: first}, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
	translated  = hasBits(&expr.Ct{Key: expr.CtKeySTATUS, Register: first}, statusDNAT)
	invited     = hasBits(&expr.Meta{Key: expr.MetaKeyMARK, Register: first}, invitedMark)
	toThisHost  = when(
		rule{&expr.Fib{Register: first, FlagDADDR: true, ResultADDRTYPE: true}},
		is(binaryutil.NativeEndian.PutUint32(unix.RTN_LOCAL)),
	)
)

func jump(chain string) rule { return rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

func is(value []byte) rule { return rule{&expr.Cmp{Op: expr.CmpOpEq, Register: first, Data: value}} }

// not negates the comparison with which a part ends.
func not(part rule) rule {
	last := *part[len(part)-1].(*expr.Cmp)
	if last.Op == expr.CmpOpEq {
		last.Op = expr.CmpOpNeq
	} else {
		last.Op = expr.CmpOpEq
	}
	return when(part[:len(part)-1], rule{&last})
}

func masked(mask []byte) rule {
	size := len(mask)
	return rule{&expr.Bitwise{SourceRegister: first, DestRegister: first, Len: uint32(size), Mask: mask, Xor: make([]byte, size)}}
}

func hasBits(load expr.Any, bits uint32) rule {
	return when(rule{load}, masked(binaryutil.NativeEndian.PutUint32(bits)), not(is(make([]byte, 4))))
}

func metaIs(key expr.MetaKey, value []byte) rule {
	return when(rule{&expr.Meta{Key: key, Register: first}}, is(value))
}

func deviceBytes(name string) []byte {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return padded
}

func inFrom(device string) rule { return metaIs(expr.MetaKeyIIFNAME, deviceBytes(device)) }
func outTo(device string) rule  { return metaIs(expr.MetaKeyOIFNAME, deviceBytes(device)) }

func transport(register, offset, size uint32) rule {
	return rule{&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: size}}
}

const portOffset = 2 // of the destination port, in TCP and UDP

// carries matches the tunnel's packets, and no other VXLAN.
func carries(tunnel Tunnel) rule {
	const idOffset, idSize = 12, 3
	return when(
		metaIs(expr.MetaKeyL4PROTO, []byte{unix.IPPROTO_UDP}),
		transport(first, portOffset, 2), is(binaryutil.BigEndian.PutUint16(tunnel.Port)),
		transport(first, idOffset, idSize), is(binaryutil.BigEndian.PutUint32(tunnel.ID)[1:]),
	)
}

func (v family) nfproto() byte {
	if v == ipv4 {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

// only must precede the parts that read a family's addresses.
func (v family) only() rule { return metaIs(expr.MetaKeyNFPROTO, []byte{v.nfproto()}) }

func (v family) words() uint32 { return uint32(v.size() / 4) }

// side is one of a packet's two addresses.
type side uint8

const (
	source side = iota
	destination
)

func (v family) offset(s side) uint32 {
	if v == ipv4 {
		return 12 + 4*uint32(s)
	}
	return 8 + 16*uint32(s)
}

func (v family) load(s side, register uint32) rule {
	return rule{&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: v.offset(s), Len: uint32(v.size())}}
}

func (s side) within(subnet netip.Prefix) rule {
	mask := net.CIDRMask(subnet.Bits(), subnet.Addr().BitLen())
	return when(familyOf(subnet.Addr()).load(s, first), masked(mask), is(subnet.Masked().Addr().AsSlice()))
}

func (v family) lookup(set string) rule {
	return rule{&expr.Lookup{SourceRegister: first, SetName: v.setName(set)}}
}

func (v family) in(s side, set string) rule { return when(v.load(s, first), v.lookup(set)) }

func (v family) notIn(s side, set string) rule {
	return when(v.load(s, first), rule{&expr.Lookup{SourceRegister: first, SetName: v.setName(set), Invert: true}})
}

func (v family) pairIn(set string) rule {
	return when(v.load(source, first), v.load(destination, word0+v.words()), v.lookup(set))
}

// service loads the protocol and the port, from a register on.
func service(register uint32) rule {
	return when(rule{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register}}, transport(register+1, portOffset, 2))
}

// mapPort sends a connection to where a map says for the key that was loaded.
func (v family) mapPort(ports string) rule {
	return rule{
		&expr.Lookup{SourceRegister: first, DestRegister: first, IsDestRegSet: true, SetName: v.setName(ports)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(v.nfproto()), RegAddrMin: first, RegProtoMin: word0 + v.words()},
	}
}

// keepSource translates the source to itself. Unlike accept, that also keeps other tables' NAT off a connection.
func (v family) keepSource() rule {
	return when(v.load(source, first), rule{&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(v.nfproto()), RegAddrMin: first}})
}
