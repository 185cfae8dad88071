package probe

import (
	"net/netip"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/cni"
	"github.com/berth-scheduler/berth/internal/resource/lan"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// sharingLasts is how long a link is taken to stay shared, or not. Finding out may list every device.
const sharingLasts = 1500 * time.Millisecond

// rangeState is what describeRanges remembers between passes.
type rangeState struct {
	sharing map[cni.Parent]sharing
	leases  map[string]*leaseDir // by path
}

type sharing struct {
	shared bool
	seenAt time.Time
}

// describeRanges says which networks are on a shared link, and gives the servers the
// addresses to hand out wherever the plugins alone could hand one out twice.
func (c *CNI) describeRanges(networks []structs.NodeNetwork, links []Link, fresh bool) {
	sets := make([][]structs.RangeSet, len(c.defined))
	for i, definition := range c.defined {
		sets[i] = definition.RangeSets()
	}
	for i, definition := range c.defined {
		parent, known := definition.Parent()
		at := slices.IndexFunc(networks, func(n structs.NodeNetwork) bool {
			return n.Mode == structs.NetworkModeCNIPrefix+definition.Name
		})
		if !known || at < 0 {
			continue
		}
		network := &networks[at]
		network.SharedLink = c.ranges.isShared(parent, fresh)
		isStatic := slices.ContainsFunc(sets[i], func(set structs.RangeSet) bool { return set.Static })
		own := c.hostAddresses(parent, links)
		var covered []netip.Addr
		if network.SharedLink {
			network.HostAddresses = own
		} else {
			covered = slices.DeleteFunc(own, func(address netip.Addr) bool { return !structs.InRanges(sets[i], address) })
		}
		if network.SharedLink || isStatic || len(covered) > 0 || overlapsOthers(sets, i) {
			network.RangeSets = sets[i]
			network.Leased = append(c.foreignLeases(definition, sets[i], fresh), covered...)
		}
	}
}

// isShared keeps its last answer if the kernel gives none.
func (s *rangeState) isShared(parent cni.Parent, fresh bool) bool {
	last := s.sharing[parent]
	if !fresh && time.Since(last.seenAt) < sharingLasts {
		return last.shared
	}
	link, err := lan.Find(parent)
	if err != nil {
		return last.shared || link.Shared
	}
	if s.sharing == nil {
		s.sharing = map[cni.Parent]sharing{}
	}
	s.sharing[parent] = sharing{link.Shared, time.Now()}
	return link.Shared
}

// overlapsOthers reports whether one network's sets share an address with another's.
func overlapsOthers(sets [][]structs.RangeSet, own int) bool {
	for i, others := range sets {
		for _, other := range others {
			if i != own && slices.ContainsFunc(sets[own], other.Overlaps) {
				return true
			}
		}
	}
	return false
}

// foreignLeases returns the addresses in the sets that host-local has leased to anything but the node's allocations.
func (c *CNI) foreignLeases(definition *cni.Network, sets []structs.RangeSet, fresh bool) (taken []netip.Addr) {
	if c.ranges.leases == nil {
		c.ranges.leases = map[string]*leaseDir{}
	}
	pools, _ := definition.Pools() // Invalid ranges are the network's Problem already, as are unreadable leases.
	for _, pool := range pools {
		if c.ranges.leases[pool.LeaseDir] == nil {
			c.ranges.leases[pool.LeaseDir] = &leaseDir{}
		}
		leased, _ := c.ranges.leases[pool.LeaseDir].foreign(pool.LeaseDir, c.Owns, fresh)
		for _, address := range leased {
			if structs.InRanges(sets, address) {
				taken = append(taken, address)
			}
		}
	}
	return taken
}

// hostAddresses returns the host's own, for which it does not answer a probe. A device that is lent takes its own along.
func (c *CNI) hostAddresses(parent cni.Parent, links []Link) (addresses []netip.Addr) {
	for _, link := range links {
		isParent := link.Name == parent.Device
		if link.Loopback || isParent && parent.Plugin == "host-device" || !isParent && c.OwnsInterface(link.Name) {
			continue
		}
		for _, prefix := range link.Addresses {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}
