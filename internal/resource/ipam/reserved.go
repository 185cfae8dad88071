package ipam

import (
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Claimed yields the addresses that an allocation holds across the cluster, each of which has a claim.
func Claimed(alloc *structs.Allocation) iter.Seq[structs.AllocatedAddress] {
	return func(yield func(structs.AllocatedAddress) bool) {
		for _, address := range alloc.Addresses {
			if !address.Local && !yield(address) {
				return
			}
		}
	}
}

// Unreserved returns the addresses that an allocation's plugins chose by themselves, and that
// a placement could collide with: on any node, or only on its own. Allocations have such
// addresses if they are older than their file's ranges or their agent, or use DHCP.
func Unreserved(node *structs.Node, alloc *structs.Allocation) (shared, local []netip.Addr) {
	if alloc.Vacated {
		return nil, nil
	}
	for _, attached := range alloc.Networks {
		if !strings.HasPrefix(attached.Mode, structs.NetworkModeCNIPrefix) {
			continue
		}
		network := node.Network(attached.Mode)
		for _, prefix := range attached.Addresses {
			switch {
			case Has(alloc, prefix.Addr()):
			case !describesLink(node, network) || network.SharedLink:
				shared = append(shared, prefix.Addr())
			case len(network.RangeSets) > 0 && !hasLocal(alloc, prefix.Addr()):
				local = append(local, prefix.Addr())
			}
		}
	}
	return shared, local
}

// describesLink reports whether a node says if a network, which may be nil, is on a shared link.
func describesLink(node *structs.Node, network *structs.NodeNetwork) bool {
	return network != nil && node.FeatureLevel >= feature.SharedRanges
}

func hasLocal(alloc *structs.Allocation, address netip.Addr) bool {
	return slices.ContainsFunc(alloc.Addresses, func(own structs.AllocatedAddress) bool {
		return own.Local && own.Address.Addr() == address
	})
}

// reports reports whether an allocation's node says that it has an address.
func reports(alloc *structs.Allocation, address netip.Addr) bool {
	return slices.ContainsFunc(alloc.Networks, func(network structs.AllocNetwork) bool {
		return slices.ContainsFunc(network.Addresses, func(p netip.Prefix) bool { return p.Addr() == address })
	})
}

// OfNode returns a node's own addresses. Some may repeat.
func OfNode(node *structs.Node) []netip.Addr {
	var addresses []netip.Addr
	for _, device := range node.NodeResources.NodeNetworks {
		for _, member := range device.Addresses {
			if member.Address.IsValid() {
				addresses = append(addresses, member.Address)
			}
		}
	}
	for i := range node.NodeResources.Networks {
		addresses = append(addresses, node.NodeResources.Networks[i].HostAddresses...)
	}
	return addresses
}

// WithheldBy returns the addresses that a node keeps from the allocations of all
// nodes: its own, and those that it has leased to others on a shared link.
func WithheldBy(node *structs.Node) []netip.Addr {
	addresses := OfNode(node)
	for i := range node.NodeResources.Networks {
		if network := &node.NodeResources.Networks[i]; network.SharedLink {
			addresses = append(addresses, network.Leased...)
		}
	}
	return addresses
}
