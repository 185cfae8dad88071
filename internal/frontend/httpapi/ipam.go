package httpapi

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var _ = serve(&object[structs.IPPool]{
	table: state.IPPools, noun: "pool", topic: state.AddressesTopic,
	listPath: "/v1/ipam/pools", itemPath: "/v1/ipam/pool/{id}",
	list: nodeRead, read: nodeRead, write: operatorWrite, remove: operatorWrite,
	show: showIPPool, accept: acceptIPPool, missing: noIPPool,
})

func noIPPool(name string) error {
	return errkind.New(errkind.NotFound, "pool %q not found: see `berth ipam pool status`", name)
}

func showIPPool(v view, p *structs.IPPool) any {
	usage := v.h.poolUsage(v.snapshot, p)
	return &api.IPPool{
		Name: p.Name, Network: p.Network, Addresses: p.Addresses, Exclude: p.Exclude, Prefix: p.Prefix,
		Gateway: addressText(p.Gateway), Zone: p.Zone, ReuseDelay: api.Delay(p.ReuseDelay),
		Subnet: p.Subnet, VPC: p.VPC, Problem: p.Problem,
		Total: usage.Total, Used: usage.Used, Cooling: usage.Cooling, Stranded: usage.Stranded, Free: usage.Free,
		CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex,
	}
}

// poolQuestion has the servers' addresses, which count as used but are not in the state.
type poolQuestion struct{ pool, servers string }

func (h *handler) poolUsage(snapshot *state.Snapshot, pool *structs.IPPool) state.PoolUsage {
	servers := h.Server.Roster.Addresses()
	return h.shared.poolUsage.get(snapshot.IndexOf(state.UsageTopic), poolQuestion{pool.Name, fmt.Sprint(servers)},
		func() state.PoolUsage { return snapshot.PoolUsage(pool, servers...) })
}

func poolsServing(snapshot *state.Snapshot, node *structs.Node, mode string) (names []string) {
	for pool := range snapshot.IPPools("") {
		if pool.Network == mode && ipam.Serves(pool, node) {
			names = append(names, pool.Name)
		}
	}
	return names
}

func addressText(address netip.Addr) string {
	if !address.IsValid() {
		return ""
	}
	return address.String()
}

func acceptIPPool(r *request) (*structs.IPPool, error) {
	var body api.IPPool
	if err := r.decodeNamed("pool", &body, &body.Name); err != nil {
		return nil, err
	}
	pool := &structs.IPPool{
		Name: r.id, Network: body.Network, Addresses: body.Addresses, Exclude: body.Exclude,
		Prefix: body.Prefix, Zone: body.Zone, ReuseDelay: time.Duration(body.ReuseDelay),
	}
	if err := pool.Gateway.UnmarshalText([]byte(body.Gateway)); err != nil {
		return nil, invalid("field Gateway must be one address, not %q", body.Gateway)
	}
	return pool, nil
}

// state.ListedClaim is a claim with its place in the list. Claims have no ID of their own.
func (h *handler) listClaims(r *request) error {
	job := r.query.Get("job")
	poolName := r.query.Get("pool")
	onlyWaiting := r.boolParam("waiting", false)
	snapshot, err := h.read(r, state.AddressesTopic)
	if err != nil {
		return err
	}
	pool := snapshot.IPPool(poolName)
	if poolName != "" && pool == nil {
		return noIPPool(poolName)
	}
	if err := r.compute(); err != nil {
		return err
	}
	var all state.Pager[state.ListedClaim]
	h.shared.claims.use(func(list *state.ClaimList) { all = list.At(snapshot) })
	visible := r.inNamespace()
	return listing[state.ListedClaim]{
		order:    byNamespace,
		position: func(claim state.ListedClaim) position { return claim.At },
		keep: func(claim state.ListedClaim) bool {
			return visible(claim.Namespace) && cmp.Or(job, claim.JobID) == claim.JobID && (!onlyWaiting || !claim.Ready.Status) &&
				(pool == nil || claim.Pool == pool.Name || claim.Pool == "" && claim.Network == pool.Network)
		},
	}.reply(r, seeking(all), showClaim)
}

func showClaim(c state.ListedClaim) any {
	return &api.AddressClaim{
		Namespace: c.Namespace, JobID: c.JobID, TaskGroup: c.TaskGroup, AllocID: c.AllocID, NodeID: c.NodeID,
		Network: c.Network, Pool: c.Pool, Address: addressText(c.Address), State: c.State, Ready: api.Condition(c.Ready),
	}
}
