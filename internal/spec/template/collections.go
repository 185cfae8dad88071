package template

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template"
)

var collectionFunctions = template.FuncMap{
	"in":                   func(list, needle any) bool { return contains(needle, list) },
	"contains":             contains,
	"containsAll":          func(needles, list any) bool { return !anyNeedle(needles, list, false) },
	"containsNotAll":       func(needles, list any) bool { return anyNeedle(needles, list, false) },
	"containsAny":          func(needles, list any) bool { return anyNeedle(needles, list, true) },
	"containsNone":         func(needles, list any) bool { return !anyNeedle(needles, list, true) },
	"loop":                 loop,
	"explodeMap":           explodeMap,
	"mergeMap":             func(base, more map[string]any) map[string]any { return merge(base, more, false) },
	"mergeMapWithOverride": func(base, more map[string]any) map[string]any { return merge(base, more, true) },
}

// elements returns nothing for what is not a list.
func elements(list reflect.Value) (all []any) {
	if list.Kind() == reflect.Slice || list.Kind() == reflect.Array {
		for _, element := range list.Seq2() {
			all = append(all, element.Interface())
		}
	}
	return all
}

// contains looks for an element in a list, or a text in a text.
func contains(needle, list any) bool {
	if text, ok := list.(string); ok {
		part, ok := needle.(string)
		return ok && strings.Contains(text, part)
	}
	wanted, notNumber := toNumber(needle)
	return slices.ContainsFunc(elements(reflect.ValueOf(list)), func(element any) bool {
		if n, err := toNumber(element); err == nil && notNumber == nil {
			return n == wanted
		}
		return reflect.DeepEqual(element, needle)
	})
}

func anyNeedle(needles, list any, present bool) bool {
	return slices.ContainsFunc(elements(reflect.ValueOf(needles)), func(needle any) bool { return contains(needle, list) == present })
}

// loop counts from 0, or the first of two bounds, up to but not including the last.
func loop(bounds ...any) (iter.Seq[int64], error) {
	if len(bounds) != 1 && len(bounds) != 2 {
		return nil, errors.New("it takes an end, or a start and an end")
	}
	var from, to int64
	for _, bound := range bounds {
		value, err := strconv.ParseInt(fmt.Sprint(bound), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%q is not a whole number", fmt.Sprint(bound))
		}
		from = to
		to = value
	}
	return func(yield func(int64) bool) {
		for i := from; i < to && yield(i); i++ {
		}
	}, nil
}

// explodeMap nests a map by the slashes in its keys.
func explodeMap(flat map[string]any) (map[string]any, error) {
	nested := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(flat)) {
		parts := strings.Split(key, "/")
		level := nested
		for _, part := range parts[:len(parts)-1] {
			if level[part] == nil {
				level[part] = map[string]any{}
			}
			inner, ok := level[part].(map[string]any)
			if !ok {
				return nil, fmt.Errorf("the key %q is below another value", key)
			}
			// A map that came with the input is not to be changed.
			inner = maps.Clone(inner)
			level[part] = inner
			level = inner
		}
		if last := parts[len(parts)-1]; last != "" {
			level[last] = flat[key]
		}
	}
	return nested, nil
}

// merge joins two maps, and the maps within them, in a new one.
func merge(base, more map[string]any, override bool) map[string]any {
	merged := map[string]any{}
	maps.Copy(merged, base)
	for key, value := range more {
		old, oldIsMap := merged[key].(map[string]any)
		if inner, isMap := value.(map[string]any); isMap && oldIsMap {
			merged[key] = merge(old, inner, override)
		} else if override || merged[key] == nil || reflect.ValueOf(merged[key]).IsZero() {
			merged[key] = value
		}
	}
	return merged
}
