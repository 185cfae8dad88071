// Package match evaluates constraints and affinities against a node.
package match

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/berth-scheduler/berth/internal/base/pattern"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// commonFields are the references, apart from attributes and meta, whose values like nodes share.
var commonFields = [...]struct {
	name string
	of   func(*structs.Node) (value string, found bool)
}{
	{"node.datacenter", func(n *structs.Node) (string, bool) { return n.Datacenter, true }},
	{"node.class", func(n *structs.Node) (string, bool) { return n.NodeClass, true }},
	{"node.pool", func(n *structs.Node) (string, bool) { return n.NodePool, true }},
	{"node.zone", func(n *structs.Node) (string, bool) { return n.Zone, n.Zone != "" }},
}

// Value resolves a reference such as ${attr.kernel.name}. Other text stands for itself.
func Value(node *structs.Node, target string) (value string, found bool) {
	name, isReference := strings.CutPrefix(target, "${")
	if !isReference {
		return target, true
	}
	name = strings.TrimSuffix(name, "}")
	if key, ok := strings.CutPrefix(name, "attr."); ok {
		value, found = node.Attributes[key]
		return value, found
	}
	if key, ok := strings.CutPrefix(name, "meta."); ok {
		value, found = node.Meta[key]
		return value, found
	}
	switch name {
	case "node.unique.id":
		return node.ID, true
	case "node.unique.name":
		return node.Name, true
	}
	for _, field := range commonFields {
		if field.name == name {
			return field.of(node)
		}
	}
	return "", false
}

// CommonValues yields, in a fixed order, all that Value can return for a node and a target that is not Unique.
// The attributes and the meta each begin with a separating pair.
func CommonValues(node *structs.Node) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, field := range commonFields {
			if value, _ := field.of(node); !yield(field.name, value) {
				return
			}
		}
		for _, values := range []map[string]string{node.Attributes, node.Meta} {
			if !yield(uniquePrefix, "") { // which no key that follows can be
				return
			}
			for _, key := range slices.Sorted(maps.Keys(values)) {
				if !strings.HasPrefix(key, uniquePrefix) && !yield(key, values[key]) {
					return
				}
			}
		}
	}
}

// uniquePrefix begins the keys whose values may differ between nodes of one class.
const uniquePrefix = "unique."

// Unique reports whether a target may differ between nodes of one class.
func Unique(target string) bool {
	_, key, _ := strings.Cut(target, ".")
	return strings.HasPrefix(target, "${") && strings.HasPrefix(key, uniquePrefix)
}

// Pins reports whether a comparison holds just where a Unique target has one given value.
func Pins(left, operator, right string) bool {
	return isEquality(operator) && Unique(left) && !strings.HasPrefix(right, "${")
}

func isEquality(operator string) bool { return operator == "=" || operator == "==" || operator == "is" }

// Test is a compiled comparison.
type Test struct {
	left, operator, right string
	literal               func(string) bool // set unless right is a reference
}

// Compile prepares a comparison. One that is malformed holds for no node.
func Compile(left, operator, right string) *Test {
	test := &Test{left: left, operator: operator, right: right}
	if !strings.HasPrefix(right, "${") {
		test.literal = against(operator, right)
	}
	return test
}

// Unique reports whether the result may differ between nodes of one class.
func (t *Test) Unique() bool { return Unique(t.left) || Unique(t.right) }

func (t *Test) String() string { return strings.TrimSpace(t.left + " " + t.operator + " " + t.right) }

// Holds evaluates the comparison.
func (t *Test) Holds(node *structs.Node) bool {
	left, hasLeft := Value(node, t.left)
	right, hasRight := Value(node, t.right)
	switch t.operator {
	case structs.ConstraintAttributeIsSet:
		return hasLeft
	case structs.ConstraintAttributeIsNotSet:
		return !hasLeft
	case "!=", "not":
		return hasLeft != hasRight || left != right
	}
	switch {
	case !hasLeft || !hasRight:
		return false
	case t.literal != nil:
		return t.literal(left)
	}
	return against(t.operator, right)(left)
}

func against(operator, right string) func(left string) bool {
	if isEquality(operator) {
		return func(left string) bool { return left == right }
	}
	switch operator {
	case "<", "<=", ">", ">=":
		return func(left string) bool { return ordered(operator, compare(left, right)) }
	case structs.ConstraintRegex:
		if compiled, err := pattern.Compile(right); err == nil {
			return compiled.MatchString
		}
	case structs.ConstraintVersion:
		if wanted, err := version.NewConstraint(right); err == nil {
			return func(left string) bool {
				has, err := version.NewVersion(left)
				return err == nil && wanted.Check(has)
			}
		}
	case structs.ConstraintSemver:
		return func(left string) bool { return withinSemver(left, right) }
	case structs.ConstraintSetContains, structs.ConstraintSetContainsAll:
		return func(left string) bool { return shared(left, right) == len(items(right)) }
	case structs.ConstraintSetContainsAny:
		return func(left string) bool { return shared(left, right) > 0 }
	}
	return func(string) bool { return false }
}

// compare orders numbers as numbers, and all else as text.
func compare(left, right string) int {
	if a, err := strconv.ParseInt(left, 10, 64); err == nil {
		if b, err := strconv.ParseInt(right, 10, 64); err == nil {
			return cmp.Compare(a, b)
		}
	}
	if a, err := strconv.ParseFloat(left, 64); err == nil {
		if b, err := strconv.ParseFloat(right, 64); err == nil {
			return cmp.Compare(a, b)
		}
	}
	return strings.Compare(left, right)
}

func ordered(operator string, order int) bool {
	switch operator {
	case "<":
		return order < 0
	case "<=":
		return order <= 0
	case ">":
		return order > 0
	case ">=":
		return order >= 0
	case "!=":
		return order != 0
	case "=", "":
		return order == 0
	}
	return false
}

// withinSemver differs from the version operator in that a pre-release is
// ordered like any other version, instead of being left out.
func withinSemver(text, bounds string) bool {
	has, err := version.NewSemver(text)
	if err != nil {
		return false
	}
	for _, bound := range items(bounds) {
		number := strings.TrimLeft(bound, "<>=!")
		limit, err := version.NewSemver(strings.TrimSpace(number))
		if err != nil || !ordered(strings.TrimSuffix(bound, number), has.Compare(limit)) {
			return false
		}
	}
	return true
}

func items(list string) []string {
	split := strings.Split(list, ",")
	for i := range split {
		split[i] = strings.TrimSpace(split[i])
	}
	return split
}

// shared counts the items of wanted that list has.
func shared(list, wanted string) (count int) {
	has := items(list)
	slices.Sort(has) // Both lists may be long.
	for _, item := range items(wanted) {
		if _, found := slices.BinarySearch(has, item); found {
			count++
		}
	}
	return count
}
