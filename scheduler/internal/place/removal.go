package place

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/base/pqueue"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// equals are the candidates for removal whose nodes the group's preferences cannot tell apart.
type equals struct {
	node       *structs.Node
	staying    int     // the other replicas on such nodes
	positions  []int   // among the candidates, and so by index
	preference float64 // as last computed
}

func (c *equals) last() int { return c.positions[len(c.positions)-1] }

func (c *equals) goesBefore(other *equals) bool {
	if c.preference != other.preference {
		return c.preference < other.preference
	}
	return c.last() > other.last()
}

// LeastPreferred sets the count of candidates, which are in order of index, whose removal is best
// for the group's spreads and affinities. It is placement in reverse. staying are the group's other replicas.
func (t *Target) LeastPreferred(staying, candidates []*structs.Allocation, count int) []bool {
	rules, removed := rulesOf(t.job, t.spec), make([]bool, len(candidates))
	if !rules.hasPreferences() {
		for i := len(candidates) - count; i < len(candidates); i++ {
			removed[i] = true
		}
		return removed
	}
	// A removal only raises the preference of other groups, so it is enough to refresh the first.
	queue := pqueue.New((*equals).goesBefore, t.groupEquals(&rules, staying, candidates))
	for count > 0 {
		first := queue.Peek()
		if current := rules.preferenceFor(first.node); current != first.preference {
			first.preference = current
			queue.ReplaceFirst(first)
			continue
		}
		removed[first.last()] = true
		count--
		rules.countSpread(first.node, -1)
		first.positions = first.positions[:len(first.positions)-1]
		if len(first.positions) == 0 {
			queue.Pop()
			continue
		}
		first.preference = rules.preferenceFor(first.node)
		queue.ReplaceFirst(first)
	}
	return removed
}

// groupEquals also counts all of the allocations in the spreads. It examines each node once.
func (t *Target) groupEquals(rules *rules, staying, candidates []*structs.Allocation) []*equals {
	type key struct {
		values   string
		affinity float64
	}
	var equalGroups []*equals
	byKey, byNode := map[key]*equals{}, map[string]*equals{}
	equalsOf := func(alloc *structs.Allocation) *equals {
		if known := byNode[alloc.NodeID]; known != nil {
			return known
		}
		node := t.nodeOf(alloc)
		k := key{string(rules.appendSpreadValues(nil, node)), rules.affinityFor(node)}
		if byKey[k] == nil {
			byKey[k] = &equals{node: node}
			equalGroups = append(equalGroups, byKey[k])
		}
		byNode[alloc.NodeID] = byKey[k]
		return byKey[k]
	}
	for _, alloc := range staying {
		equalsOf(alloc).staying++
	}
	for i, alloc := range candidates {
		like := equalsOf(alloc)
		like.positions = append(like.positions, i)
	}
	for _, like := range equalGroups {
		rules.countSpread(like.node, like.staying+len(like.positions))
	}
	for _, like := range equalGroups {
		like.preference = rules.preferenceFor(like.node)
	}
	return slices.DeleteFunc(equalGroups, func(like *equals) bool { return len(like.positions) == 0 })
}

// nodeOf takes a node that was purged for one without attributes.
func (t *Target) nodeOf(alloc *structs.Allocation) *structs.Node {
	if node := t.cluster.Node(alloc.NodeID); node != nil {
		return node
	}
	return &structs.Node{}
}
