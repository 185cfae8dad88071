package jobtemplate

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/berth-scheduler/berth/internal/pattern"
)

// budget bounds all that one rendering writes and its functions return, whether or not it is kept.
const budget = 512 << 20

var errOverBudget = fmt.Errorf("the template has made more than %d MiB of values", budget>>20)

// builtins are those of text/template that make a text. They are named so that they can be metered.
var builtins = template.FuncMap{
	"print": fmt.Sprint, "printf": fmt.Sprintf, "println": fmt.Sprintln,
	"html": template.HTMLEscaper, "js": template.JSEscaper, "urlquery": template.URLQueryEscaper,
}

// These do not look inside their arguments, and are called in loops over large
// ones. The first make nothing, and the second copy one list.
var (
	accessors = strings.Fields("scratch sprig_hasKey sprig_set sprig_unset sprig_get sprig_first sprig_last sprig_empty sprig_default")
	appenders = strings.Fields("sprig_append sprig_mustAppend sprig_prepend sprig_mustPrepend")
)

// meter returns a function that is like the given one, but charges what it makes to the rendering.
func (r *rendering) meter(name string, function any) any {
	if slices.Contains(accessors, name) {
		return function
	}
	inner := reflect.ValueOf(function)
	call := inner.Call
	if inner.Type().IsVariadic() {
		call = inner.CallSlice
	}
	appends := slices.Contains(appenders, name)
	// text/template takes a panic for the function's error.
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	return reflect.MakeFunc(inner.Type(), func(args []reflect.Value) []reflect.Value {
		check(context.Cause(r.ctx))
		if appends {
			results := call(args)
			check(r.charge(results[0].Len() * elementWeight))
			return results
		}
		check(admit(name, args))
		results := call(args)
		_, err := r.chargeFor(results[0])
		check(err)
		return results
	}).Interface()
}

// chargeFor passes on a value that has just been made.
func (r *rendering) chargeFor(value reflect.Value) (reflect.Value, error) {
	made, err := weigh(value)
	if err == nil {
		err = r.charge(made.bytes)
	}
	return value, err
}

func (r *rendering) charge(bytes int) error {
	if r.made += bytes; r.made > budget {
		return errOverBudget
	}
	return nil
}

// admit refuses a call that would take too much memory before its result could be weighed.
func admit(name string, args []reflect.Value) error {
	if takesPattern(name) && pattern.TooLarge(args[0].String()) {
		return pattern.ErrTooLarge
	}
	given, err := weigh(args...)
	if err == nil && forecast(name, args, given) > maxWeight {
		return errTooHeavy
	}
	return err
}

// takesPattern reports whether a function's first argument is a regular expression.
func takesPattern(function string) bool {
	return strings.Contains(strings.ToLower(function), "regex") && function != "sprig_regexQuoteMeta"
}

// forecast returns about what a function that multiplies its input would take, and zero for any other.
func forecast(name string, args []reflect.Value, given scale) int {
	const entryWeight = 4 * elementWeight // of a map or a parsed document
	text := func(i int) string { return args[i].String() }
	switch name {
	case "printf":
		return formatted(text(0), given)
	case "replaceAll", "sprig_replace":
		return strings.Count(text(2), text(0)) * len(text(1))
	case "regexReplaceAll":
		return replaced(text(0), text(2), text(1))
	case "sprig_regexReplaceAll", "sprig_mustRegexReplaceAll", "sprig_regexReplaceAllLiteral", "sprig_mustRegexReplaceAllLiteral":
		return replaced(text(0), text(1), text(2))
	case "sprig_regexSplit", "sprig_mustRegexSplit", "sprig_regexFindAll", "sprig_mustRegexFindAll":
		matches, _ := countMatches(text(0), text(1))
		return matches * entryWeight
	case "join", "sprig_join":
		list := reflect.ValueOf(args[1].Interface())
		if list.Kind() == reflect.Slice {
			return list.Len() * len(text(0))
		}
	case "split", "splitToMap", "sprig_split", "sprig_splitList", "sprig_splitn":
		return strings.Count(text(len(args)-1), text(0)) * entryWeight
	case "parseJSON", "parseYAML", "sprig_fromJson", "sprig_mustFromJson":
		marks := 0
		for _, mark := range []string{",", "[", "{", ": ", "- ", "\n"} {
			marks += strings.Count(text(0), mark)
		}
		return marks * entryWeight
	case "byMeta":
		// Each key adds its value, or its name, to the group name of each instance.
		instances, _ := weigh(args[1])
		return strings.Count(text(0), ",")*instances.bytes + len(text(0))*args[1].Len()
	case "explodeMap":
		for key := range args[0].Seq() {
			if strings.Count(key.String(), "/") > maxValueDepth {
				return maxWeight + 1
			}
		}
	}
	return 0
}

// countMatches also returns how many bytes they cover. A bad pattern is the function's to report.
func countMatches(pattern, text string) (matches, bytes int) {
	if compiled, err := regexp.Compile(pattern); err == nil {
		compiled.ReplaceAllStringFunc(text, func(match string) string {
			matches, bytes = matches+1, bytes+len(match)
			return ""
		})
	}
	return matches, bytes
}

func replaced(pattern, text, with string) int {
	matches, bytes := countMatches(pattern, text)
	return matches*len(with) + bytes*strings.Count(with, "$")
}

var (
	// verbStart matches a verb up to its letter.
	verbStart = regexp.MustCompile(`%[-+# .*\d\[\]]*`)
	verbWidth = regexp.MustCompile(`\d+|\*`)
)

// formatted allows for a width, which pads each element of a list, and for an index, which repeats an argument.
func formatted(format string, given scale) int {
	const widest = 1e6 // that fmt takes from an argument
	verbs := strings.Count(format, "%")
	if verbs > maxActions {
		return maxWeight + 1
	}
	width, copies := 0, 1
	for _, verb := range verbStart.FindAllString(format, -1) {
		if strings.Contains(verb, "[") {
			copies++
		}
		for _, digits := range verbWidth.FindAllString(verb, -1) {
			n, err := strconv.ParseUint(digits, 10, 24)
			if err != nil {
				n = widest
			}
			width = max(width, int(n))
		}
	}
	return copies * min(given.bytes+given.elements*width, maxWeight+1)
}
