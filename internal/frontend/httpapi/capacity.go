package httpapi

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const defaultCapacityPage = 50

var addressesName = ledger.Kinds[ledger.Addresses].Name

// readCapacity pages by offset, since the order of the fullest changes with every placement.
func (h *handler) readCapacity(r *request) error {
	offset := int(r.uintParam("offset", 30))
	size := cmp.Or(int(r.uintParam("per_page", 30)), defaultCapacityPage)
	order := cmp.Or(r.query.Get("sort"), "name")
	search := strings.ToLower(r.query.Get("search"))
	if order != "name" && order != "fullest" {
		r.refuseParam("sort", "name or fullest")
	}
	snapshot, err := h.read(r, state.AddressesTopic) // which covers nodes and allocations too
	if err != nil {
		return err
	}
	if err := r.compute(); err != nil {
		return err
	}
	survey := h.shared.survey.get(snapshot.IndexOf(state.AddressesTopic), struct{}{}, func() *survey { return newSurvey(snapshot) })
	inOrder := survey.byName
	if order == "fullest" {
		inOrder = survey.fullestFirst
	}
	matching := inOrder()
	zone, anyZone := r.query.Get("zone"), !r.query.Has("zone")
	if !anyZone || search != "" {
		matching = slices.DeleteFunc(slices.Clone(matching), func(node rankedNode) bool {
			return !anyZone && node.Zone != zone || !strings.HasPrefix(node.ID, search) && !strings.Contains(strings.ToLower(node.Name), search)
		})
	}
	answer := survey.zones.summary(append(h.poolCapacities(snapshot), survey.ranges...))
	answer.Nodes = []api.NodeCapacity{}
	answer.Matching = len(matching)
	for _, node := range matching[min(offset, len(matching)):min(offset+size, len(matching))] {
		answer.Nodes = append(answer.Nodes, nodeCapacity(node.Node, snapshot.Account(node.ID)))
	}
	return r.reply(answer)
}

// survey is what one walk through all nodes finds. It serves every page, order and search until the state changes.
type survey struct {
	zones                zoneTotals
	ranges               []api.Capacity
	byName, fullestFirst func() []rankedNode
}

func newSurvey(snapshot *state.Snapshot) *survey {
	zones, pools := zoneTotals{}, slices.Collect(snapshot.IPPools(""))
	var nodes []rankedNode
	var resources []api.Capacity // reused, since only one page of nodes is shown
	for node := range snapshot.Nodes("") {
		resources = appendResources(resources[:0], node, snapshot.Account(node.ID))
		zones.addNode(node, resources, pools)
		nodes = append(nodes, rankedNode{node, greatestShare(resources)})
	}
	sorted := func(compare func(a, b rankedNode) int) func() []rankedNode {
		return sync.OnceValue(func() []rankedNode { return slices.SortedFunc(slices.Values(nodes), compare) })
	}
	return &survey{zones, rangeCapacities(snapshot, zones), sorted(byZoneAndName), sorted(byShare)}
}

func byZoneAndName(a, b rankedNode) int {
	return cmp.Or(strings.Compare(a.Zone, b.Zone), strings.Compare(a.Name, b.Name), strings.Compare(a.ID, b.ID))
}

func byShare(a, b rankedNode) int {
	if a.share != b.share {
		return cmp.Compare(b.share, a.share)
	}
	return byZoneAndName(a, b)
}

// rankedNode is a node with the used share of its fullest resource.
type rankedNode struct {
	*structs.Node
	share float64
}

func greatestShare(resources []api.Capacity) (share float64) {
	for _, resource := range resources {
		share = max(share, resource.Share())
	}
	return share
}

func nodeCapacity(node *structs.Node, account *ledger.Account) api.NodeCapacity {
	shown := api.NodeCapacity{
		ID: node.ID, Name: node.Name, Zone: node.Zone, Status: node.Status, SchedulingEligibility: node.SchedulingEligibility,
		Drain: node.Draining(), NetworkProblems: len(node.NetworkFaults), Resources: appendResources(nil, node, account),
	}
	for _, network := range node.NodeResources.Networks {
		if network.Problem != "" {
			shown.NetworkProblems++
		}
	}
	return shown
}

// appendResources adds what the node can give out and knows the limit of.
func appendResources(resources []api.Capacity, node *structs.Node, account *ledger.Account) []api.Capacity {
	for row, limit := range ledger.Offered(node) {
		resources = append(resources, api.Capacity{
			Resource: ledger.Kinds[row.Kind].Name, Of: row.Of, Used: account.Used(row), Limit: limit,
		})
	}
	return resources
}

// poolCapacities counts as used whatever is not free, so also cooling and stranded addresses.
func (h *handler) poolCapacities(snapshot *state.Snapshot) (pools []api.Capacity) {
	for pool := range snapshot.IPPools("") {
		usage := h.poolUsage(snapshot, pool)
		pools = append(pools, api.Capacity{
			Resource: addressesName, Of: pool.Network, Pool: pool.Name, Zone: pool.Zone,
			Used: usage.Used + usage.Cooling + usage.Stranded, Limit: usage.Total,
		})
	}
	return pools
}

type zoneTotals map[string]*zoneTotal

type zoneTotal struct {
	api.ZoneCapacity
	pooled map[string]bool // the pools that serve one of its nodes
	ranges map[sharedRange]structs.RangeSet
}

func (zones zoneTotals) addNode(node *structs.Node, resources []api.Capacity, pools []*structs.IPPool) {
	zone := zones[node.Zone]
	if zone == nil {
		zone = &zoneTotal{
			api.ZoneCapacity{Name: node.Zone, Resources: []api.Capacity{}}, map[string]bool{},
			map[sharedRange]structs.RangeSet{},
		}
		zones[node.Zone] = zone
	}
	zone.Nodes++
	if node.Status == structs.NodeStatusDown {
		zone.Down++
	}
	if !node.Schedulable() {
		return
	}
	zone.Schedulable++
	maps.Copy(zone.ranges, sharedRangesOf(node))
	for _, pool := range pools {
		if ipam.Serves(pool, node) {
			zone.pooled[pool.Name] = true
		}
	}
	for _, resource := range resources {
		zone.add(resource)
	}
}

func (zone *zoneTotal) add(resource api.Capacity) {
	i := slices.IndexFunc(zone.Resources, func(c api.Capacity) bool { return c.Resource == resource.Resource && c.Of == resource.Of })
	if i < 0 {
		i = len(zone.Resources)
		zone.Resources = append(zone.Resources, api.Capacity{Resource: resource.Resource, Of: resource.Of, Zone: zone.Name})
	}
	total := &zone.Resources[i]
	total.Used += resource.Used
	total.Limit += min(resource.Limit, math.MaxInt64-total.Limit)
	if resource.Used >= resource.Limit {
		total.FullNodes++
	}
}

func (zones zoneTotals) summary(pools []api.Capacity) api.ClusterCapacity {
	summary := api.ClusterCapacity{Zones: []api.ZoneCapacity{}, Scarcest: append([]api.Capacity{}, pools...)}
	for _, name := range slices.Sorted(maps.Keys(zones)) {
		zone := *zones[name]
		zone.Resources = slices.Clip(zone.Resources) // which other requests share
		summary.Scarcest = append(summary.Scarcest, zone.Resources...)
		for _, pool := range pools {
			if _, has := zone.ranges[sharedRange{pool.Of, pool.Range}]; has || zone.pooled[pool.Pool] {
				zone.Resources = append(zone.Resources, pool)
			}
		}
		summary.Zones = append(summary.Zones, zone.ZoneCapacity)
	}
	summary.Scarcest = slices.DeleteFunc(summary.Scarcest, func(c api.Capacity) bool { return c.Used == 0 })
	slices.SortStableFunc(summary.Scarcest, func(a, b api.Capacity) int { return cmp.Compare(b.Share(), a.Share()) })
	return summary
}
