package place

import (
	"github.com/berth-scheduler/berth/internal/base/pqueue"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/reconcile"
)

// equals are the candidates for removal whose nodes the group's preferences cannot tell apart.
type equals struct {
	affinity  float64
	tallies   []*tally // one for each spread
	positions []int32  // among the candidates, and so by index
}

// preference is rules.preferenceFor their nodes.
func (e *equals) preference(spreads []*spread) float64 {
	sum := e.affinity
	for i, tally := range e.tallies {
		sum += spreads[i].preference(tally)
	}
	return sum
}

func (e *equals) count(delta int) {
	for _, tally := range e.tallies {
		tally.used += delta
	}
}

// removal is the next of some equals to go, with their preference as last computed.
type removal struct {
	preference float64
	position   int32
	from       int32
}

func (a removal) goesBefore(b removal) bool {
	if a.preference != b.preference {
		return a.preference < b.preference
	}
	return a.position > b.position
}

// LeastPreferred sets the count of candidates whose removal is best for the group's spreads and affinities.
// It is placement in reverse.
func (t *Target) LeastPreferred(candidates reconcile.Candidates, count int) []bool {
	rules, removed := rulesOf(t.job, t.spec), make([]bool, len(candidates.On))
	if !rules.hasPreferences() {
		for i := len(removed) - count; i < len(removed); i++ {
			removed[i] = true
		}
		return removed
	}
	all := t.groupEquals(&rules, candidates)
	next := func(from int32) removal {
		like := &all[from]
		return removal{like.preference(rules.spreads), like.positions[len(like.positions)-1], from}
	}
	var firsts []removal
	for i := range all {
		if len(all[i].positions) > 0 {
			firsts = append(firsts, next(int32(i)))
		}
	}
	// A removal only raises the preference of others, so it is enough to refresh the first.
	for queue := pqueue.New(removal.goesBefore, firsts); count > 0; {
		first := queue.Peek()
		like := &all[first.from]
		if like.preference(rules.spreads) == first.preference {
			removed[first.position] = true
			count--
			like.count(-1)
			like.positions = like.positions[:len(like.positions)-1]
		}
		if len(like.positions) == 0 {
			queue.Pop()
		} else {
			queue.ReplaceFirst(next(first.from))
		}
	}
	return removed
}

// groupEquals also counts all of the replicas in the spreads. It examines one node of each class, where that is enough.
func (t *Target) groupEquals(rules *rules, candidates reconcile.Candidates) (all []equals) {
	type key struct {
		values   string
		affinity float64
	}
	byKey := map[key]int32{}
	examine := func(node *structs.Node) int32 {
		k := key{string(rules.appendSpreadValues(nil, node)), rules.affinityFor(node)}
		if _, known := byKey[k]; !known {
			byKey[k] = int32(len(all))
			all = append(all, equals{affinity: k.affinity, tallies: rules.spreadTallies(node)})
		}
		return byKey[k]
	}
	byClass, byNode := map[int32]int32{}, make([]int32, len(candidates.NodeIDs))
	for i, id := range candidates.NodeIDs {
		slot, known := t.cluster.slots[id]
		if !known || rules.unique {
			byNode[i] = examine(t.nodeOrBlank(id))
			continue
		}
		class := t.cluster.room[slot].class
		if _, met := byClass[class]; !met {
			byClass[class] = examine(t.cluster.nodes[slot].node)
		}
		byNode[i] = byClass[class]
	}
	sizes := make([]int, len(all))
	for _, node := range candidates.On {
		sizes[byNode[node]]++
	}
	for i, size := range sizes {
		all[i].positions = make([]int32, 0, size)
		all[i].count(size)
	}
	for position, node := range candidates.On {
		like := &all[byNode[node]]
		like.positions = append(like.positions, int32(position))
	}
	for node, staying := range candidates.Staying {
		all[byNode[node]].count(staying)
	}
	return all
}

func (t *Target) nodeOf(alloc *structs.Allocation) *structs.Node { return t.nodeOrBlank(alloc.NodeID) }

// nodeOrBlank takes a node that was purged for one without attributes.
func (t *Target) nodeOrBlank(id string) *structs.Node {
	if node := t.cluster.Node(id); node != nil {
		return node
	}
	return &structs.Node{}
}
