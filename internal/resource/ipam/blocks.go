package ipam

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// CheckClusterNetwork returns a cluster network's first mistake.
func CheckClusterNetwork(network *structs.ClusterNetwork) error {
	cidrs := network.CIDRs
	if len(cidrs) == 0 || len(cidrs) > 2 || len(cidrs) == 2 && (!cidrs[0].Addr().Is4() || cidrs[1].Addr().Is4()) {
		return fmt.Errorf("a cluster network has one CIDR, or one of IPv4 and then one of IPv6, not %v", cidrs)
	}
	for _, cidr := range cidrs {
		if !cidr.IsValid() || cidr != cidr.Masked() {
			return fmt.Errorf("%s is not the first address of a subnet with its mask", cidr)
		}
		// A block needs its own address, a gateway and an allocation.
		if mask, most := maskIn(network, cidr), cidr.Addr().BitLen()-2; mask < cidr.Bits() || mask > most {
			return fmt.Errorf("the node mask in %s must be from %d to %d, not %d", cidr, cidr.Bits(), most, mask)
		}
	}
	return nil
}

func maskIn(network *structs.ClusterNetwork, cidr netip.Prefix) int {
	if cidr.Addr().Is4() {
		return network.NodeMaskV4
	}
	return network.NodeMaskV6
}

// Span returns all the addresses of a cluster network, which may be nil.
func Span(network *structs.ClusterNetwork) (span Set) {
	if network != nil {
		for _, cidr := range network.CIDRs {
			span.Add(netipx.RangeOfPrefix(cidr))
		}
	}
	return span
}

// IsBlock reports whether block is one of the network's.
func IsBlock(network *structs.ClusterNetwork, block netip.Prefix) bool {
	return slices.ContainsFunc(network.CIDRs, func(cidr netip.Prefix) bool {
		return cidr.Contains(block.Addr()) && block.Bits() == maskIn(network, cidr)
	})
}

// Occupy takes blocks out of the set.
func (s *Set) Occupy(blocks []netip.Prefix) {
	for _, block := range blocks {
		s.Remove(netipx.RangeOfPrefix(block))
	}
}

// Vacate puts blocks back.
func (s *Set) Vacate(blocks []netip.Prefix) {
	for _, block := range blocks {
		s.Add(netipx.RangeOfPrefix(block))
	}
}

// Offer returns a block of each of the network's CIDRs: the one in held, or else
// the lowest in free. It fails unless there is one of each. free holds whole blocks only.
func Offer(network *structs.ClusterNetwork, free Set, held []netip.Prefix) ([]netip.Prefix, bool) {
	var blocks []netip.Prefix
	for _, cidr := range network.CIDRs {
		if i := slices.IndexFunc(held, cidr.Overlaps); i >= 0 {
			blocks = append(blocks, held[i])
			continue
		}
		first, found := free.LowestIn(netipx.RangeOfPrefix(cidr))
		if !found {
			return nil, false
		}
		blocks = append(blocks, netip.PrefixFrom(first, maskIn(network, cidr)))
	}
	return blocks, true
}
