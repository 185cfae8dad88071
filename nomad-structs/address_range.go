package structs

import (
	"net/netip"
	"slices"
	"strings"
)

// AddressRange is a run of addresses that a CNI file hands out. It never has the file's gateway in it.
type AddressRange struct {
	First, Last netip.Addr
	Prefix      int // the length of the subnet's mask
}

// Contains reports whether an address is in the range.
func (r AddressRange) Contains(address netip.Addr) bool {
	return r.First.Compare(address) <= 0 && address.Compare(r.Last) <= 0
}

func (r AddressRange) String() string {
	if r.First == r.Last {
		return r.First.String()
	}
	return r.First.String() + "-" + r.Last.String()
}

// RangeSet holds ranges of one family. Each allocation takes one address from every set of its network.
type RangeSet struct {
	Ranges []AddressRange
	// Static is set for an address of the static plugin, which needs no telling.
	Static bool
}

func (s RangeSet) String() string {
	texts := make([]string, len(s.Ranges))
	for i, r := range s.Ranges {
		texts[i] = r.String()
	}
	return strings.Join(texts, ", ")
}

// Find returns the range that has an address.
func (s RangeSet) Find(address netip.Addr) (AddressRange, bool) {
	for _, r := range s.Ranges {
		if r.Contains(address) {
			return r, true
		}
	}
	return AddressRange{}, false
}

// Overlaps reports whether two sets share an address.
func (s RangeSet) Overlaps(other RangeSet) bool {
	return slices.ContainsFunc(s.Ranges, func(a AddressRange) bool {
		return slices.ContainsFunc(other.Ranges, func(b AddressRange) bool { return a.Contains(b.First) || b.Contains(a.First) })
	})
}

// InRanges reports whether any of the sets has an address.
func InRanges(sets []RangeSet, address netip.Addr) bool {
	return slices.ContainsFunc(sets, func(set RangeSet) bool {
		_, found := set.Find(address)
		return found
	})
}
