package template

import (
	"fmt"
	"maps"
	"slices"
)

// scratch is a template's notepad. Its setters return an empty text, so that they print nothing.
type scratch map[string]any

func (s scratch) Key(key string) bool {
	_, set := s[key]
	return set
}

func (s scratch) Get(key string) any { return s[key] }

func (s scratch) Set(key string, value any) string { return store(s, key, value, true) }

func (s scratch) SetX(key string, value any) string { return store(s, key, value, false) }

func (s scratch) MapSet(name, key string, value any) (string, error) {
	return s.storeIn(name, key, value, true)
}

func (s scratch) MapSetX(name, key string, value any) (string, error) {
	return s.storeIn(name, key, value, false)
}

func (s scratch) MapValues(name string) (values []any) {
	named, _ := s[name].(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(named)) {
		values = append(values, named[key])
	}
	return values
}

func (s scratch) storeIn(name, key string, value any, replace bool) (string, error) {
	if !s.Key(name) {
		s[name] = map[string]any{}
	}
	named, ok := s[name].(map[string]any)
	if !ok {
		return "", fmt.Errorf("%q is not a map", name)
	}
	return store(named, key, value, replace), nil
}

func store(target map[string]any, key string, value any, replace bool) string {
	if _, set := target[key]; replace || !set {
		target[key] = value
	}
	return ""
}
