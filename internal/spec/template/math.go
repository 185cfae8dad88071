package template

import (
	"errors"
	"fmt"
	"reflect"
	"text/template"
)

// mathFunctions take their left operand last, so that `5 | subtract 2` is 3.
var mathFunctions = template.FuncMap{
	"add":      arithmetic(func(a, b int64) int64 { return a + b }, func(a, b float64) float64 { return a + b }),
	"subtract": arithmetic(func(a, b int64) int64 { return a - b }, func(a, b float64) float64 { return a - b }),
	"multiply": arithmetic(func(a, b int64) int64 { return a * b }, func(a, b float64) float64 { return a * b }),
	// The template's engine turns a division by zero into an error.
	"divide":  arithmetic(func(a, b int64) int64 { return a / b }, func(a, b float64) float64 { return a / b }),
	"modulo":  arithmetic(func(a, b int64) int64 { return a % b }, nil),
	"minimum": arithmetic(func(a, b int64) int64 { return min(a, b) }, func(a, b float64) float64 { return min(a, b) }),
	"maximum": arithmetic(func(a, b int64) int64 { return max(a, b) }, func(a, b float64) float64 { return max(a, b) }),
}

type number struct {
	whole   int64
	real    float64
	isWhole bool
}

func toNumber(value any) (number, error) {
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return number{v.Int(), float64(v.Int()), true}, nil
	case v.CanUint():
		return number{int64(v.Uint()), float64(v.Uint()), true}, nil
	case v.CanFloat():
		return number{real: v.Float()}, nil
	}
	return number{}, fmt.Errorf("it takes numbers, not %T: read a text with parseInt or parseFloat", value)
}

func arithmetic(whole func(a, b int64) int64, real func(a, b float64) float64) func(right, left any) (any, error) {
	return func(right, left any) (any, error) {
		a, err := toNumber(left)
		if err != nil {
			return nil, err
		}
		switch b, err := toNumber(right); {
		case err != nil:
			return nil, err
		case a.isWhole && b.isWhole:
			return whole(a.whole, b.whole), nil
		case real == nil:
			return nil, errors.New("it takes whole numbers")
		default:
			return real(a.real, b.real), nil
		}
	}
}
