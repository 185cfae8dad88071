package jobspec

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/zclconf/go-cty/cty"
	"go.yaml.in/yaml/v2"

	"github.com/berth-scheduler/berth/internal/pattern"
	"github.com/berth-scheduler/berth/internal/syntax"
)

const (
	unaffordable = maxExpansion + 1
	// decodeCost is for each byte of a document.
	decodeCost = 8
)

// forecast bounds, before the call, the functions that can make much more than they are
// given, or take much longer than reading it. given is the cost of the arguments.
func forecast(name string, args []cty.Value, given float64) float64 {
	if slices.ContainsFunc(args, func(arg cty.Value) bool { return !arg.IsKnown() }) {
		return 0
	}
	// A null gets here only where the function takes any type.
	number := func(i int) float64 { n, _ := args[i].AsBigFloat().Float64(); return n }
	text := func(i int) string { return args[i].AsString() }
	size := func(i int) float64 { return float64(len(text(i))) }
	switch name {
	case "setproduct":
		cost := float64(valueCost)
		for _, arg := range args {
			cost *= lengthOf(arg)
		}
		return cost
	case "distinct": // it compares each with each
		return lengthOf(args[0]) * given / valueCost
	case "indent":
		return number(0) * float64(1+strings.Count(text(1), "\n"))
	case "join":
		return size(0) * lengthOf(args[1:]...)
	case "split":
		return float64(strings.Count(text(1), text(0))) * valueCost
	case "replace":
		return float64(strings.Count(text(0), text(1))) * size(2)
	case "regex_replace":
		return replacedSize(text(0), text(1), text(2))
	case "format":
		return formattedSize(text(0), given)
	case "formatlist":
		return formatListSize(text(0), args[1:], given)
	case "csvdecode", "jsondecode", "yamldecode":
		if cost := size(0) * decodeCost; cost > maxExpansion || !explodes(name, text(0)) {
			return cost
		}
		return unaffordable
	case "bcrypt":
		const usualRounds, mostRounds, roundCost = 10, 15, 256
		rounds := float64(usualRounds)
		if len(args) > 1 {
			rounds = max(number(1), rounds)
		}
		if rounds > mostRounds {
			return unaffordable
		}
		return roundCost * math.Exp2(rounds)
	}
	return 0
}

// lengthOf counts the elements of collections, and any other value as one.
func lengthOf(values ...cty.Value) (length float64) {
	for _, value := range values {
		if !value.IsNull() && value.CanIterateElements() {
			length += float64(value.LengthInt())
		} else {
			length++
		}
	}
	return length
}

// replacedSize leaves a bad pattern for the function to report.
func replacedSize(text, expression, with string) (size float64) {
	if compiled, err := pattern.Compile(expression); errors.Is(err, pattern.ErrTooLarge) {
		return unaffordable
	} else if err == nil {
		groups := strings.Count(with, "$")
		compiled.ReplaceAllStringFunc(text, func(match string) string {
			size += float64(len(with) + groups*len(match))
			return ""
		})
	}
	return size
}

var (
	// verbStart matches a verb up to its letter.
	verbStart = regexp.MustCompile(`%[-+# .\d\[\]]*`)
	verbWidth = regexp.MustCompile(`\d+`)
)

// formattedSize allows for widths, and for indexes, which repeat an argument.
func formattedSize(format string, given float64) (size float64) {
	if strings.Count(format, "%") > maxExpansion/valueCost {
		return unaffordable
	}
	for _, verb := range verbStart.FindAllString(format, -1) {
		if strings.Contains(verb, "[") {
			size += given - float64(len(format))
		}
		for _, digits := range verbWidth.FindAllString(verb, -1) {
			width, _ := strconv.ParseFloat(digits, 64) // too many digits give infinity
			size += width
		}
	}
	return size
}

// formatListSize is for a format, and the arguments that are no lists, repeated for each row.
func formatListSize(format string, args []cty.Value, given float64) float64 {
	rows, repeated := 1.0, float64(len(format))
	for _, arg := range args {
		if rows = max(rows, lengthOf(arg)); arg.IsNull() || !arg.Type().IsListType() && !arg.Type().IsTupleType() && !arg.Type().IsSetType() {
			repeated += costOf(arg)
		}
	}
	return rows * (repeated + formattedSize(format, repeated+given/rows))
}

// explodes reports a document that nests, repeats itself or counts beyond what its decoder survives.
// Any other mistake is for the decoder to report.
func explodes(decoder, text string) bool {
	switch decoder {
	case "jsondecode":
		fault := syntax.CheckJSON([]byte(text))
		return fault != nil && fault.Excess
	case "yamldecode":
		err := yaml.Unmarshal([]byte(text), new(any))
		return err != nil && (strings.Contains(err.Error(), "excessive aliasing") || strings.Contains(err.Error(), "max depth"))
	}
	return false
}
