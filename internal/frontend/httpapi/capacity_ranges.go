package httpapi

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// sharedRange names a set of a network's ranges on a shared link. It counts once, however many nodes have it.
type sharedRange struct{ mode, addresses string }

func sharedRangesOf(node *structs.Node) (ranges map[sharedRange]structs.RangeSet) {
	for _, network := range node.NodeResources.Networks {
		if !network.SharedLink || network.Problem != "" {
			continue
		}
		for _, set := range network.RangeSets {
			if ranges == nil {
				ranges = map[sharedRange]structs.RangeSet{}
			}
			ranges[sharedRange{network.Mode, set.String()}] = set
		}
	}
	return ranges
}

// rangeCapacities covers the shared ranges of the zones' nodes.
func rangeCapacities(snapshot *state.Snapshot, zones zoneTotals) (capacities []api.Capacity) {
	ranges := map[sharedRange]structs.RangeSet{}
	for _, zone := range zones {
		for name, shared := range zone.ranges {
			ranges[name] = shared.set
		}
	}
	if len(ranges) == 0 {
		return nil
	}
	var claimed []netip.Addr // in order
	for claim := range snapshot.AddressClaims() {
		claimed = append(claimed, claim.Address)
	}
	for name, set := range ranges {
		capacity := api.Capacity{Resource: addressesName, Of: name.mode, Range: name.addresses}
		var all ipam.Set
		for _, r := range set.Ranges {
			all.Add(netipx.IPRangeFrom(r.First, r.Last))
			start, _ := slices.BinarySearchFunc(claimed, r.First, netip.Addr.Compare)
			end, hasLast := slices.BinarySearchFunc(claimed, r.Last, netip.Addr.Compare)
			if hasLast {
				end++
			}
			capacity.Used += int64(end - start)
		}
		capacity.Limit = all.Size()
		capacities = append(capacities, capacity)
	}
	slices.SortFunc(capacities, func(a, b api.Capacity) int { return cmp.Or(cmp.Compare(a.Of, b.Of), cmp.Compare(a.Range, b.Range)) })
	return capacities
}
