package place

import (
	"slices"

	"github.com/berth-scheduler/berth/internal/base/pqueue"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// cohort has the candidates for removal whose nodes the group's preferences cannot tell apart.
type cohort struct {
	node       *structs.Node
	allocs     []*structs.Allocation // by index
	preference float64               // as last computed
}

func (c *cohort) last() *structs.Allocation { return c.allocs[len(c.allocs)-1] }

func (c *cohort) goesBefore(other *cohort) bool {
	if c.preference != other.preference {
		return c.preference < other.preference
	}
	return c.last().Index > other.last().Index
}

// LeastPreferred returns the count of candidates, which are in order of index, whose removal best
// suits the group's spreads and affinities. It is placement in reverse. staying are the group's other replicas.
func (t *Target) LeastPreferred(staying, candidates []*structs.Allocation, count int) map[*structs.Allocation]bool {
	rules := rulesOf(t.job, t.spec)
	for _, alloc := range slices.Concat(staying, candidates) {
		rules.countSpread(t.nodeOf(alloc), +1)
	}
	// A removal only raises the preference of other cohorts, so it is enough to refresh the first.
	queue := pqueue.New((*cohort).goesBefore, t.cohorts(&rules, candidates))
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

func (t *Target) cohorts(rules *rules, candidates []*structs.Allocation) (cohorts []*cohort) {
	type key struct {
		values   string
		affinity float64
	}
	byKey := map[key]*cohort{}
	for _, alloc := range candidates {
		node := t.nodeOf(alloc)
		k := key{string(rules.appendSpreadValues(nil, node)), rules.affinityFor(node)}
		if byKey[k] == nil {
			byKey[k] = &cohort{node: node, preference: rules.preferenceFor(node)}
			cohorts = append(cohorts, byKey[k])
		}
		byKey[k].allocs = append(byKey[k].allocs, alloc)
	}
	return cohorts
}

// nodeOf takes a node that was purged for one without attributes.
func (t *Target) nodeOf(alloc *structs.Allocation) *structs.Node {
	if node := t.cluster.Node(alloc.NodeID); node != nil {
		return node
	}
	return &structs.Node{}
}
