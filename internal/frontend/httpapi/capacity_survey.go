package httpapi

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// survey has the totals of each zone, and the nodes in both orders. It reads only the nodes that have changed.
type survey struct {
	seen                 state.SeenNodes
	pools                []*structs.IPPool
	nodes                map[string]*surveyedNode
	zones                zoneTotals
	byName, fullestFirst *btree.BTreeG[*surveyedNode]
}

// surveyedNode is a node as it was counted. It does not change.
type surveyedNode struct {
	*structs.Node
	lowerName string
	rows      []usedRow
	share     float64 // that is used of its fullest resource
}

type usedRow struct {
	ledger.Row
	used, limit int64
}

func (s *survey) update(snapshot *state.Snapshot) {
	if pools := slices.Collect(snapshot.IPPools("")); s.nodes == nil || !slices.Equal(pools, s.pools) {
		*s = survey{pools: pools, nodes: map[string]*surveyedNode{}, zones: zoneTotals{}, byName: treeOf(byZoneAndName), fullestFirst: treeOf(byShare)}
	}
	for id := range s.seen.Changed(snapshot) {
		if old := s.nodes[id]; old != nil {
			s.zones.count(old, s.pools, -1)
			s.byName.Delete(old)
			s.fullestFirst.Delete(old)
			delete(s.nodes, id)
		}
		if node := snapshot.Node(id); node != nil {
			now := surveyNode(node, snapshot.Account(id))
			s.zones.count(now, s.pools, +1)
			s.byName.Set(now)
			s.fullestFirst.Set(now)
			s.nodes[id] = now
		}
	}
}

func surveyNode(node *structs.Node, account *ledger.Account) *surveyedNode {
	found := &surveyedNode{Node: node, lowerName: strings.ToLower(node.Name)}
	for row, limit := range ledger.Offered(node) {
		found.rows = append(found.rows, usedRow{row, account.Used(row), limit})
		found.share = max(found.share, capacityOf(row, account.Used(row), limit).Share())
	}
	return found
}

func treeOf(compare func(a, b *surveyedNode) int) *btree.BTreeG[*surveyedNode] {
	return btree.NewBTreeGOptions(func(a, b *surveyedNode) bool { return compare(a, b) < 0 }, btree.Options{NoLocks: true})
}

func byZoneAndName(a, b *surveyedNode) int {
	return cmp.Or(strings.Compare(a.Zone, b.Zone), strings.Compare(a.Name, b.Name), strings.Compare(a.ID, b.ID))
}

func byShare(a, b *surveyedNode) int {
	if a.share != b.share {
		return cmp.Compare(b.share, a.share)
	}
	return byZoneAndName(a, b)
}

type zoneTotals map[string]*zoneTotal

// zoneTotal counts the nodes that add to each of its parts, which goes with the last of them.
type zoneTotal struct {
	nodes, down, schedulable int
	rows                     map[ledger.Row]*rowTotal
	pooled                   map[string]int // the nodes that each pool serves
	ranges                   map[sharedRange]rangeTotal
}

type rowTotal struct {
	nodes, full int
	used        int64
	limit       big.Int // which ranges of IPv6 addresses take past 64 bits
}

type rangeTotal struct {
	nodes int
	set   structs.RangeSet
}

// count adds a node or, with -1, takes it away.
func (zones zoneTotals) count(node *surveyedNode, pools []*structs.IPPool, delta int) {
	zone := zones[node.Zone]
	if zone == nil {
		zone = &zoneTotal{rows: map[ledger.Row]*rowTotal{}, pooled: map[string]int{}, ranges: map[sharedRange]rangeTotal{}}
		zones[node.Zone] = zone
	}
	zone.nodes += delta
	if zone.nodes == 0 {
		delete(zones, node.Zone)
	}
	if node.Status == structs.NodeStatusDown {
		zone.down += delta
	}
	if !node.Schedulable() {
		return
	}
	zone.schedulable += delta
	for name, set := range sharedRangesOf(node.Node) {
		zone.ranges[name] = rangeTotal{zone.ranges[name].nodes + delta, set}
		if zone.ranges[name].nodes == 0 {
			delete(zone.ranges, name)
		}
	}
	for _, pool := range pools {
		if ipam.Serves(pool, node.Node) {
			zone.pooled[pool.Name] += delta
		}
	}
	for _, row := range node.rows {
		zone.countRow(row, delta)
	}
}

func (zone *zoneTotal) countRow(row usedRow, delta int) {
	total := zone.rows[row.Row]
	if total == nil {
		total = &rowTotal{}
		zone.rows[row.Row] = total
	}
	total.nodes += delta
	total.used += int64(delta) * row.used
	total.limit.Add(&total.limit, big.NewInt(int64(delta)*row.limit))
	if row.used >= row.limit {
		total.full += delta
	}
	if total.nodes == 0 {
		delete(zone.rows, row.Row)
	}
}

// resources are in the order of a node's, which begins with CPU.
func (zone *zoneTotal) resources(name string) []api.Capacity {
	resources := []api.Capacity{}
	rank := func(row ledger.Row) int {
		return (int(row.Kind) - int(ledger.CPU) + len(ledger.Kinds)) % len(ledger.Kinds)
	}
	inOrder := func(a, b ledger.Row) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a.Of, b.Of)) }
	for _, row := range slices.SortedFunc(maps.Keys(zone.rows), inOrder) {
		total := zone.rows[row]
		resource := capacityOf(row, total.used, math.MaxInt64)
		if total.limit.IsInt64() {
			resource.Limit = total.limit.Int64()
		}
		resource.Zone, resource.FullNodes = name, total.full
		resources = append(resources, resource)
	}
	return resources
}

func (zones zoneTotals) summary(pools []api.Capacity) api.ClusterCapacity {
	summary := api.ClusterCapacity{Zones: []api.ZoneCapacity{}, Scarcest: append([]api.Capacity{}, pools...)}
	for _, name := range slices.Sorted(maps.Keys(zones)) {
		zone := zones[name]
		shown := api.ZoneCapacity{Name: name, Nodes: zone.nodes, Down: zone.down, Schedulable: zone.schedulable, Resources: zone.resources(name)}
		summary.Scarcest = append(summary.Scarcest, shown.Resources...)
		for _, pool := range pools {
			if _, has := zone.ranges[sharedRange{pool.Of, pool.Range}]; has || zone.pooled[pool.Pool] > 0 {
				shown.Resources = append(shown.Resources, pool)
			}
		}
		summary.Zones = append(summary.Zones, shown)
	}
	summary.Scarcest = slices.DeleteFunc(summary.Scarcest, func(c api.Capacity) bool { return c.Used == 0 })
	slices.SortStableFunc(summary.Scarcest, func(a, b api.Capacity) int { return cmp.Compare(b.Share(), a.Share()) })
	return summary
}
