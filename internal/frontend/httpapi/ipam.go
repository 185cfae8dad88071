package httpapi

import (
	"cmp"
	"fmt"
	"iter"
	"net/netip"
	"slices"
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
	return h.shared.poolUsage.get(snapshot.IndexOf(state.AddressesTopic), poolQuestion{pool.Name, fmt.Sprint(servers)},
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

// listedClaim is a claim with its place in the list. Claims have no ID of their own.
type listedClaim struct {
	*state.Claim
	at position
}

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
	all := h.shared.claims.get(snapshot.IndexOf(state.AddressesTopic), struct{}{}, func() []listedClaim {
		return slices.SortedFunc(placeClaims(snapshot.Claims()), func(a, b listedClaim) int { return a.at.Compare(b.at) })
	})
	visible := r.inNamespace()
	return listing[listedClaim]{
		order:    byNamespace,
		position: func(claim listedClaim) position { return claim.at },
		keep: func(claim listedClaim) bool {
			return visible(claim.Namespace) && cmp.Or(job, claim.JobID) == claim.JobID && (!onlyWaiting || !claim.Ready.Status) &&
				(pool == nil || claim.Pool == pool.Name || claim.Pool == "" && claim.Network == pool.Network)
		},
	}.reply(r, seeking(pageClaims(all)), showClaim)
}

func pageClaims(sorted []listedClaim) state.Pager[listedClaim] {
	return func(c state.Cursor) iter.Seq[listedClaim] {
		i, _ := slices.BinarySearchFunc(sorted, c.From, func(claim listedClaim, at position) int { return claim.at.Compare(at) })
		if !c.Reverse {
			return slices.Values(sorted[i:])
		}
		if c.From == (position{}) {
			i = len(sorted)
		}
		return func(yield func(listedClaim) bool) {
			for j := min(i, len(sorted)-1); j >= 0 && yield(sorted[j]); j-- {
			}
		}
	}
}

// placeClaims orders claims by job, group and address, and numbers those without one.
func placeClaims(claims iter.Seq[*state.Claim]) iter.Seq[listedClaim] {
	return func(yield func(listedClaim) bool) {
		waiting := map[position]int{}
		for claim := range claims {
			at := position{Namespace: claim.Namespace, ID: claim.JobID + "," + claim.TaskGroup + ","}
			if claim.Address.IsValid() {
				at.ID += fmt.Sprintf("%x,%s", claim.Address.As16(), claim.AllocID)
			} else {
				waiting[at]++
				at.ID += fmt.Sprintf("waiting,%09d", waiting[at])
			}
			if !yield(listedClaim{claim, at}) {
				return
			}
		}
	}
}

func showClaim(c listedClaim) any {
	return &api.AddressClaim{
		Namespace: c.Namespace, JobID: c.JobID, TaskGroup: c.TaskGroup, AllocID: c.AllocID, NodeID: c.NodeID,
		Network: c.Network, Pool: c.Pool, Address: addressText(c.Address), State: c.State, Ready: api.Condition(c.Ready),
	}
}
