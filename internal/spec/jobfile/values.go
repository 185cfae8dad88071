package jobfile

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// decodeValue sets out from attr, and tells whether it did. A null leaves the setting unset.
func (p *parser) decodeValue(attr *hclsyntax.Attribute, scope *hcl.EvalContext, out reflect.Value) bool {
	value, ok := p.eval(attr.Expr, scope)
	if !ok || value.IsNull() {
		return false
	}
	if err := setValue(out, value); err != nil {
		p.problems.addf(attr.NameRange, "%s %v%s", attr.Name, err, unitAdvice(attr.Name, out, value))
		return false
	}
	return true
}

func decodeInto[T any](p *parser, attr *hclsyntax.Attribute, scope *hcl.EvalContext, out *T) bool {
	return p.decodeValue(attr, scope, reflect.ValueOf(out).Elem())
}

// setValue's errors continue a sentence that starts with the setting's name.
func setValue(out reflect.Value, value cty.Value) error {
	if out.Type() == reflect.TypeFor[time.Duration]() && value.Type() == cty.String && !value.IsNull() {
		duration, err := time.ParseDuration(value.AsString())
		if err != nil {
			return fmt.Errorf("takes a duration, not %s: %s", describe(value), durationAdvice(value.AsString()))
		}
		out.SetInt(int64(duration))
		return nil
	}
	switch out.Kind() {
	case reflect.Pointer:
		out.Set(reflect.New(out.Type().Elem()))
		return setValue(out.Elem(), value)
	case reflect.Interface:
		plain, err := plainValue(value)
		if plain != nil {
			out.Set(reflect.ValueOf(plain))
		}
		return err
	case reflect.Slice:
		return setList(out, value)
	case reflect.Map:
		return setMap(out, value)
	case reflect.String:
		text, err := convertTo(value, cty.String, "a string")
		if err == nil {
			out.SetString(text.AsString())
		}
		return err
	case reflect.Bool:
		truth, err := convertTo(value, cty.Bool, "true or false")
		if err == nil {
			out.SetBool(truth.True())
		}
		return err
	}
	return setInteger(out, value)
}

func convertTo(value cty.Value, want cty.Type, words string) (cty.Value, error) {
	converted, err := convert.Convert(value, want)
	if err != nil || value.IsNull() {
		return cty.NilVal, fmt.Errorf("takes %s, not %s", words, describe(value))
	}
	return converted, nil
}

func setInteger(out reflect.Value, value cty.Value) error {
	number, err := convertTo(value, cty.Number, "a whole number")
	if err != nil {
		return err
	}
	n, accuracy := number.AsBigFloat().Int64()
	switch {
	case !number.AsBigFloat().IsInt():
		return errors.New("takes a whole number, without a fraction")
	case accuracy == big.Exact && out.CanInt() && !out.OverflowInt(n):
		out.SetInt(n)
	case accuracy == big.Exact && out.CanUint() && n >= 0 && !out.OverflowUint(uint64(n)):
		out.SetUint(uint64(n))
	default:
		return errors.New("is out of range")
	}
	return nil
}

func isMap(value cty.Value) bool { return value.Type().IsMapType() || value.Type().IsObjectType() }

func setList(out reflect.Value, value cty.Value) error {
	if value.IsNull() || !value.CanIterateElements() || isMap(value) {
		if value.Type() == cty.String && !value.IsNull() {
			return fmt.Errorf("takes a list, not one string: write [%s]", describe(value))
		}
		return fmt.Errorf("takes a list in [ ], not %s", describe(value))
	}
	out.Set(reflect.MakeSlice(out.Type(), value.LengthInt(), value.LengthInt()))
	for i, item := range value.AsValueSlice() {
		if err := setValue(out.Index(i), item); err != nil {
			return fmt.Errorf("item %d %w", i+1, err)
		}
	}
	return nil
}

func setMap(out reflect.Value, value cty.Value) error {
	if value.IsNull() || !isMap(value) {
		return fmt.Errorf("takes a map, as in { name = \"value\" }, not %s", describe(value))
	}
	out.Set(reflect.MakeMap(out.Type()))
	for key, entry := range value.Elements() {
		item := reflect.New(out.Type().Elem()).Elem()
		if err := setValue(item, entry); err != nil {
			return fmt.Errorf("entry %q %w", key.AsString(), err)
		}
		out.SetMapIndex(reflect.ValueOf(key.AsString()), item)
	}
	return nil
}

// plainValue returns value in the types of decoded JSON, except that whole numbers are int64.
func plainValue(value cty.Value) (any, error) {
	switch {
	case value.IsNull():
		return nil, nil
	case value.Type() == cty.String:
		return value.AsString(), nil
	case value.Type() == cty.Bool:
		return value.True(), nil
	case value.Type() == cty.Number:
		if n, accuracy := value.AsBigFloat().Int64(); accuracy == big.Exact {
			return n, nil
		}
		if n, _ := value.AsBigFloat().Float64(); !math.IsInf(n, 0) {
			return n, nil
		}
		return nil, errors.New("is out of range")
	case isMap(value):
		var entries map[string]any
		err := setMap(reflect.ValueOf(&entries).Elem(), value)
		return entries, err
	}
	var list []any
	err := setList(reflect.ValueOf(&list).Elem(), value)
	return list, err
}

func describe(value cty.Value) string {
	switch {
	case value.IsNull():
		return "null"
	case value.Type() == cty.String:
		return fmt.Sprintf("%.60q", value.AsString())
	case value.Type().IsPrimitiveType():
		return "a " + value.Type().FriendlyName()
	case isMap(value):
		return "a map"
	}
	return "a list"
}

var quantity = regexp.MustCompile(`^\s*(\d{1,9}(?:\.\d+)?)\s*([a-z]*)\s*$`)

func splitQuantity(text string) (amount float64, unit string, ok bool) {
	match := quantity.FindStringSubmatch(strings.ToLower(text))
	if match == nil {
		return 0, "", false
	}
	amount, err := strconv.ParseFloat(match[1], 64)
	return amount, match[2], err == nil
}

func durationAdvice(text string) string {
	amount, unit, ok := splitQuantity(text)
	unit = strings.TrimSuffix(unit, "s")
	switch {
	case !ok:
	case unit == "" || unit == "sec" || unit == "second":
		return fmt.Sprintf(`did you mean "%vs"?`, amount)
	case unit == "min" || unit == "minute":
		return fmt.Sprintf(`did you mean "%vm"?`, amount)
	case unit == "h" || unit == "hr" || unit == "hour":
		return fmt.Sprintf(`did you mean "%vh"?`, amount)
	case unit == "d" || unit == "day":
		return fmt.Sprintf(`did you mean "%vh"?`, 24*amount)
	}
	return `write it like "30s", "5m" or "1h30m"`
}

var (
	settingUnits = map[string]string{"memory": "MB", "memory_max": "MB", "size": "MB", "max_file_size": "MB", "cpu": "MHz"}
	unitFactors  = map[string]map[string]float64{
		"MB":  {"m": 1, "mb": 1, "mi": 1, "mib": 1, "g": 1024, "gb": 1024, "gi": 1024, "gib": 1024},
		"MHz": {"mhz": 1, "ghz": 1000},
	}
)

// unitAdvice helps with a string where a number belongs.
func unitAdvice(name string, out reflect.Value, value cty.Value) string {
	if value.Type() != cty.String || innermost(out.Type()).Kind() != reflect.Int {
		return ""
	}
	if strings.HasPrefix(value.AsString(), "${") {
		return ": only strings are filled in at run time; an input variable is written var.NAME"
	}
	base := settingUnits[name]
	if amount, unit, ok := splitQuantity(value.AsString()); ok && unitFactors[base][unit] != 0 {
		return fmt.Sprintf(": it counts %s without a unit, so write %s = %.0f", base, name, amount*unitFactors[base][unit])
	}
	return ""
}
