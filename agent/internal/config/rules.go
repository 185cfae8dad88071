package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

// decoder collects what applying files and flags to a Config has to say.
type decoder struct {
	origins  map[string]origin // where each key was last set
	warned   map[string]bool
	warnings []string
	problems []error
	onBlock  func(key string, known keys) // may be nil; it lets a test list the keys
}

func (d *decoder) fail(at origin, format string, args ...any) {
	d.problems = append(d.problems, at.errorf(format, args...))
}

// warn speaks once for each key, however often it is set.
func (d *decoder) warn(key string, at origin, format string, args ...any) {
	if !d.warned[key] {
		d.warned[key] = true
		d.warnings = append(d.warnings, at.String()+": "+fmt.Sprintf(format, args...))
	}
}

// A rule stores the value of one key. Applying rules to one source after
// another is what merges them: scalars are replaced, lists and maps grow.
type rule func(d *decoder, key string, v value)

type keys map[string]rule

// with gives every name in a space-separated list the same rule.
func (k keys) with(r rule, names string) keys {
	for name := range strings.FieldsSeq(names) {
		k[name] = r
	}
	return k
}

// and adds other keys.
func (k keys) and(others keys) keys {
	maps.Copy(k, others)
	return k
}

// entries applies the rule that ruleFor picks to each field of a block. JSON
// may write a block as a list of objects.
func entries(ruleFor func(name string) rule) rule {
	return func(d *decoder, key string, v value) {
		switch v.shape {
		case scalar:
			d.fail(v.at, "%s must be a block, as in: %s { ... }", key, key[strings.LastIndex(key, ".")+1:])
		case list:
			for _, item := range v.items {
				entries(ruleFor)(d, key, item)
			}
		case object:
			for _, f := range v.fields {
				inner := strings.TrimPrefix(key+"."+f.name, ".")
				d.origins[inner] = f.value.at
				ruleFor(f.name)(d, inner, f.value)
			}
		}
	}
}

func block(known keys) rule {
	return blockOr(known, func(name string) rule {
		return func(d *decoder, key string, v value) {
			d.fail(v.at, "unknown key %q: %s", key, remedy(name, known))
		}
	})
}

// partialBlock is a block of which only some keys matter.
func partialBlock(known keys, others rule) rule {
	return blockOr(known, func(string) rule { return others })
}

func blockOr(known keys, ruleForOther func(name string) rule) rule {
	apply := entries(func(name string) rule {
		if r, ok := known[name]; ok {
			return r
		}
		return ruleForOther(name)
	})
	return func(d *decoder, key string, v value) {
		if d.onBlock != nil {
			d.onBlock(key, known)
		}
		apply(d, key, v)
	}
}

func remedy(name string, known keys) string {
	if home := homeOf(name); home != "" {
		return "it belongs " + home
	}
	if near := suggest.Closest(name, slices.Sorted(maps.Keys(known))); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return "remove it, or see docs/agent.md for the keys"
}

// parsed is the rule of a single value. As in Nomad, an empty string leaves
// the key as it was, and a number or a boolean may be quoted.
func parsed[T any](parse func(string) (T, error), store func(T)) rule {
	return func(d *decoder, key string, v value) {
		if v.shape != scalar {
			d.fail(v.at, "%s takes a single value, not a list or a block", key)
			return
		}
		if v.text == "" {
			return
		}
		result, err := parse(v.text)
		if err != nil {
			d.fail(v.at, "%s: %w", key, err)
			return
		}
		store(result)
	}
}

func set[T any](target *T, parse func(string) (T, error)) rule {
	return parsed(parse, func(result T) { *target = result })
}

func text(target *string) rule {
	return set(target, func(s string) (string, error) { return s, nil })
}

func boolean(target *bool) rule { return set(target, parseBool) }

func parseBool(s string) (bool, error) {
	b, err := strconv.ParseBool(s)
	if err != nil {
		return false, fmt.Errorf("%q is not true or false", s)
	}
	return b, nil
}

func integer[T int | int64 | uint64](target *T, least, most T) rule {
	return set(target, func(s string) (T, error) {
		n, err := strconv.ParseInt(s, 10, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", s, least, most)
		}
		return T(n), nil
	})
}

func duration(target *time.Duration) rule {
	return set(target, func(s string) (time.Duration, error) {
		d, err := time.ParseDuration(s)
		if err != nil || d <= 0 {
			return 0, fmt.Errorf(`%q is not a positive duration such as "30s" or "1h"`, s)
		}
		return d, nil
	})
}

func oneOf(target *string, choices ...string) rule {
	return set(target, func(s string) (string, error) {
		if !slices.Contains(choices, strings.ToLower(s)) {
			return "", fmt.Errorf("%q is not one of %s", s, strings.Join(choices, ", "))
		}
		return strings.ToLower(s), nil
	})
}

// each applies item to every element of a list, or to a lone value.
func each(item rule) rule {
	return func(d *decoder, key string, v value) {
		if v.shape != list {
			item(d, key, v)
		}
		for _, element := range v.items {
			item(d, key, element)
		}
	}
}

func textMap(target map[string]string) rule {
	return entries(func(name string) rule {
		return func(d *decoder, key string, v value) {
			if v.shape != scalar {
				d.fail(v.at, "%s takes a single value, not a list or a block", key)
			}
			target[name] = v.text
		}
	})
}

// unused is the rule of a Nomad key that Berth can do without.
func unused(d *decoder, key string, v value) {
	d.warn(key, v.at, "%s has no effect in Berth", key)
}

// ignored is unused, for a key of which an operator would ask why it cannot matter.
func ignored(reason string) rule {
	return func(d *decoder, key string, v value) {
		d.warn(key, v.at, "%s has no effect in Berth: %s", key, reason)
	}
}

// always is the rule of a key that may only say what Berth does anyway.
func always(only, remedy string) rule {
	return parsed(func(s string) (string, error) {
		if b, err := strconv.ParseBool(s); err == nil {
			s = strconv.FormatBool(b)
		}
		if !strings.EqualFold(s, only) {
			return "", fmt.Errorf("Berth supports only %s: %s", only, remedy) //nolint:staticcheck // a name
		}
		return s, nil
	}, func(string) {})
}

// absent is the rule of a key that must not be lost silently, but whose
// feature Berth lacks. An empty or false value asks for nothing.
func absent(reason string) rule {
	return func(d *decoder, key string, v value) {
		off := v.shape == scalar && (v.text == "" || strings.EqualFold(v.text, "false"))
		if off || v.shape == list && len(v.items) == 0 {
			return
		}
		d.fail(v.at, "%s is not supported: %s", key, reason)
	}
}
