package eni

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/base/notify"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxExclusions leaves room under a pool's limit for what excludeTaken adds between surveys.
const maxExclusions = 3000

// keepPools gives each subnet a pool of the same name, less the addresses that are no allocation's.
func (s *surveyor) keepPools(ctx context.Context, p *listing) (err error) {
	if err := s.pooling.acquire(ctx); err != nil {
		return err
	}
	defer s.pooling.release()
	foreign := map[string][]netip.Prefix{}
	for _, found := range p.interfaces {
		holder := p.holder(found)
		for _, prefix := range found.Addresses {
			same := func(own structs.AllocatedAddress) bool { return own.Address.Addr() == prefix.Addr() }
			if holder == nil || !slices.ContainsFunc(holder.Addresses, same) {
				foreign[found.Subnet] = append(foreign[found.Subnet], prefix)
			}
		}
	}
	refused, kept := s.refused.since(time.Now()), map[string]bool{}
	for _, subnet := range p.subnets {
		if len(s.Settings.Subnets) > 0 && !slices.Contains(s.Settings.Subnets, subnet.ID) {
			continue
		}
		for address := range refused {
			foreign[subnet.ID] = append(foreign[subnet.ID], netip.PrefixFrom(address, address.BitLen()))
		}
		kept[subnet.ID] = true
		err = errors.Join(err, s.putPool(ctx, poolOf(subnet, foreign[subnet.ID])))
	}
	for pool := range s.Store.Snapshot().IPPools("") {
		if pool.Subnet != "" && !kept[pool.Subnet] {
			err = errors.Join(err, s.retirePool(ctx, pool))
		}
	}
	return err
}

func poolOf(subnet cloud.Subnet, foreign []netip.Prefix) *structs.IPPool {
	pool := &structs.IPPool{
		Name: subnet.ID, Network: structs.NetworkModeENI, Subnet: subnet.ID, VPC: subnet.VPC, Zone: subnet.Zone,
		Addresses: []string{subnet.CIDR.String()}, Prefix: subnet.CIDR.Bits(), Gateway: subnet.Gateway,
	}
	if !subnet.Ready {
		pool.Problem = "the subnet is not available yet: wait, or look at it in the cloud"
	}
	var builder netipx.IPSetBuilder
	for _, address := range subnet.Reserved {
		builder.Add(address)
	}
	for _, prefix := range foreign {
		if subnet.CIDR.Contains(prefix.Addr()) {
			builder.AddPrefix(prefix)
		}
	}
	excluded, _ := builder.IPSet() // It skips what is invalid.
	ranges := excluded.Ranges()
	if len(ranges) > maxExclusions { // The gaps between the highest are given up.
		ranges = append(ranges[:maxExclusions-1], netipx.IPRangeFrom(ranges[maxExclusions-1].From(), ranges[len(ranges)-1].To()))
	}
	for _, r := range ranges {
		if r.From() == r.To() {
			pool.Exclude = append(pool.Exclude, r.From().String())
		} else {
			pool.Exclude = append(pool.Exclude, r.String())
		}
	}
	return pool
}

func (c *manager) putPool(ctx context.Context, pool *structs.IPPool) error {
	command := &state.PutSubnet{Pool: pool}
	if c.Store.Snapshot().HasSubnet(command) {
		return nil
	}
	if err := c.Write(ctx, command); err != nil {
		return fmt.Errorf("store the pool of %s: %w", pool.Subnet, err)
	}
	return nil
}

// retirePool deletes a pool, or closes it until its last address is given back.
func (c *manager) retirePool(ctx context.Context, pool *structs.IPPool) error {
	for claim := range c.Store.Snapshot().AddressClaims() {
		if claim.Pool == pool.Name && claim.FreeAt == 0 {
			closed := *pool
			closed.Problem = "the subnet is gone, has no node in its VPC, or is not in subnets of the servers' cloud block: use another"
			return c.putPool(ctx, &closed)
		}
	}
	return c.Write(ctx, state.IPPools.DeleteCommand("", pool.Name))
}

// excludeTaken excludes at once an address that the cloud says is taken, so that the
// allocation's replacement is not given the same one.
func (c *manager) excludeTaken(ctx context.Context, subnet string, address netip.Addr) error {
	if err := c.pooling.acquire(ctx); err != nil {
		return err
	}
	defer c.pooling.release()
	c.refused.add(address)
	notify.Send(c.resurvey)
	old := c.Store.Snapshot().IPPool(subnet)
	if old == nil {
		return nil
	}
	pool := *old
	pool.Exclude = append(slices.Clip(pool.Exclude), address.String())
	return c.putPool(ctx, &pool)
}
