package ipam

import (
	"errors"
	"maps"
	"math"
	"net/netip"
	"slices"
	"testing"

	"github.com/shoenig/test/must"
	"go4.org/netipx"
	"pgregory.net/rapid"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// edges are the addresses at both ends of both families, where arithmetic overflows.
var edges = func() (runs [][]netip.Addr) {
	for _, cidr := range []string{"0.0.0.0/29", "255.255.255.248/29", "::/125", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:fff8/125"} {
		var run []netip.Addr
		for prefix, address := netip.MustParsePrefix(cidr), netip.MustParsePrefix(cidr).Addr(); prefix.Contains(address); address = address.Next() {
			run = append(run, address)
		}
		runs = append(runs, run)
	}
	return runs
}()

func TestSetAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		model := map[netip.Addr]bool{}
		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			run, from := rapid.SampledFrom(edges).Draw(t, "run"), rapid.IntRange(0, 7).Draw(t, "from")
			run = run[from : rapid.IntRange(from, 7).Draw(t, "to")+1]
			r, add := netipx.IPRangeFrom(run[0], run[len(run)-1]), rapid.Bool().Draw(t, "add")
			if add {
				set.Add(r)
			} else {
				set.Remove(r)
			}
			for _, address := range run {
				delete(model, address)
				if add {
					model[address] = true
				}
			}
		}
		for _, address := range slices.Concat(edges...) {
			must.Eq(t, model[address], set.Contains(address))
		}
		must.Eq(t, int64(len(model)), set.Size())
		for i := 1; i < len(set.ranges); i++ {
			must.NotEqOp(t, set.ranges[i-1].To().Next(), set.ranges[i].From())
		}
		if lowest, found := set.Lowest(); found {
			must.EqOp(t, slices.MinFunc(slices.Collect(maps.Keys(model)), netip.Addr.Compare), lowest)
		}
	})
}

func TestBlocksAreUniqueInRangeAndAllComeBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		network := &structs.ClusterNetwork{NodeMaskV4: rapid.IntRange(26, 30).Draw(t, "v4"), NodeMaskV6: rapid.IntRange(60, 64).Draw(t, "v6"), CIDRs: []netip.Prefix{
			netip.MustParsePrefix(rapid.SampledFrom([]string{"10.0.0.0/26", "255.255.255.192/26"}).Draw(t, "cidr")),
			netip.MustParsePrefix("ffff:ffff:ffff:fff0::/60"),
		}}
		must.NoError(t, CheckClusterNetwork(network))
		capacity := 1 << min(network.NodeMaskV4-26, network.NodeMaskV6-60)
		free, held := Span(network), [][]netip.Prefix{}
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			if len(held) > 0 && rapid.IntRange(0, 2).Draw(t, "purge") == 0 {
				i := rapid.IntRange(0, len(held)-1).Draw(t, "node")
				free.Vacate(held[i])
				held = slices.Delete(held, i, i+1)
				continue
			}
			blocks, found := Offer(network, free, nil)
			must.Eq(t, len(held) < capacity, found)
			if !found {
				continue
			}
			for _, block := range blocks {
				must.True(t, IsBlock(network, block) && block == block.Masked())
				must.False(t, slices.ContainsFunc(slices.Concat(held...), block.Overlaps))
			}
			free.Occupy(blocks)
			held = append(held, blocks)
		}
		free.Vacate(slices.Concat(held...))
		must.True(t, slices.Equal(Span(network).ranges, free.ranges))
	})
}

func TestUsable(t *testing.T) {
	for want, pool := range map[int64]structs.IPPool{
		6:             {Addresses: []string{"10.0.0.0/29"}, Prefix: 29},
		7:             {Addresses: []string{"fd00::/125"}, Prefix: 64, Gateway: netip.MustParseAddr("fe80::1")},
		2:             {Addresses: []string{"10.0.0.0/31"}, Prefix: 31},
		45:            {Addresses: []string{"10.60.0.10 - 10.60.0.40", "10.60.1.0/28", "10.60.0.12"}, Exclude: []string{"10.60.0.13"}, Prefix: 16, Gateway: netip.MustParseAddr("10.60.1.1")},
		math.MaxInt64: {Addresses: []string{"fd00::/64"}, Prefix: 64},
	} {
		usable, err := Usable(&pool)
		must.NoError(t, err)
		must.Eq(t, want, usable.Size())
	}
}

func TestMistakesNameTheirField(t *testing.T) {
	addresses := func(list ...string) func(*structs.IPPool) { return func(p *structs.IPPool) { p.Addresses = list } }
	for _, c := range []struct {
		field, cause string
		edit         func(*structs.IPPool)
	}{
		{"Name", "cannot name", func(p *structs.IPPool) { p.Name = "a b" }},
		{"Network", "CNI network", func(p *structs.IPPool) { p.Network = "bridge" }},
		{"Addresses", "no addresses", addresses()},
		{"Addresses", "is not an address", addresses("10.0.0.1-9")},
		{"Addresses", "lower to a higher", addresses("10.0.0.9-10.0.0.1")},
		{"Addresses", "host bits", addresses("10.0.0.1/24")},
		{"Addresses", "mixes", addresses("10.0.0.1", "fd00::1")},
		{"Addresses", "no address is left", addresses("10.0.0.255")},
		{"Prefix", "not in one /24", addresses("10.0.0.1", "10.0.1.1")},
		{"Prefix", "from 1 to 32", func(p *structs.IPPool) { p.Prefix = 0 }},
		{"Exclude", "outside", func(p *structs.IPPool) { p.Exclude = []string{"10.9.0.1"} }},
		{"Gateway", "outside", func(p *structs.IPPool) { p.Gateway = netip.MustParseAddr("10.9.0.1") }},
	} {
		pool := &structs.IPPool{Name: "p", Network: "cni/x", Addresses: []string{"10.0.0.0/24"}, Prefix: 24}
		must.NoError(t, CheckPool(pool))
		c.edit(pool)
		mistake, ok := errors.AsType[*FieldError](CheckPool(pool))
		must.True(t, ok, must.Sprint(c.cause))
		must.Eq(t, c.field, mistake.Field)
		must.StrContains(t, mistake.Message, c.cause)
	}
}
