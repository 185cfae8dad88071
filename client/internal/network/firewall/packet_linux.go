package firewall

import (
	"bytes"
	"encoding/binary"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// packet describes the first packet of a connection. A field that is zero may be anything.
type packet struct {
	family   family
	protocol uint8
	in, out  string
	// notOut are the devices that an unknown out is not.
	notOut   []string
	from, to netip.Addr
	port     uint16
	// translated says whether it goes to a mapped port.
	translated bool
}

// ephemeralPort stands for the source port of a packet that has a destination port.
const ephemeralPort = 50000

// answer says whether a packet matches a part of a rule.
type answer uint8

const (
	no answer = iota
	maybe
	yes
)

func certainly(matches bool) answer {
	if matches {
		return yes
	}
	return no
}

func (a answer) unless(inverted bool) answer {
	if inverted {
		return yes - a
	}
	return a
}

// evaluate runs a part of a rule that gives no verdict.
func (p packet) evaluate(part expr.Any, regs *registers) answer {
	switch e := part.(type) {
	case *expr.Counter, *expr.Log:
	case *expr.Meta:
		regs.load(e.Register, p.meta(e.Key))
		if e.Key == expr.MetaKeyOIFNAME {
			regs.device, regs.isNot = offsetOf(e.Register), p.notOut
		}
	case *expr.Ct:
		regs.load(e.Register, p.connection(e.Key))
	case *expr.Payload:
		regs.load(e.DestRegister, p.header(e))
	case *expr.Bitwise:
		regs.mask(e)
	case *expr.Cmp:
		defer regs.forget()
		return regs.compare(e.Register, e.Op, e.Data)
	case *expr.Range:
		defer regs.forget()
		inside := min(regs.compare(e.Register, expr.CmpOpGte, e.FromData), regs.compare(e.Register, expr.CmpOpLte, e.ToData))
		return inside.unless(e.Op == expr.CmpOpNeq)
	case *expr.Match:
		return p.matches(e)
	default:
		regs.forget()
		return maybe
	}
	return yes
}

func word(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

// meta, connection and header return nil for what is not known.
func (p packet) meta(key expr.MetaKey) []byte {
	device := p.in
	if key == expr.MetaKeyOIF || key == expr.MetaKeyOIFNAME {
		device = p.out
	}
	switch {
	case key == expr.MetaKeyNFPROTO:
		return []byte{p.family.nfproto()}
	case key == expr.MetaKeyL4PROTO:
		return []byte{p.protocol}
	case key == expr.MetaKeyPKTTYPE:
		return []byte{unix.PACKET_HOST}
	case device == "":
		return nil
	case key == expr.MetaKeyIIFNAME || key == expr.MetaKeyOIFNAME:
		return deviceBytes(device)
	case key == expr.MetaKeyIIF || key == expr.MetaKeyOIF:
		if link, err := net.InterfaceByName(device); err == nil {
			return word(uint32(link.Index))
		}
		return word(math.MaxUint32) // No rule can have the index of a device that is yet to be made.
	}
	return nil
}

func (p packet) connection(key expr.CtKey) []byte {
	switch {
	case key == expr.CtKeySTATE:
		return word(expr.CtStateBitNEW)
	case key == expr.CtKeySTATUS && p.translated:
		return word(statusDNAT)
	case key == expr.CtKeySTATUS:
		return word(0)
	}
	return nil
}

func (p packet) header(e *expr.Payload) []byte {
	const protocolOffset4, protocolOffset6 = 9, 6
	var field []byte
	switch {
	case e.Base == expr.PayloadBaseTransportHeader && e.Offset <= portOffset && p.port != 0:
		// A rule that names both ports reads them as one value.
		field = binary.BigEndian.AppendUint32(nil, ephemeralPort<<16|uint32(p.port))[e.Offset:]
	case e.Base != expr.PayloadBaseNetworkHeader:
	case e.Offset == p.family.offset(source):
		field = p.from.AsSlice()
	case e.Offset == p.family.offset(destination):
		field = p.to.AsSlice()
	case p.family == ipv4 && e.Offset == protocolOffset4, p.family == ipv6 && e.Offset == protocolOffset6:
		field = []byte{p.protocol}
	}
	if len(field) < int(e.Len) {
		return nil
	}
	return field[:e.Len]
}

// matches evaluates an iptables extension.
func (p packet) matches(e *expr.Match) answer {
	const stateNew, stateDNAT = 1 << 3, 1 << 7
	switch info := e.Info.(type) {
	case *xt.Comment:
		return yes
	case *xt.Udp:
		if p.port != 0 && info.InvFlags == 0 && (p.port < info.DstPorts[0] || p.port > info.DstPorts[1]) {
			return no
		}
	case *xt.ConntrackMtinfo3:
		state := uint16(stateNew)
		if p.translated {
			state |= stateDNAT
		}
		if info.MatchFlags&^uint16(xt.ConntrackStateAlias) == uint16(xt.ConntrackState) {
			return certainly(info.StateMask&state != 0).unless(info.InvertFlags&uint16(xt.ConntrackState) != 0)
		}
	}
	return maybe
}

// registers are those of the kernel's machine, with which of their bytes are known.
type registers struct {
	data  [registerBytes]byte
	known [registerBytes]bool
	// isNot are names that the unknown one at the offset device is not.
	device int
	isNot  []string
}

// registerBytes leaves room for the largest value after the last of the kernel's 64 bytes.
const registerBytes = 2 * 64

func offsetOf(register uint32) int {
	if register >= word0 {
		return int(register-word0) * 4
	}
	return int(max(register, first)-first) * 16
}

// forget follows each comparison. The library omits the loads that it does not know, and what
// an earlier one left must not be taken for theirs.
func (r *registers) forget() { *r = registers{} }

func (r *registers) load(register uint32, value []byte) {
	at := offsetOf(register)
	if at <= r.device {
		r.isNot = nil
	}
	clear(r.data[at:])
	clear(r.known[at:])
	copy(r.data[at:], value)
	for i := range (len(value) + 3) &^ 3 {
		r.known[at+i] = true
	}
}

func (r *registers) mask(e *expr.Bitwise) {
	value := r.value(e.SourceRegister, int(e.Len))
	if len(e.Mask) != len(value) || len(e.Xor) != len(value) {
		value = nil
	}
	for i := range value {
		value[i] = value[i]&e.Mask[i] ^ e.Xor[i]
	}
	r.load(e.DestRegister, value)
}

// value returns nil unless all the bytes are known.
func (r *registers) value(register uint32, size int) []byte {
	at := offsetOf(register)
	if slices.Contains(r.known[at:at+size], false) {
		return nil
	}
	return slices.Clone(r.data[at : at+size])
}

func (r *registers) equal(register uint32, to []byte) answer {
	at, result := offsetOf(register), yes
	names := func(device string) bool { return bytes.HasPrefix(to[r.device-at:], []byte(device+"\x00")) }
	if at <= r.device && r.device-at < len(to) && slices.ContainsFunc(r.isNot, names) {
		return no
	}
	for i, b := range to {
		if !r.known[at+i] {
			result = maybe
		} else if r.data[at+i] != b {
			return no
		}
	}
	return result
}

func (r *registers) compare(register uint32, op expr.CmpOp, to []byte) answer {
	if op == expr.CmpOpEq || op == expr.CmpOpNeq {
		return r.equal(register, to).unless(op == expr.CmpOpNeq)
	}
	value := r.value(register, len(to))
	if value == nil {
		return maybe
	}
	order := bytes.Compare(value, to)
	if op == expr.CmpOpLt || op == expr.CmpOpGte {
		return certainly(order < 0).unless(op == expr.CmpOpGte)
	}
	return certainly(order > 0).unless(op == expr.CmpOpLte)
}

// inIntervals looks up a set in which each element starts an interval or ends one.
func (r *registers) inIntervals(register uint32, elements []nftables.SetElement) ([]nftables.SetElement, answer) {
	var nearest *nftables.SetElement
	for i, e := range elements {
		value := r.value(register, len(e.Key))
		if value == nil || len(e.KeyEnd) > 0 {
			return nil, maybe
		}
		if bytes.Compare(e.Key, value) > 0 {
			continue
		}
		if nearest == nil || bytes.Compare(e.Key, nearest.Key) > 0 || bytes.Equal(e.Key, nearest.Key) && !e.IntervalEnd {
			nearest = &elements[i]
		}
	}
	if nearest == nil || nearest.IntervalEnd {
		return nil, no
	}
	return []nftables.SetElement{*nearest}, yes
}
