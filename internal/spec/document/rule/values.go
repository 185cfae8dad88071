package rule

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

func single(store Rule) Rule {
	return Once(func(d *Decoder, key string, v document.Value) {
		if v.Shape != document.Scalar {
			d.Failf(v.At, "%s takes a single value, not a list or a block", key)
			return
		}
		store(d, key, v)
	})
}

// Parsed is the rule of a single value. As in Nomad, an empty string leaves
// the key as it was, and a number or a boolean may be quoted.
func Parsed[T any](parse func(string) (T, error), store func(T)) Rule {
	return single(func(d *Decoder, key string, v document.Value) {
		if v.Text == "" {
			return
		}
		result, err := parse(v.Text)
		if err != nil {
			d.Failf(v.At, "%s: %v", key, err)
			return
		}
		store(result)
	})
}

// Set is Parsed for a value that goes into a variable.
func Set[T any](target *T, parse func(string) (T, error)) Rule {
	return Parsed(parse, func(result T) { *target = result })
}

// Text is the rule of any text.
func Text(target *string) Rule {
	return Set(target, func(s string) (string, error) { return s, nil })
}

// Bool is the rule of true or false.
func Bool(target *bool) Rule { return Set(target, ParseBool) }

// ParseBool reads true or false.
func ParseBool(s string) (bool, error) {
	b, err := strconv.ParseBool(s)
	if err != nil {
		return false, fmt.Errorf("%q is not true or false", s)
	}
	return b, nil
}

// Integer is the rule of a whole number within bounds.
func Integer[T int | int64 | uint64](target *T, least, most T) Rule {
	return Set(target, func(s string) (T, error) {
		n, err := strconv.ParseInt(s, 10, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", s, least, most)
		}
		return T(n), nil
	})
}

// Duration is the rule of a positive duration.
func Duration(target *time.Duration) Rule {
	return Set(target, func(s string) (time.Duration, error) {
		d, err := time.ParseDuration(s)
		if err != nil || d <= 0 {
			return 0, fmt.Errorf(`%q is not a positive duration such as "30s" or "1h"`, s)
		}
		return d, nil
	})
}

// OneOf is the rule of a choice, in any case.
func OneOf(target *string, choices ...string) Rule {
	return Set(target, func(s string) (string, error) {
		if !slices.Contains(choices, strings.ToLower(s)) {
			return "", fmt.Errorf("%q is not one of %s", s, strings.Join(choices, ", "))
		}
		return strings.ToLower(s), nil
	})
}

// TextList is the rule of a list of text. An empty list or string gives an empty list, and not nil.
func TextList(target *[]string) Rule {
	return Once(func(d *Decoder, key string, v document.Value) {
		*target = []string{}
		if v.Shape == document.Scalar && v.Text == "" {
			return
		}
		for _, item := range v.Elements() {
			if item.Shape != document.Scalar {
				d.Failf(item.At, `%s is a list of text, such as ["a", "b"]`, key)
			}
			*target = append(*target, item.Text)
		}
	})
}

// TextMap is the rule of a block with keys of any name, and text for each.
func TextMap(target *map[string]string) Rule {
	rules := Keys{}
	entries := Entries(func(name string) Rule {
		if rules[name] == nil {
			rules[name] = single(func(_ *Decoder, _ string, v document.Value) { (*target)[name] = v.Text })
		}
		return rules[name]
	})
	return func(d *Decoder, key string, v document.Value) {
		if *target == nil {
			*target = map[string]string{}
		}
		entries(d, key, v)
	}
}
