package taskenv

import (
	"fmt"
	"regexp"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxSubstituted is more than a process can be given. Variables that each repeat
// the one before would otherwise take all of the agent's memory.
const maxSubstituted = 16 << 20

// maxChain bounds the stack that resolving takes, since its overflow would end the agent.
const maxChain = 1000

var (
	reference = regexp.MustCompile(structs.ReferencePattern)
	// indexed matches attr["a.b"], the form for keys that are not identifiers.
	indexed = regexp.MustCompile(`^(env|attr|meta|node)\["([^"]*)"\]$`)
)

// Interpolate replaces each reference that has a value. The others stay as they
// are, so that a shell can have them.
func (e *Env) Interpolate(text string) string { return e.expand(text, e.Lookup) }

// Err reports that references were left as they are because they grew too large or deep,
// or gave a variable a name or a value that no process can be given.
func (e *Env) Err() error {
	if e.substituted.Load() > maxSubstituted {
		return fmt.Errorf("the task's ${...} references come to more than %d MiB: put large values in a template", maxSubstituted>>20)
	}
	if e.chainTooLong {
		return fmt.Errorf("more than %d variables or meta values each refer to the next: write some of the values out", maxChain)
	}
	for name, value := range e.Own {
		switch {
		case name == "" || strings.ContainsAny(name, "=\x00"):
			return fmt.Errorf("a variable's name comes out as %q: it cannot be empty, or hold = or a null character", name)
		case strings.ContainsRune(value, 0):
			return fmt.Errorf("the variable %q comes to hold a null character: remove it from what the variable refers to", name)
		}
	}
	return nil
}

// InterpolateMap returns a copy of values with each of them interpolated.
func (e *Env) InterpolateMap(values map[string]string) map[string]string {
	result := make(map[string]string, len(values))
	for key, value := range values {
		result[key] = e.Interpolate(value)
	}
	return result
}

// InterpolateConfig returns a copy of a driver's config with its strings
// interpolated. There, $${ stands for a literal ${.
func (e *Env) InterpolateConfig(config map[string]any) map[string]any {
	result := make(map[string]any, len(config))
	for key, value := range config {
		result[key] = e.interpolateValue(value)
	}
	return result
}

func (e *Env) interpolateValue(value any) any {
	switch value := value.(type) {
	case string:
		parts := strings.Split(value, "$${")
		for i, part := range parts {
			parts[i] = e.Interpolate(part)
		}
		return strings.Join(parts, "${")
	case []string:
		return interpolateList(e, value)
	case []any:
		return interpolateList(e, value)
	case map[string]any:
		return e.InterpolateConfig(value)
	}
	return value
}

func interpolateList[T any](e *Env, list []T) []any {
	result := make([]any, len(list))
	for i, item := range list {
		result[i] = e.interpolateValue(item)
	}
	return result
}

// Lookup returns a variable, or a fact of the node such as attr.cpu.arch.
func (e *Env) Lookup(name string) (string, bool) {
	for _, values := range []map[string]string{e.Own, e.references, e.Host} {
		if value, ok := values[name]; ok {
			return value, true
		}
	}
	return "", false
}

func (e *Env) expand(text string, lookup func(name string) (string, bool)) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		name := strings.TrimSpace(match[2 : len(match)-1])
		if parts := indexed.FindStringSubmatch(name); parts != nil {
			name = parts[1] + "." + parts[2]
		}
		if value, ok := lookup(strings.TrimPrefix(name, "env.")); ok && e.substituted.Add(int64(len(value))) <= maxSubstituted {
			return value
		}
		return match
	})
}
