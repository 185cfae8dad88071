package httpapi

import (
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
)

// access is the rule that admits callers to a route while ACLs are on. The
// zero value admits nobody.
type access struct {
	name     string
	admits   func(*request) bool
	isPublic bool
	// isOpen is set if no token is needed, whatever the policies say.
	isOpen bool
	// inNamespace is what r.mayActIn and r.inNamespace ask for.
	inNamespace []acl.Capability
	// isScoped is set if the route reads the namespace that the query names.
	isScoped bool
}

var (
	// public routes do not look at the token at all.
	public = access{name: "public", isPublic: true, isOpen: true}
	// anyone admits callers without a token too. The handler shows each what they may see.
	anyone     = access{name: "anyone", isOpen: true, admits: func(*request) bool { return true }}
	anyToken   = access{name: "any token", admits: func(r *request) bool { return r.token != anonymousToken }}
	management = access{name: "management", admits: func(r *request) bool { return r.grants.Management() }}

	agentRead     = inArea(acl.Agent, acl.Read)
	agentWrite    = inArea(acl.Agent, acl.Write)
	nodeRead      = inArea(acl.Node, acl.Read)
	nodeWrite     = inArea(acl.Node, acl.Write)
	operatorWrite = inArea(acl.Operator, acl.Write)
)

// The rules about what a path names.
var (
	namedNamespace = access{name: "named namespace", admits: func(r *request) bool { return r.grants.InNamespace(r.id) }}
	ownPolicy      = access{name: "own policy", admits: func(r *request) bool { return r.maySeePolicy(r.id) }}
	ownToken       = access{name: "own token", admits: func(r *request) bool {
		return r.grants.Management() || r.token != nil && r.token.AccessorID == r.id
	}}
	poolNodes = access{name: "pool nodes", admits: func(r *request) bool { return r.grants.InPool(r.id, acl.Read) && nodeRead.admits(r) }}
)

func inArea(area acl.Area, capability acl.Capability) access {
	return access{name: string(area) + ":" + string(capability), admits: func(r *request) bool { return r.grants.InArea(area, capability) }}
}

// inNamespace asks for one of the capabilities in the namespace of the query.
// A handler that serves namespace=* filters with r.inNamespace.
func inNamespace(anyOf ...acl.Capability) access {
	admits := func(r *request) bool { return r.hasInQueriedNamespace(anyOf...) }
	return access{name: "namespace", inNamespace: anyOf, isScoped: true, admits: admits}
}

// scoped returns the rule for a route that reads the namespace that the query names.
func (a access) scoped() access {
	a.isScoped = true
	return a
}

func (r *request) hasInQueriedNamespace(anyOf ...acl.Capability) bool {
	if r.namespace() == api.AllNamespaces {
		return r.grants.InSomeNamespace(anyOf...)
	}
	return r.grants.InNamespace(r.namespace(), anyOf...)
}

// inOwnNamespace asks for one of the capabilities in the namespace of the thing
// acted on. Only the handler learns which that is: it must ask r.mayActIn, as
// h.alloc, h.eval, h.scopeJob and h.targetJob do.
func inOwnNamespace(anyOf ...acl.Capability) access {
	return access{name: "own namespace", inNamespace: anyOf, admits: func(r *request) bool { return r.grants.InSomeNamespace(anyOf...) }}
}

// inPool asks for a capability in the node pool of the path. Without one, the handler checks.
func inPool(capability acl.Capability) access {
	return access{name: "node_pool:" + string(capability), admits: func(r *request) bool {
		if r.id == "" {
			return r.grants.InSomePool(capability)
		}
		return r.grants.InPool(r.id, capability)
	}}
}

// mayActIn reports whether the caller has what the route asks for in a namespace.
func (r *request) mayActIn(namespace string) bool {
	return r.grants.InNamespace(namespace, r.route.access.inNamespace...)
}
