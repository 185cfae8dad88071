package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"reflect"

	"github.com/hashicorp/go-bexpr"
	"github.com/hashicorp/go-bexpr/grammar"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const (
	// maxFilterSteps bounds the parser, whose time grows fast with nested brackets.
	maxFilterSteps = 1 << 20
	// maxFilterLookups bounds the work on one item, which each nested any or all multiplies.
	maxFilterLookups = 100_000
)

// filter returns a test for the items that meet an expression. The test fails
// once ctx ends, so that a caller who has left holds no processor.
func (l listing[T]) filter(ctx context.Context, expression string) (func(T) (bool, error), error) {
	if expression == "" {
		return func(T) (bool, error) { return true, nil }, nil
	}
	tree, err := grammar.Parse("", []byte(expression), grammar.MaxExpressions(maxFilterSteps))
	if err != nil {
		return nil, invalid("cannot read the filter: %w", err)
	}
	var test func(T) (bool, error) // chosen at the first item, which shows the forms' types
	return func(item T) (_ bool, err error) {
		if ctx.Err() != nil {
			return false, errkind.New(errkind.Unavailable, "the request ended before its list was made: try again")
		}
		if test == nil {
			test = l.stringFilter(tree, item)
		}
		if test == nil {
			test, err = l.generalFilter(expression)
		}
		if err != nil {
			return false, err
		}
		return test(item)
	}, nil
}

// stringFilter returns nil unless the expression is a stringTest.
func (l listing[T]) stringFilter(tree any, sample T) func(T) (bool, error) {
	form := l.brief
	if form == nil {
		form = l.forms[0]
	}
	entryOf := func(item T) reflect.Value { return reflect.Indirect(reflect.ValueOf(form(item))) }
	test := newStringTest(tree, entryOf(sample).Type())
	if test == nil {
		return nil
	}
	return func(item T) (bool, error) { return test(entryOf(item)), nil }
}

func (l listing[T]) generalFilter(expression string) (func(T) (bool, error), error) {
	lookups := 0
	count := func(found reflect.Value) reflect.Value {
		lookups++
		if lookups > maxFilterLookups {
			return reflect.Value{} // which ends the evaluation with an error
		}
		return found
	}
	evaluator, err := bexpr.CreateEvaluator(expression, bexpr.WithMaxExpressions(maxFilterSteps), bexpr.WithHookFn(count))
	if err != nil {
		return nil, invalid("cannot read the filter: %w", err)
	}
	return func(item T) (bool, error) {
		lookups = 0
		var firstErr error
		for _, form := range l.forms {
			passes, err := evaluate(evaluator, form(item))
			switch {
			case lookups > maxFilterLookups:
				return false, invalid("the filter looks at over %d fields of one entry: nest fewer any and all", maxFilterLookups)
			case err == nil:
				return passes, nil
			}
			firstErr = cmp.Or(firstErr, err)
		}
		return false, invalid("cannot apply the filter: %w", firstErr)
	}, nil
}

// evaluate makes an error of bexpr's panics, as when it matches a pattern against a nil pointer.
func evaluate(evaluator *bexpr.Evaluator, value any) (passes bool, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf(`an operator does not apply to its field, which may need "is not nil" first (%v)`, cause)
		}
	}()
	return evaluator.Evaluate(value)
}
