package place

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"

	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/match"
)

// Preferences are in the units of a job's weights, 1 to 100. These outweigh any sum of them.
const (
	failedHerePenalty = 1e6
	noValuePenalty    = 1e9
)

// leavingWeight is what a replica that is about to go counts for in a spread. It only breaks ties.
const leavingWeight = 1e-7

// rules are the parts of a group that depend on where its other replicas are, or that only rank.
type rules struct {
	distinctInJob, distinctInGroup bool
	limits                         []*limit
	spreads                        []*spread
	affinities                     []affinity
	unique                         bool // one of them may differ within a class
}

type affinity struct {
	test   *match.Test
	weight float64
}

func (r *rules) hasPreferences() bool { return len(r.spreads)+len(r.affinities) > 0 }

func (r *rules) hasDistinct() bool { return r.distinctInJob || r.distinctInGroup || len(r.limits) > 0 }

// countsWholeJob reports whether the replicas of the job's other groups matter.
func (r *rules) countsWholeJob() bool {
	return r.distinctInJob || slices.ContainsFunc(r.limits, func(l *limit) bool { return l.wholeJob })
}

func rulesOf(job *structs.Job, group *structs.TaskGroup) (r rules) {
	r.distinctInJob = r.addDistinct(job.Constraints, true)
	r.distinctInGroup = r.addDistinct(group.Constraints, false)
	for _, spec := range slices.Concat(job.Spreads, group.Spreads) {
		r.spreads = append(r.spreads, spreadOf(spec, *group.Count))
		r.unique = r.unique || match.Unique(spec.Attribute)
	}
	affinities := slices.Concat(job.Affinities, group.Affinities)
	for _, task := range group.Tasks {
		affinities = append(affinities, task.Affinities...)
	}
	for _, spec := range affinities {
		test := match.Compile(spec.LTarget, spec.Operand, spec.RTarget)
		r.affinities = append(r.affinities, affinity{test, float64(spec.Weight)})
		r.unique = r.unique || test.Unique()
	}
	return r
}

func (r *rules) addDistinct(constraints []*structs.Constraint, wholeJob bool) (distinctHosts bool) {
	for _, constraint := range constraints {
		switch constraint.Operand {
		case structs.ConstraintDistinctHosts:
			on, err := strconv.ParseBool(constraint.RTarget)
			distinctHosts = distinctHosts || on || err != nil
		case structs.ConstraintDistinctProperty:
			allowed, _ := strconv.Atoi(cmp.Or(constraint.RTarget, "1"))
			counted := newProperty(constraint.LTarget, float64(allowed))
			r.limits = append(r.limits, &limit{property: counted, allowed: allowed, wholeJob: wholeJob})
			r.unique = r.unique || match.Unique(constraint.LTarget)
		}
	}
	return distinctHosts
}

func (r *rules) affinityFor(node *structs.Node) (sum float64) {
	for _, affinity := range r.affinities {
		if affinity.test.Holds(node) {
			sum += affinity.weight
		}
	}
	return sum
}

// preferenceFor adds up what the affinities and spreads say of one more replica on a node.
func (r *rules) preferenceFor(node *structs.Node) float64 {
	sum := r.affinityFor(node)
	for _, spread := range r.spreads {
		sum += spread.preference(spread.tallyOf(node))
	}
	return sum
}

// spreadTallies returns the tally that counts a node's replicas in each spread.
func (r *rules) spreadTallies(node *structs.Node) (tallies []*tally) {
	for _, spread := range r.spreads {
		tallies = append(tallies, spread.tallyOf(node))
	}
	return tallies
}

// appendSpreadValues appends a key that is the same for nodes that no spread tells apart.
func (r *rules) appendSpreadValues(key []byte, node *structs.Node) []byte {
	for _, spread := range r.spreads {
		key = binary.AppendVarint(key, int64(spread.tallyOf(node).id))
	}
	return key
}

// tally counts the replicas on nodes with one value of an attribute.
type tally struct {
	id      int
	used    int
	leaving int     // in a spread, those that are about to go, which used leaves out
	share   float64 // how many it should have, or may have
}

func (t *tally) full() bool { return float64(t.used) >= t.share }

// property counts replicas by the value of an attribute.
type property struct {
	attribute string
	share     float64 // of a value met for the first time
	values    map[string]*tally
	others    *tally // if set, it counts all values that are not in values
	missing   tally  // nodes without the attribute
}

func newProperty(attribute string, share float64) property {
	return property{attribute: attribute, share: share, values: map[string]*tally{}, missing: tally{id: -1}}
}

func (p *property) tallyOf(node *structs.Node) *tally {
	value, found := match.Value(node, p.attribute)
	switch {
	case !found:
		return &p.missing
	case p.values[value] != nil:
	case p.others != nil:
		return p.others
	default:
		p.values[value] = &tally{id: len(p.values), share: p.share}
	}
	return p.values[value]
}

// limit is a distinct_property constraint.
type limit struct {
	property
	allowed  int
	wholeJob bool
}

// spread prefers the value that is furthest below its share. Each replica
// placed on a value lowers that value's preference by the spread's weight.
type spread struct {
	property
	weight float64
}

func spreadOf(spec *structs.Spread, count int) *spread {
	s := &spread{newProperty(spec.Attribute, 0), float64(spec.Weight)}
	s.missing.share = -noValuePenalty
	if len(spec.SpreadTarget) == 0 {
		return s
	}
	s.others = &tally{id: -2, share: float64(count)}
	for _, target := range spec.SpreadTarget {
		if target.Value != "*" { // which names the rest
			share := float64(count) * float64(target.Percent) / 100
			s.values[target.Value] = &tally{id: len(s.values), share: share}
			s.others.share -= share
		}
	}
	return s
}

func (s *spread) preference(t *tally) float64 {
	return s.weight * (t.share - float64(t.used) - leavingWeight*float64(t.leaving))
}
