// Package ipam has the arithmetic of address pools and node blocks.
package ipam

import (
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
	"slices"
	"sort"

	"go4.org/netipx"
)

// Set is a set of addresses of either family that can be changed in place. Its
// size in memory follows the number of gaps in it, not of addresses.
type Set struct {
	ranges []netipx.IPRange // in order; no two touch
}

// One returns the range of a single address.
func One(address netip.Addr) netipx.IPRange { return netipx.IPRangeFrom(address, address) }

// Clone returns a set that can change without affecting s.
func (s Set) Clone() Set { return Set{slices.Clone(s.ranges)} }

// Equal reports whether two sets have the same addresses.
func (s Set) Equal(other Set) bool { return slices.Equal(s.ranges, other.ranges) }

// overlapping returns the positions of the ranges that share an address with r.
func (s Set) overlapping(r netipx.IPRange) (start, end int) {
	start = sort.Search(len(s.ranges), func(i int) bool { return !s.ranges[i].To().Less(r.From()) })
	end = sort.Search(len(s.ranges), func(i int) bool { return r.To().Less(s.ranges[i].From()) })
	return start, end
}

// Contains reports whether an address is in the set.
func (s Set) Contains(address netip.Addr) bool {
	start, end := s.overlapping(One(address))
	return start < end
}

// Add puts a range in the set.
func (s *Set) Add(r netipx.IPRange) {
	start, end := s.overlapping(r)
	if start > 0 && s.ranges[start-1].To().Next() == r.From() {
		start--
	}
	if end < len(s.ranges) && r.To().Next() == s.ranges[end].From() {
		end++
	}
	from, to := r.From(), r.To()
	if start < end && s.ranges[start].From().Less(from) {
		from = s.ranges[start].From()
	}
	if start < end && to.Less(s.ranges[end-1].To()) {
		to = s.ranges[end-1].To()
	}
	s.ranges = slices.Replace(s.ranges, start, end, netipx.IPRangeFrom(from, to))
}

// Remove takes a range out of the set.
func (s *Set) Remove(r netipx.IPRange) {
	start, end := s.overlapping(r)
	if start == end {
		return
	}
	left := make([]netipx.IPRange, 0, 2)
	if first := s.ranges[start].From(); first.Less(r.From()) {
		left = append(left, netipx.IPRangeFrom(first, r.From().Prev()))
	}
	if last := s.ranges[end-1].To(); r.To().Less(last) {
		left = append(left, netipx.IPRangeFrom(r.To().Next(), last))
	}
	s.ranges = slices.Replace(s.ranges, start, end, left...)
}

// Lowest returns the lowest address, if there is one.
func (s Set) Lowest() (netip.Addr, bool) {
	if len(s.ranges) == 0 {
		return netip.Addr{}, false
	}
	return s.ranges[0].From(), true
}

// LowestIn returns the lowest address within r, if there is one.
func (s Set) LowestIn(r netipx.IPRange) (netip.Addr, bool) {
	start, end := s.overlapping(r)
	switch {
	case start == end:
		return netip.Addr{}, false
	case s.ranges[start].From().Less(r.From()):
		return r.From(), true
	}
	return s.ranges[start].From(), true
}

// NextOutside returns the lowest address from a given one on that is not in the set. It is invalid if there is none.
func (s Set) NextOutside(from netip.Addr) netip.Addr {
	if start, end := s.overlapping(One(from)); start < end {
		return s.ranges[start].To().Next()
	}
	return from
}

// Shared returns the lowest address that is in both sets, if there is one.
func (s Set) Shared(other Set) (netip.Addr, bool) {
	for _, r := range other.ranges {
		if address, found := s.LowestIn(r); found {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// Size returns the number of addresses, or math.MaxInt64 if there are more.
func (s Set) Size() int64 {
	var size uint64
	for _, r := range s.ranges {
		from, to := r.From().As16(), r.To().As16()
		low, borrow := bits.Sub64(binary.BigEndian.Uint64(to[8:]), binary.BigEndian.Uint64(from[8:]), 0)
		high, _ := bits.Sub64(binary.BigEndian.Uint64(to[:8]), binary.BigEndian.Uint64(from[:8]), borrow)
		if high > 0 || low >= math.MaxInt64-size {
			return math.MaxInt64
		}
		size += low + 1
	}
	return int64(size)
}
