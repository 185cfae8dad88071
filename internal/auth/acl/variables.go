package acl

import (
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"
)

// The capabilities on a variable's path, besides Read and Write.
const (
	List    Capability = "list"
	Destroy Capability = "destroy"
)

// variableName joins a namespace and a path, or their patterns, into what rules are kept by.
func variableName(namespace, path string) string { return namespace + "\x00" + path }

// OnVariable reports whether a capability is granted on a variable.
func (g *Grants) OnVariable(namespace, path string, capability Capability) bool {
	if g.management {
		return true
	}
	name := variableName(namespace, path)
	granted := g.variables.find(name)
	if granted[deny] || g.namespaces.find(namespace)[deny] {
		return false
	}
	reads := granted[Read] || slices.Contains(g.ownVariables, name)
	return granted[capability] || reads && (capability == Read || capability == List)
}

// OnSomeVariable reports whether a capability may be granted on a variable that
// is yet to be named, in a namespace or, for *, in any.
func (g *Grants) OnSomeVariable(namespace string, capability Capability) bool {
	applies := func(name string) bool {
		pattern, _, _ := strings.Cut(name, "\x00")
		return namespace == "*" || glob.Glob(pattern, namespace)
	}
	anyOf := []Capability{capability}
	if capability == List {
		anyOf = append(anyOf, Read)
	}
	for name, granted := range g.variables {
		if applies(name) && granted.allows(anyOf) {
			return true
		}
	}
	return g.management || slices.Contains(anyOf, Read) && slices.ContainsFunc(g.ownVariables, applies)
}
