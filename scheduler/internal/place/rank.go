package place

import (
	"encoding/binary"

	"github.com/berth-scheduler/berth/internal/base/pqueue"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// score ranks a node. What the job prefers decides; packing breaks ties.
type score struct {
	preference, packing float64
	slot                int
}

func (a score) beats(b score) bool {
	if a.preference != b.preference {
		return a.preference > b.preference
	}
	if a.packing != b.packing {
		return a.packing > b.packing
	}
	return a.slot < b.slot
}

func (a score) losesTo(b score) bool { return b.beats(a) }

// bucket has the nodes that agree on every spread and distinct_property
// attribute. A placement changes the spread's view of all of them alike, so
// their order within the bucket stays.
type bucket struct {
	spreads, limits []*tally
	nodes           pqueue.Queue[score] // scored without the spreads
}

// ranked is a bucket with the full score of its best node, as last computed.
type ranked struct {
	bucket *bucket
	score  score
}

// ranking yields the best node for one replica after another.
//
// Scores are refreshed only at the top of each heap. That is enough because a
// placement can only lower the score of another bucket. For a removal, see raise.
type ranking struct {
	group   *Group
	buckets pqueue.Queue[ranked]
	// partial is set if nodes were left out because enough better ones fit.
	partial bool
	// wary is set if each node was checked for obstacles before it was kept. Most nodes with CPU and memory have none, so a
	// group's first ranking trusts those without a replica. If one of them has an obstacle, the group becomes wary.
	wary     bool
	refusals *refusals // of a wary one, while it is being made
	// byValue has the buckets of each spread's values.
	byValue map[*tally][]*bucket
}

// preferred is where the job's preferences put a node. It is the same for the nodes of a class.
type preferred struct {
	bucket   *bucket
	affinity float64
}

// rank finds the best nodes of each bucket. Each replica takes at most one more node,
// so a bucket keeps only as many as there are replicas left.
func (g *Group) rank() *ranking {
	r, cluster, ask := &ranking{group: g, wary: g.wary}, g.cluster, g.Ask
	if g.session.job.Type == structs.JobTypeService {
		g.countSummary()
	}
	if r.wary {
		r.refusals = g.newRefusals()
	}
	sorter := newSorter(g)
	offer := func(slot int) {
		if room := &cluster.room[slot]; room.open && ask.fitsIn(room) && ask.filter.admits(cluster, slot) {
			r.offer(slot, sorter.preferredOf(slot))
		}
	}
	if nodeIDs, pinned := cluster.pinnedBy(ask.filter); pinned {
		for _, id := range nodeIDs {
			offer(cluster.slots[id])
		}
	} else {
		// The index does not know what the session has done to a node.
		for _, slot := range g.session.touched {
			offer(slot)
		}
		r.offerUntouched(sorter)
	}
	r.refusals = nil
	var buckets []ranked
	for _, bucket := range sorter.buckets {
		bucket.nodes.Reorder(score.beats)
		if bucket.nodes.Len() > 0 {
			buckets = append(buckets, ranked{bucket, r.withSpreads(bucket)})
			r.index(bucket)
		}
	}
	r.buckets = pqueue.New(func(a, b ranked) bool { return a.score.beats(b.score) }, buckets)
	return r
}

// offerUntouched takes from the index the nodes of each class, best first, until no more of them can be among the best.
func (r *ranking) offerUntouched(sorter *sorter) {
	g, cluster, ask := r.group, r.group.cluster, r.group.Ask
	next := func(slot int) bool {
		cluster.effort++
		if cluster.room[slot].work != nil || !ask.filter.admits(cluster, slot) {
			return true
		}
		return r.offer(slot, sorter.preferredOf(slot)) || g.rules.unique // which tells the nodes of a class apart
	}
	for _, root := range cluster.index.roots {
		if root != noSlot && ask.filter.admitsClassOf(cluster, int(root)) {
			cluster.index.walk(root, cluster.room[root].extentOf(ask.cpu, ask.memory), next)
		}
	}
}

// offer puts a node in its bucket if it is among the best. It returns false if a worse one has no chance.
func (r *ranking) offer(slot int, class preferred) bool {
	g := r.group
	score, kept := g.score(slot, class.affinity), &class.bucket.nodes
	full := kept.Len() >= max(g.left, 1)
	r.partial = r.partial || full
	switch {
	case full && !score.beats(kept.Peek()):
		return false
	case (r.wary || g.hasReplicaOn(slot)) && g.obstacleAmong(r.refusals, slot).reason != "":
	case full:
		kept.ReplaceFirst(score)
	default:
		kept.Push(score)
	}
	return true
}

func (r *ranking) index(b *bucket) {
	if r.byValue == nil && len(b.spreads) > 0 {
		r.byValue = map[*tally][]*bucket{}
	}
	for _, value := range b.spreads {
		r.byValue[value] = append(r.byValue[value], b)
	}
}

// raise follows the removal of a replica from a node. The buckets that gain by it are
// entered again with their higher scores; their other entries do no harm.
func (r *ranking) raise(node *structs.Node) {
	for _, spread := range r.group.rules.spreads {
		for _, b := range r.byValue[spread.tallyOf(node)] {
			if b.nodes.Len() > 0 {
				r.buckets.Push(ranked{b, r.withSpreads(b)})
			}
		}
	}
}

func (g *Group) hasReplicaOn(slot int) bool {
	work := g.cluster.room[slot].work
	return work != nil && work.ofGroup > 0
}

// score prefers the node that the replica would leave fullest, so that others
// stay empty. For a service, a node that has a replica already counts for less
// than half, which keeps one failure from taking many.
func (g *Group) score(slot int, affinity float64) score {
	room := &g.cluster.room[slot]
	spare := room.spare() - room.shareOf(g.Ask.cpu, g.Ask.memory)
	s := score{preference: affinity, packing: 1 - spare/2, slot: slot}
	if work := room.work; work != nil {
		if work.ofGroup > 0 && g.session.job.Type == structs.JobTypeService {
			s.packing = (s.packing - float64(work.ofGroup+1)/float64(max(*g.spec.Count, 1))) / 2
		}
		if work.avoid {
			s.preference -= failedHerePenalty
		}
	}
	return s
}

func (r *ranking) withSpreads(b *bucket) score {
	s := b.nodes.Peek()
	for i, tally := range b.spreads {
		s.preference += r.group.rules.spreads[i].preference(tally)
	}
	return s
}

// best returns the best node that has no obstacle, leaving its ports in the group's scratch.
func (r *ranking) best() (slot int, found bool) {
	for r.buckets.Len() > 0 {
		first := r.buckets.Peek()
		if !r.refresh(first.bucket) {
			r.buckets.Pop()
			continue
		}
		current := r.withSpreads(first.bucket)
		r.buckets.ReplaceFirst(ranked{first.bucket, current})
		if r.buckets.Peek().score != current {
			continue
		}
		if r.group.obstacle(current.slot).reason == "" {
			return current.slot, true
		}
		if r.partial && !r.wary && !r.group.hasReplicaOn(current.slot) { // it may have kept out the best
			r.group.wary = true
			return 0, false
		}
		first.bucket.nodes.Pop()
	}
	return 0, false
}

// refresh rescores a bucket's best node, and reports whether the bucket can take more.
func (r *ranking) refresh(b *bucket) bool {
	for _, tally := range b.limits {
		if tally.full() {
			return false
		}
	}
	for b.nodes.Len() > 0 {
		stored := b.nodes.Peek()
		stored.packing = r.group.score(stored.slot, 0).packing
		b.nodes.ReplaceFirst(stored)
		if b.nodes.Peek().slot == stored.slot {
			return true
		}
	}
	return false
}

// sorter finds each node's bucket and affinity, once for each class where it can.
type sorter struct {
	group   *Group
	buckets []*bucket
	byKey   map[string]*bucket
	byClass []preferred
	only    preferred // set if all nodes are preferred alike
}

func newSorter(g *Group) *sorter {
	s := &sorter{group: g, byKey: map[string]*bucket{}}
	switch {
	case !g.rules.hasPreferences() && len(g.rules.limits) == 0:
		s.only.bucket = s.addBucket(&bucket{})
	case !g.rules.unique:
		s.byClass = make([]preferred, len(g.cluster.index.roots))
	}
	return s
}

func (s *sorter) addBucket(b *bucket) *bucket {
	b.nodes = pqueue.New(score.losesTo, nil) // the worst on top, until the pass is over
	s.buckets = append(s.buckets, b)
	return b
}

func (s *sorter) preferredOf(slot int) preferred {
	if s.only.bucket != nil {
		return s.only
	}
	return s.lookUp(slot)
}

func (s *sorter) lookUp(slot int) preferred {
	if s.byClass == nil {
		return s.examine(slot)
	}
	known := &s.byClass[s.group.cluster.room[slot].class]
	if known.bucket == nil {
		*known = s.examine(slot)
	}
	return *known
}

func (s *sorter) examine(slot int) preferred {
	node, rules := s.group.cluster.nodes[slot].node, &s.group.rules
	key := rules.appendSpreadValues(make([]byte, 0, 32), node)
	for _, limit := range rules.limits {
		key = binary.AppendVarint(key, int64(limit.tallyOf(node).id))
	}
	found := s.byKey[string(key)]
	if found == nil {
		found = s.addBucket(&bucket{spreads: rules.spreadTallies(node)})
		for _, limit := range rules.limits {
			found.limits = append(found.limits, limit.tallyOf(node))
		}
		s.byKey[string(key)] = found
	}
	return preferred{found, rules.affinityFor(node)}
}
