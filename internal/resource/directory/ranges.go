package directory

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
)

// maxSlotBits keeps a slot within the last four bytes of an address.
const maxSlotBits = 24

// Ranges hold the virtual addresses. A service has one slot, which is its offset in both.
type Ranges struct{ V4, V6 netip.Prefix }

// DefaultRanges lie in IPv4's reserved class E, away from the parts that Consul, Istio, Submariner and
// fan networks use, and in a unique local prefix that spells "Berth".
func DefaultRanges() Ranges {
	return Ranges{V4: netip.MustParsePrefix("245.66.0.0/16"), V6: netip.MustParsePrefix("fd42:6572:7468::/112")}
}

// Prefixes returns both ranges, IPv4 first.
func (r Ranges) Prefixes() []netip.Prefix { return []netip.Prefix{r.V4, r.V6} }

// Check returns the first mistake in the ranges.
func (r Ranges) Check() error {
	if !r.V4.Addr().Is4() || !r.V6.Addr().Is6() || r.V6.Addr().Is4In6() {
		return errors.New("virtual addresses need an IPv4 and an IPv6 range")
	}
	for _, prefix := range r.Prefixes() {
		switch {
		case prefix != prefix.Masked() || !prefix.Addr().IsGlobalUnicast():
			return fmt.Errorf("%s is not a subnet of addresses that can be routed", prefix)
		case hostBits(prefix) < 2:
			return fmt.Errorf("%s has no room for a service: widen it", prefix)
		}
	}
	return nil
}

func hostBits(prefix netip.Prefix) int { return prefix.Addr().BitLen() - prefix.Bits() }

// Slots returns how many services the ranges hold. Slots count from 1, and the last address is left out.
func (r Ranges) Slots() uint32 { return 1<<min(hostBits(r.V4), hostBits(r.V6), maxSlotBits) - 2 }

// Addresses returns those of a slot, IPv4 first. Slot 0 has none.
func (r Ranges) Addresses(slot uint32) []netip.Addr {
	if slot == 0 {
		return nil
	}
	return []netip.Addr{offset(r.V4, slot), offset(r.V6, slot)}
}

func offset(prefix netip.Prefix, slot uint32) netip.Addr {
	raw := prefix.Addr().As16()
	binary.BigEndian.PutUint32(raw[12:], binary.BigEndian.Uint32(raw[12:])|slot)
	return netip.AddrFrom16(raw).Unmap()
}
