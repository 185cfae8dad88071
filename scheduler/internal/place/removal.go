package place

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/base/pqueue"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// equals are the candidates for removal whose nodes the group's preferences cannot tell apart.
type equals struct {
	node       *structs.Node
	allocs     []*structs.Allocation // by index
	preference float64               // as last computed
}

func (c *equals) last() *structs.Allocation { return c.allocs[len(c.allocs)-1] }

func (c *equals) goesBefore(other *equals) bool {
	if c.preference != other.preference {
		return c.preference < other.preference
	}
	return c.last().Index > other.last().Index
}

// LeastPreferred returns the count of candidates, which are in order of index, whose removal is best
// for the group's spreads and affinities. It is placement in reverse. staying are the group's other replicas.
func (t *Target) LeastPreferred(staying, candidates []*structs.Allocation, count int) map[*structs.Allocation]bool {
	rules := rulesOf(t.job, t.spec)
	for _, alloc := range slices.Concat(staying, candidates) {
		rules.countSpread(t.nodeOf(alloc), +1)
	}
	// A removal only raises the preference of other groups, so it is enough to refresh the first.
	queue := pqueue.New((*equals).goesBefore, t.groupEquals(&rules, candidates))
	removed := make(map[*structs.Allocation]bool, count)
	for len(removed) < count {
		first := queue.Pop()
		if current := rules.preferenceFor(first.node); current != first.preference {
			first.preference = current
			queue.Push(first)
			continue
		}
		removed[first.last()] = true
		rules.countSpread(first.node, -1)
		first.allocs = first.allocs[:len(first.allocs)-1]
		if len(first.allocs) > 0 {
			queue.Push(first)
		}
	}
	return removed
}

func (t *Target) groupEquals(rules *rules, candidates []*structs.Allocation) (equalGroups []*equals) {
	type key struct {
		values   string
		affinity float64
	}
	byKey := map[key]*equals{}
	for _, alloc := range candidates {
		node := t.nodeOf(alloc)
		k := key{string(rules.appendSpreadValues(nil, node)), rules.affinityFor(node)}
		if byKey[k] == nil {
			byKey[k] = &equals{node: node, preference: rules.preferenceFor(node)}
			equalGroups = append(equalGroups, byKey[k])
		}
		byKey[k].allocs = append(byKey[k].allocs, alloc)
	}
	return equalGroups
}

// nodeOf takes a node that was purged for one without attributes.
func (t *Target) nodeOf(alloc *structs.Allocation) *structs.Node {
	if node := t.cluster.Node(alloc.NodeID); node != nil {
		return node
	}
	return &structs.Node{}
}
