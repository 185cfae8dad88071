// Package acl reads Nomad's policy language and says what policies allow.
package acl

import (
	"maps"
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"
)

// Grants is what some policies allow together. The zero value allows nothing.
type Grants struct {
	management  bool
	areas       rules
	namespaces  rules
	pools       rules
	hostVolumes rules
	variables   rules // by variableName

	// These are a workload's own, whatever its policies.
	ownVariables []string
	everywhere   Capability
}

var (
	// Everything is what a management token is granted.
	Everything = &Grants{management: true}
	// Nothing is what a caller without policies is granted.
	Nothing = &Grants{}
)

// Merge returns what the holder of all the given grants may do.
func Merge(all ...*Grants) *Grants {
	merged := &Grants{areas: rules{}, namespaces: rules{}, pools: rules{}, hostVolumes: rules{}, variables: rules{}}
	for _, grants := range all {
		merged.areas.merge(grants.areas)
		merged.namespaces.merge(grants.namespaces)
		merged.pools.merge(grants.pools)
		merged.hostVolumes.merge(grants.hostVolumes)
		merged.variables.merge(grants.variables)
	}
	return merged
}

// Management reports whether everything is allowed, ACLs themselves included.
func (g *Grants) Management() bool { return g.management }

// InArea reports whether a capability is granted in an area.
func (g *Grants) InArea(area Area, capability Capability) bool {
	return g.management || g.areas[string(area)].allows([]Capability{capability})
}

// InNamespace reports whether one of the capabilities is granted in a
// namespace. Given none, it reports whether anything is.
func (g *Grants) InNamespace(name string, anyOf ...Capability) bool {
	granted := g.namespaces.find(name)
	return g.management || granted.allows(anyOf) || !granted[deny] && g.grantsEverywhere(anyOf)
}

// InSomeNamespace is InNamespace for a namespace that is yet to be named.
func (g *Grants) InSomeNamespace(anyOf ...Capability) bool {
	return g.management || g.namespaces.someAllows(anyOf) || g.grantsEverywhere(anyOf)
}

// InPool reports whether a capability is granted in a node pool.
func (g *Grants) InPool(name string, capability Capability) bool {
	return g.management || g.pools.find(name).allows([]Capability{capability})
}

// InSomePool is InPool for a node pool that is yet to be named.
func (g *Grants) InSomePool(capability Capability) bool {
	return g.management || g.pools.someAllows([]Capability{capability})
}

// OnHostVolume reports whether one of the capabilities is granted on a host volume.
func (g *Grants) OnHostVolume(name string, anyOf ...Capability) bool {
	return g.management || g.hostVolumes.find(name).allows(anyOf)
}

type capabilities map[Capability]bool

func (c capabilities) add(granted []Capability) {
	for _, capability := range granted {
		c[capability] = true
	}
}

func (c capabilities) allows(anyOf []Capability) bool {
	if c[deny] || len(c) == 0 {
		return false
	}
	return len(anyOf) == 0 || slices.ContainsFunc(anyOf, func(wanted Capability) bool { return c[wanted] })
}

// rules holds capabilities by name, in which * stands for any text.
type rules map[string]capabilities

func (r rules) merge(other rules) {
	for pattern, granted := range other {
		if r[pattern] == nil {
			r[pattern] = capabilities{}
		}
		maps.Copy(r[pattern], granted)
	}
}

func (r rules) someAllows(anyOf []Capability) bool {
	for _, granted := range r {
		if granted.allows(anyOf) {
			return true
		}
	}
	return false
}

// find returns the one rule that holds for a name: its own, or else the pattern
// that spells out most of it. Among equals that is the last in sorted order.
func (r rules) find(name string) capabilities {
	if granted, ok := r[name]; ok {
		return granted
	}
	best, bestLength := "", -1
	for pattern := range r {
		length := len(pattern) - strings.Count(pattern, "*")
		if (length > bestLength || length == bestLength && pattern > best) && glob.Glob(pattern, name) {
			best = pattern
			bestLength = length
		}
	}
	return r[best]
}
