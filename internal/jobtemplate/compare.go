package jobtemplate

import (
	"errors"
	"fmt"
	"math"
	"reflect"
)

// equal stands in for text/template's eq, whose errors write out the values, however large.
func equal(first reflect.Value, others ...reflect.Value) (bool, error) {
	if len(others) == 0 {
		return false, errors.New("missing argument for comparison")
	}
	a, aKind := operand(first)
	for _, other := range others {
		switch b, bKind := operand(other); {
		case a == nil || b == nil:
			if a == nil && b == nil {
				return true, nil
			}
		case aKind != bKind:
			return false, fmt.Errorf("incompatible types for comparison: %T and %T", first.Interface(), other.Interface())
		case !reflect.TypeOf(b).Comparable():
			return false, fmt.Errorf("non-comparable type %T: use sprig_deepEqual", b)
		case a == b:
			return true, nil
		}
	}
	return false, nil
}

func unequal(a, b reflect.Value) (bool, error) {
	same, err := equal(a, b)
	return !same, err
}

// operand returns a value in the one type that all of its kind are compared in, or nil for any nil.
func operand(value reflect.Value) (any, reflect.Kind) {
	if value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	switch kind := value.Kind(); {
	case kind == reflect.Invalid:
		return nil, kind
	case value.CanInt():
		return value.Int(), reflect.Int
	case value.CanUint() && value.Uint() <= math.MaxInt64:
		return int64(value.Uint()), reflect.Int
	case value.CanUint():
		return value.Uint(), reflect.Int
	case value.CanFloat():
		return value.Float(), reflect.Float64
	case kind == reflect.String:
		return value.String(), kind
	case (kind == reflect.Map || kind == reflect.Slice || kind == reflect.Pointer || kind == reflect.Func) && value.IsNil():
		return nil, kind
	default:
		return value.Interface(), kind
	}
}
