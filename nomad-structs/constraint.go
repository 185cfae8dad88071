package structs

import "cmp"

// The operators of constraints and affinities, beside the comparisons
// "=" (also "==" and "is"), "!=" (also "not"), "<", "<=", ">" and ">=".
const (
	ConstraintDistinctHosts     = "distinct_hosts"
	ConstraintDistinctProperty  = "distinct_property"
	ConstraintRegex             = "regexp"
	ConstraintVersion           = "version"
	ConstraintSemver            = "semver"
	ConstraintSetContains       = "set_contains"
	ConstraintSetContainsAll    = "set_contains_all"
	ConstraintSetContainsAny    = "set_contains_any"
	ConstraintAttributeIsSet    = "is_set"
	ConstraintAttributeIsNotSet = "is_not_set"
)

// Constraint rules nodes out. For distinct_hosts, an RTarget of "false" turns it off;
// for distinct_property, RTarget is the number allowed per value, and 1 if empty.
type Constraint struct {
	LTarget string `hcl:"attribute"`
	RTarget string `hcl:"value"`
	Operand string `hcl:"operator"`
}

// Affinity draws allocations to nodes or, with a negative weight, keeps them away.
type Affinity struct {
	LTarget string `hcl:"attribute"`
	RTarget string `hcl:"value"`
	Operand string `hcl:"operator"`
	Weight  int    `hcl:"weight,nonzero"`
}

// Spread shares allocations out over the values of a node attribute: evenly, if it has no targets.
type Spread struct {
	Attribute    string          `hcl:"attribute"`
	Weight       int             `hcl:"weight,nonzero"`
	SpreadTarget []*SpreadTarget `hcl:"target,block"`
}

// SpreadTarget is the share that one value of the attribute should get.
type SpreadTarget struct {
	Value   string `hcl:"value,label"`
	Percent int    `hcl:"percent"`
}

const defaultWeight = 50

func (c *Constraint) canonicalize() {
	c.Operand = cmp.Or(c.Operand, "=")
}

func (a *Affinity) canonicalize() {
	a.Operand = cmp.Or(a.Operand, "=")
	a.Weight = cmp.Or(a.Weight, defaultWeight)
}

func (s *Spread) canonicalize() {
	s.Weight = cmp.Or(s.Weight, defaultWeight)
	dropNil(&s.SpreadTarget)
}
