package httpapi

import (
	"reflect"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"
)

// stringTest is a filter that only compares the strings at the top of a struct, as most do. bexpr
// looks a field up by name in each entry, which costs many times the comparison.
type stringTest func(entry reflect.Value) bool

// newStringTest returns nil for an expression that needs more than that.
func newStringTest(tree any, entry reflect.Type) stringTest {
	switch node := tree.(type) {
	case *grammar.UnaryExpression:
		if operand := newStringTest(node.Operand, entry); operand != nil && node.Operator == grammar.UnaryOpNot {
			return func(v reflect.Value) bool { return !operand(v) }
		}
	case *grammar.BinaryExpression:
		left, right := newStringTest(node.Left, entry), newStringTest(node.Right, entry)
		switch {
		case left == nil || right == nil:
		case node.Operator == grammar.BinaryOpAnd:
			return func(v reflect.Value) bool { return left(v) && right(v) }
		case node.Operator == grammar.BinaryOpOr:
			return func(v reflect.Value) bool { return left(v) || right(v) }
		}
	case *grammar.MatchExpression:
		return newComparison(node, entry)
	}
	return nil
}

func newComparison(match *grammar.MatchExpression, entry reflect.Type) stringTest {
	if len(match.Selector.Path) != 1 || match.Value == nil || entry.Kind() != reflect.Struct {
		return nil
	}
	field, found := entry.FieldByName(match.Selector.Path[0])
	if !found || len(field.Index) != 1 || !field.IsExported() || field.Type.Kind() != reflect.String || field.Tag.Get("bexpr") != "" {
		return nil
	}
	i, operand := field.Index[0], match.Value.Raw
	switch match.Operator {
	case grammar.MatchEqual:
		return func(v reflect.Value) bool { return v.Field(i).String() == operand }
	case grammar.MatchNotEqual:
		return func(v reflect.Value) bool { return v.Field(i).String() != operand }
	case grammar.MatchIn, grammar.MatchContains:
		return func(v reflect.Value) bool { return strings.Contains(v.Field(i).String(), operand) }
	case grammar.MatchNotIn, grammar.MatchNotContains:
		return func(v reflect.Value) bool { return !strings.Contains(v.Field(i).String(), operand) }
	}
	return nil
}
