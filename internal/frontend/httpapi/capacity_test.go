package httpapi_test

import (
	"encoding/json"
	"math"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	"github.com/berth-scheduler/berth/internal/ops/simnode"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestCapacitySumsZonesAndRanksShortages(t *testing.T) {
	t.Parallel()
	cluster := apitest.Start(t)
	read := func(query string) (capacity api.ClusterCapacity) {
		t.Helper()
		status, text := send(t, http.MethodGet, cluster.URL+"/v1/capacity?"+query, "")
		must.Eq(t, http.StatusOK, status, must.Sprint(text))
		must.NoError(t, json.Unmarshal([]byte(text), &capacity))
		return capacity
	}
	names := func(query string) (names []string) {
		for _, node := range read(query).Nodes {
			names = append(names, node.Name)
		}
		return names
	}
	must.Eq(t, api.ClusterCapacity{Zones: []api.ZoneCapacity{}, Scarcest: []api.Capacity{}, Nodes: []api.NodeCapacity{}}, read(""))

	nodes := simnode.Generate(4)
	for i, zone := range []string{"a", "a", "a", "b"} {
		nodes[i].Zone = zone
		nodes[i].NodeResources.Networks = append(nodes[i].NodeResources.Networks,
			structs.NodeNetwork{Mode: "cni/vast", AddressCapacity: new(int64(math.MaxInt64 - 1))},
			structs.NodeNetwork{Mode: "cni/pooled", TakesAddresses: true, NeedsAddresses: true})
	}
	nodes[3].NodeResources.Networks = append(nodes[3].NodeResources.Networks, structs.NodeNetwork{
		Mode: "cni/small", AddressCapacity: new(int64(2)),
	})
	cluster.AddPassive(t, nodes...)
	_, err := cluster.Server.Write(t.Context(), &state.SetEligibility{
		Time: time.Now().UnixNano(), NodeID: nodes[0].ID, Eligibility: structs.NodeIneligible,
	})
	must.NoError(t, err)
	_, err = cluster.Server.Write(t.Context(), state.IPPools.PutCommand(&structs.IPPool{
		Name: "p", Network: "cni/pooled", Addresses: []string{"10.0.0.1-10.0.0.4"}, Prefix: 24, Zone: "b",
	}))
	must.NoError(t, err)
	client, err := nomad.NewClient(&nomad.Config{Address: cluster.URL})
	must.NoError(t, err)
	for mode, job := range map[string]*nomad.Job{"cni/small": newJob("small", 2), "cni/pooled": newJob("pooled", 1)} {
		job.TaskGroups[0].Networks = []*nomad.NetworkResource{{Mode: mode}}
		run(t, client, job)
	}

	capacity := read("")
	pool := api.Capacity{Resource: "addresses", Of: "cni/pooled", Pool: "p", Zone: "b", Used: 1, Limit: 4}
	must.Eq(t, []api.Capacity{
		{Resource: "addresses", Of: "cni/small", Zone: "b", Used: 2, Limit: 2, FullNodes: 1}, pool,
	}, capacity.Scarcest[:2])
	must.Eq(t, api.ZoneCapacity{Name: "a", Nodes: 3, Schedulable: 2, Resources: []api.Capacity{
		{Resource: "cpu", Zone: "a", Limit: 40_000},
		{Resource: "memory", Zone: "a", Limit: 65_536},
		{Resource: "disk", Zone: "a", Limit: 400_000},
		{Resource: "addresses", Of: "cni/vast", Zone: "a", Limit: math.MaxInt64},
	}}, capacity.Zones[0])
	must.SliceContains(t, capacity.Zones[1].Resources, pool)

	must.Eq(t, []string{"sim-00003", "sim-00000"}, names("sort=fullest&per_page=2"))
	must.Eq(t, []string{"sim-00001", "sim-00002"}, names("zone=a&offset=1"))
	must.Eq(t, []string{"sim-00002"}, names("search=M-00002"))
	must.Eq(t, []string{"sim-00001"}, names("search="+nodes[1].ID[:8]))
	must.SliceEmpty(t, names("zone="))
	must.Eq(t, 4, read("offset=99").Matching)
	status, _ := send(t, http.MethodGet, cluster.URL+"/v1/capacity?sort=age", "")
	must.Eq(t, http.StatusBadRequest, status)

	// The totals follow each change.
	for _, i := range []int{1, 3} {
		_, err = cluster.Server.Write(t.Context(), &state.SetEligibility{
			Time: time.Now().UnixNano(), NodeID: nodes[i].ID, Eligibility: structs.NodeIneligible,
		})
		must.NoError(t, err)
	}
	capacity = read("")
	must.SliceContains(t, capacity.Zones[0].Resources, api.Capacity{Resource: "addresses", Of: "cni/vast", Zone: "a", Limit: math.MaxInt64 - 1})
	must.Eq(t, api.ZoneCapacity{Name: "b", Nodes: 1, Resources: []api.Capacity{}}, capacity.Zones[1])
	status, _ = send(t, http.MethodPut, cluster.URL+"/v1/node/"+nodes[3].ID+"/purge?force=true", "")
	must.Eq(t, http.StatusOK, status)
	must.Len(t, 1, read("").Zones)
	must.Eq(t, []string{"sim-00000"}, names("sort=fullest&per_page=1"))
}

func TestCapacityKnowsLimitsOtherThanAddresses(t *testing.T) {
	t.Parallel()
	cluster, node := apitest.Start(t), simnode.Generate(1)[0]
	node.NodeResources.Networks = append(node.NodeResources.Networks,
		structs.NodeNetwork{Mode: "cni/wide", AddressCapacity: new(int64(4093)), MaxAllocations: 1023},
		structs.NodeNetwork{Mode: "cni/dhcp", MaxAllocations: 1023})
	cluster.AddPassive(t, node)

	var capacity api.ClusterCapacity
	_, text := send(t, http.MethodGet, cluster.URL+"/v1/capacity", "")
	must.NoError(t, json.Unmarshal([]byte(text), &capacity))
	_, shown := send(t, http.MethodGet, cluster.URL+"/v1/node/"+node.ID, "")
	for _, mode := range []string{"cni/wide", "cni/dhcp"} {
		must.SliceContains(t, capacity.Nodes[0].Resources, api.Capacity{Resource: "addresses", Of: mode, Limit: 1023})
		must.StrContains(t, shown, `"Mode":"`+mode+`","Ready":true,"AddressesUsed":0,"AddressCapacity":1023`)
	}
}

func TestCapacityCountsASharedRangeOnce(t *testing.T) {
	t.Parallel()
	cluster, nodes := apitest.Start(t), simnode.Generate(2)
	r := structs.AddressRange{First: netip.MustParseAddr("10.9.0.1"), Last: netip.MustParseAddr("10.9.0.4"), Prefix: 24}
	for _, node := range nodes {
		node.Zone = "a"
		node.NodeResources.Networks = append(node.NodeResources.Networks, structs.NodeNetwork{
			Mode: "cni/lan", AddressCapacity: new(int64(4)), SharedLink: true,
			RangeSets: []structs.RangeSet{{Ranges: []structs.AddressRange{r}}},
		})
	}
	cluster.AddPassive(t, nodes...)
	client, err := nomad.NewClient(&nomad.Config{Address: cluster.URL})
	must.NoError(t, err)
	job := newJob("lan", 4)
	job.TaskGroups[0].Networks = []*nomad.NetworkResource{{Mode: "cni/lan"}}
	run(t, client, job)

	var capacity api.ClusterCapacity
	_, text := send(t, http.MethodGet, cluster.URL+"/v1/capacity", "")
	must.NoError(t, json.Unmarshal([]byte(text), &capacity))
	ofLAN := slices.DeleteFunc(capacity.Zones[0].Resources, func(c api.Capacity) bool { return c.Of != "cni/lan" })
	must.Eq(t, []api.Capacity{{Resource: "addresses", Of: "cni/lan", Range: "10.9.0.1-10.9.0.4", Used: 4, Limit: 4}}, ofLAN)
	must.Eq(t, ofLAN[0], capacity.Scarcest[0])
}
