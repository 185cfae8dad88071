package structs

import (
	"cmp"
	"regexp/syntax"
	"strconv"
	"strings"

	"github.com/hashicorp/go-version"
)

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

func (c *Constraint) isDistinct() bool {
	return c.Operand == ConstraintDistinctHosts || c.Operand == ConstraintDistinctProperty
}

func validatePlacement(v *validator, constraints []*Constraint, affinities []*Affinity, spreads []*Spread) {
	for _, constraint := range constraints {
		constraint.validate(v)
	}
	for _, affinity := range affinities {
		affinity.validate(v)
	}
	for _, spread := range spreads {
		spread.validate(v)
	}
}

func (c *Constraint) validate(v *validator) {
	switch c.Operand {
	case ConstraintDistinctHosts:
		if _, err := strconv.ParseBool(cmp.Or(c.RTarget, "true")); err != nil {
			v.reportf(&c.RTarget, "distinct_hosts must be true or false, not %q", c.RTarget)
		}
	case ConstraintDistinctProperty:
		validateAttribute(v, "constraint", &c.LTarget)
		if n, err := strconv.Atoi(cmp.Or(c.RTarget, "1")); err != nil || n < 1 {
			v.reportf(&c.RTarget, "the value of distinct_property is how many allocations may share it: 1 or more, not %q", c.RTarget)
		}
	default:
		validateComparison(v, "constraint", &c.LTarget, &c.Operand, &c.RTarget)
	}
}

func (a *Affinity) validate(v *validator) {
	if v.job.isSystem() {
		v.reportf(a, "a %s job runs on every node that fits, so it can have no affinity: use a constraint", v.job.Type)
	}
	validateComparison(v, "affinity", &a.LTarget, &a.Operand, &a.RTarget)
	between(v, &a.Weight, "weight", -100, 100)
}

// validateAttribute reports a reference that no node can answer; other text stands for itself.
func validateAttribute(v *validator, block string, attribute *string) {
	v.require(attribute, block, "attribute")
	reference, isReference := strings.CutPrefix(*attribute, "${")
	if root, _, _ := strings.Cut(reference, "."); isReference && root != "attr" && root != "meta" && root != "node" && root != "device" {
		v.reportf(attribute, "%q is not a property of a node: write ${attr.NAME}, ${meta.NAME} or ${node.NAME}", *attribute)
	}
}

// operatorSpellings maps what people write to the operator that they mean.
var operatorSpellings = map[string]string{
	"equals": "=", "equal": "=", "eq": "=", "===": "=", "ne": "!=", "neq": "!=", "<>": "!=", "not_equals": "!=",
	"lt": "<", "le": "<=", "=<": "<=", "gt": ">", "ge": ">=", "=>": ">=",
	"regex": ConstraintRegex, "matches": ConstraintRegex, "=~": ConstraintRegex,
	"contains": ConstraintSetContains, "in": ConstraintSetContainsAny, "exists": ConstraintAttributeIsSet,
}

func validateComparison(v *validator, block string, attribute, operator, value *string) {
	validateAttribute(v, block, attribute)
	literal := !strings.HasPrefix(*value, "${")
	switch *operator {
	case "=", "==", "is", "!=", "not", "<", "<=", ">", ">=",
		ConstraintSetContains, ConstraintSetContainsAll, ConstraintSetContainsAny:
		v.require(value, block, "value")
	case ConstraintAttributeIsSet, ConstraintAttributeIsNotSet:
		if *value != "" {
			v.reportf(value, "the operator %q takes no value: remove it", *operator)
		}
	case ConstraintRegex:
		// Parsing finds every mistake. Compiling would write out the counts, before the size is checked.
		if _, err := syntax.Parse(*value, syntax.Perl); err != nil && literal {
			v.reportf(value, "%q is not a regular expression: %v", *value, err)
		}
	case ConstraintVersion, ConstraintSemver:
		if _, err := version.NewConstraint(*value); err != nil && literal {
			v.reportf(value, `%q is not a range of versions, such as ">= 1.2, < 2.0"`, *value)
		}
	default:
		if meant, ok := operatorSpellings[strings.ToLower(*operator)]; ok {
			v.reportf(operator, "%q is not an operator: did you mean %q?", *operator, meant)
			return
		}
		v.reportf(operator, "%q is not an operator of the %s: use =, !=, <, <=, >, >=, regexp, version, semver, "+
			"set_contains, set_contains_any, is_set or is_not_set", *operator, block)
	}
}

func (s *Spread) validate(v *validator) {
	if v.job.isSystem() {
		v.reportf(s, "a %s job runs on every node that fits, so it can have no spread: remove the block", v.job.Type)
	}
	validateAttribute(v, "spread", &s.Attribute)
	between(v, &s.Weight, "weight", 1, 100)
	values, total := nameSet{}, 0
	for _, target := range s.SpreadTarget {
		if values.repeats(target.Value) {
			v.reportf(target, "the spread has two targets for %q: remove one", target.Value)
		}
		between(v, &target.Percent, "percent", 0, 100)
		total += target.Percent
	}
	if total > 100 {
		v.reportf(s, "the targets of the spread add up to %d percent, which is more than 100", total)
	}
}
