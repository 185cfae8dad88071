package taskenv

import (
	"maps"
	"slices"
	"strings"
)

const metaPrefix = "NOMAD_META_"

// addMeta gives each key also in upper case, unless that is a key itself. A value may refer to another, and
// a cycle stays as text. It cannot refer to the env block or to templates: whoever dispatches a job sets meta, and
// must not reach its secrets that way.
func (e *Env) addMeta(meta map[string]string) {
	var spellings [][2]string // a variable's name and its key; the later wins
	keys := slices.Sorted(maps.Keys(meta))
	for _, key := range keys {
		spellings = append(spellings, [2]string{metaPrefix + strings.ToUpper(key), key})
	}
	for _, key := range keys {
		spellings = append(spellings, [2]string{metaPrefix + key, key})
	}
	keyOf := make(map[string]string, len(spellings))
	for _, s := range spellings {
		keyOf[s[0]] = s[1]
		keyOf[cleanName(s[0])] = s[1]
	}

	r := resolver{env: e, visited: map[string]bool{}}
	values := map[string]string{}
	var lookup func(name string) (string, bool)
	resolve := func(key string) (string, bool) {
		if value, first := r.expandOnce(key, meta[key], lookup); first {
			values[key] = value
		}
		value, done := values[key]
		return value, done
	}
	lookup = func(name string) (string, bool) {
		if key, ok := keyOf[name]; ok {
			return resolve(key)
		}
		return e.Lookup(name)
	}
	for _, key := range keys {
		resolve(key)
	}
	for _, s := range spellings {
		e.setClean(s[0], values[s[1]])
	}
}

// setClean sets a variable under its clean name. References may use either spelling.
func (e *Env) setClean(name, value string) {
	e.references[name] = value
	e.Own[cleanName(name)] = value
}

// cleanName has an underscore for each unusual character.
func cleanName(name string) string {
	return strings.Map(func(c rune) rune {
		if c == '.' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' {
			return c
		}
		return '_'
	}, name)
}

// addJobVariables adds the env block, whose entries may refer to each other. One
// that refers to itself, as in PATH = "${PATH}:/opt/bin", gets the value beneath. A name
// that has no other value gets the one that a template has rendered.
func (e *Env) addJobVariables(block, rendered map[string]string) {
	r := resolver{env: e, visited: map[string]bool{}}
	var lookup func(name string) (string, bool)
	lookup = func(name string) (string, bool) {
		if text, ok := block[name]; ok {
			if value, first := r.expandOnce(name, text, lookup); first {
				e.Own[e.Interpolate(name)] = value
			}
		}
		if value, ok := e.Lookup(name); ok {
			return value, true
		}
		value, ok := rendered[name]
		return value, ok
	}
	for _, name := range slices.Sorted(maps.Keys(block)) {
		lookup(name)
	}
}

// resolver expands variables that may refer to each other, each once and to a bounded depth.
type resolver struct {
	env     *Env
	visited map[string]bool
	depth   int
}

// expandOnce reports false for a variable that is or has been expanded already, or lies too deep.
func (r *resolver) expandOnce(name, text string, lookup func(string) (string, bool)) (string, bool) {
	if r.visited[name] {
		return "", false
	}
	if r.depth == maxChain {
		r.env.chainTooLong = true
		return "", false
	}
	r.visited[name] = true
	r.depth++
	defer func() { r.depth-- }()
	return r.env.expand(text, lookup), true
}
