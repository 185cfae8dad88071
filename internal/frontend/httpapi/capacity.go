package httpapi

import (
	"cmp"
	"strings"

	"github.com/tidwall/btree"

	"github.com/berth-scheduler/berth/internal/api"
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
	var ranked *btree.BTreeG[*surveyedNode]
	var answer api.ClusterCapacity
	pools := h.poolCapacities(snapshot)
	h.shared.survey.use(func(s *survey) {
		s.update(snapshot)
		ranked = s.byName.Copy()
		if order == "fullest" {
			ranked = s.fullestFirst.Copy()
		}
		ranges := h.shared.ranges.get(snapshot.IndexOf(state.UsageTopic), struct{}{}, func() []api.Capacity {
			return rangeCapacities(snapshot, s.zones)
		})
		answer = s.zones.summary(append(pools, ranges...))
	})
	answer.Nodes = []api.NodeCapacity{}
	show := func(node *surveyedNode) {
		answer.Nodes = append(answer.Nodes, nodeCapacity(node.Node, snapshot.Account(node.ID)))
	}
	zone, anyZone := r.query.Get("zone"), !r.query.Has("zone")
	if anyZone && search == "" {
		answer.Matching = ranked.Len()
		for i := offset; i < min(offset+size, ranked.Len()); i++ {
			node, _ := ranked.GetAt(i)
			show(node)
		}
		return r.reply(answer)
	}
	for node := range ranked.Scan {
		if !anyZone && node.Zone != zone || !strings.HasPrefix(node.ID, search) && !strings.Contains(node.lowerName, search) {
			continue
		}
		if offset <= answer.Matching && answer.Matching < offset+size {
			show(node)
		}
		answer.Matching++
	}
	return r.reply(answer)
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
		resources = append(resources, capacityOf(row, account.Used(row), limit))
	}
	return resources
}

func capacityOf(row ledger.Row, used, limit int64) api.Capacity {
	return api.Capacity{Resource: ledger.Kinds[row.Kind].Name, Of: row.Of, Used: used, Limit: limit}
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
