package httpapi_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// oddValues returns what a careless program might send for a field of a type.
func oddValues(t reflect.Type) []string {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return append(oddValues(t.Elem()), `null`)
	case kind == reflect.Struct:
		return []string{`{}`}
	case kind == reflect.Slice:
		return []string{`[]`, `[null]`, `[null, null]`, `[{}]`}
	case kind == reflect.Map:
		return []string{`{"": null}`, `{"a": null}`, `{"a": {}}`}
	case kind == reflect.String:
		return []string{`""`, `"${"`, `"../\u0000*"`}
	case kind == reflect.Bool:
		return []string{`true`}
	case reflect.Zero(t).CanInt(), reflect.Zero(t).CanUint():
		return []string{`0`, `1`, `-1`, `9223372036854775807`}
	}
	return nil
}

// oddity is a sound JSON value with one odd part.
type oddity struct {
	change string // such as .Job.Priority = -1
	value  json.RawMessage
}

// oddities yields each way to make one part of a value of type t odd. It adds the
// fields that the value's objects lack, and looks at the first entry of a list.
func oddities(sound json.RawMessage, t reflect.Type) iter.Seq[oddity] {
	return func(yield func(oddity) bool) {
		for _, odd := range oddValues(t) {
			if odd != string(sound) && !yield(oddity{" = " + odd, json.RawMessage(odd)}) {
				return
			}
		}
		for _, part := range partsOf(sound, t) {
			for odd := range oddities(part.value, part.goType) {
				if !yield(oddity{part.name + odd.change, part.replace(odd.value)}) {
					return
				}
			}
		}
	}
}

type part struct {
	name    string
	value   json.RawMessage
	goType  reflect.Type
	replace func(json.RawMessage) json.RawMessage // returns the whole
}

func partsOf(whole json.RawMessage, t reflect.Type) (parts []part) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	var list []json.RawMessage
	if t.Kind() == reflect.Slice && json.Unmarshal(whole, &list) == nil && len(list) > 0 {
		return []part{{"[0]", list[0], t.Elem(), func(first json.RawMessage) json.RawMessage {
			return jsonOf(append([]json.RawMessage{first}, list[1:]...))
		}}}
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(whole, &object) != nil || object == nil {
		return nil
	}
	add := func(key string, goType reflect.Type) {
		parts = append(parts, part{"." + key, object[key], goType, func(value json.RawMessage) json.RawMessage {
			changed := maps.Clone(object)
			changed[key] = value
			return jsonOf(changed)
		}})
	}
	if t.Kind() == reflect.Map {
		for _, key := range slices.Sorted(maps.Keys(object)) {
			add(key, t.Elem())
		}
	} else if t.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(t) {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && !field.Anonymous && key != "-" {
				add(cmp.Or(key, field.Name), field.Type)
			}
		}
	}
	return parts
}

func jsonOf[T any](value T) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprint("a test's own value is not JSON: ", err))
	}
	return text
}
