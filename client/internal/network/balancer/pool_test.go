package balancer

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/shoenig/test/must"
)

func targetOf(n int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}), 80)
}

// slotTable is what the kernel would hold of one front.
type slotTable map[int]netip.AddrPort

// follow applies a pool's changes, and returns how many they were.
func (table slotTable) follow(t *testing.T, p *pool) int {
	change := p.settle(netip.AddrPort{})
	maps.Copy(table, change.Changed)
	maps.DeleteFunc(table, func(_ int, target netip.AddrPort) bool { return !target.IsValid() })
	must.MapLen(t, change.Count, table)
	for number := range table {
		must.Less(t, change.Count, number)
	}
	return len(change.Changed)
}

func (table slotTable) shares() map[netip.AddrPort]int {
	shares := map[netip.AddrPort]int{}
	for _, target := range table {
		shares[target]++
	}
	return shares
}

func TestSlotsFollowWeights(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	p, table, weights := newPool(), slotTable{}, map[int]int{}
	for range 2000 {
		for range 1 + random.IntN(3) {
			n, weight := random.IntN(8), []int{0, 0, 2, 4, 6, 9}[random.IntN(6)]
			wanted := share{target: targetOf(n), weight: weight}
			if weight == 0 && random.IntN(2) == 0 {
				wanted = share{}
			}
			weights[n] = weight
			p.set(fmt.Sprint(n), wanted)
		}
		table.follow(t, p)
		total, shares := 0, table.shares()
		for _, weight := range weights {
			total += weight
		}
		for n, weight := range weights {
			must.Eq(t, weight*len(table), shares[targetOf(n)]*total)
			must.Eq(t, weight > 0, shares[targetOf(n)] > 0)
		}
	}
}

func TestChangeOfHealthMovesOnlyItsOwnSlots(t *testing.T) {
	p, table := newPool(), slotTable{}
	for n := range 5000 {
		p.set(fmt.Sprint(n), share{target: targetOf(n), weight: 100})
	}
	must.Eq(t, 5000, table.follow(t, p))
	p.set("7", share{target: targetOf(7)})
	must.Eq(t, 2, table.follow(t, p))
	p.set("7", share{target: targetOf(7), weight: 100})
	must.Eq(t, 1, table.follow(t, p))
}

func TestExtremeWeightsAreRounded(t *testing.T) {
	p, table := newPool(), slotTable{}
	for n, weight := range []int{1, 30001, 60002} {
		p.set(fmt.Sprint(n), share{target: targetOf(n), weight: weight})
	}
	must.LessEq(t, roomySlots, table.follow(t, p))
	must.Eq(t, map[netip.AddrPort]int{targetOf(0): 1, targetOf(1): 234, targetOf(2): 469}, table.shares())
}
