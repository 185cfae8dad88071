package httpapi

import (
	"github.com/berth-scheduler/berth/internal/acl"
	"github.com/berth-scheduler/berth/internal/api"
)

// access is the rule that admits callers to a route while ACLs are on. The
// zero value admits nobody.
type access struct {
	name   string
	admits func(*request) bool
	// inNamespace is what r.mayActIn and r.inNamespace ask for.
	inNamespace []acl.Capability
}

var (
	// public routes do not look at the token at all.
	public = access{name: "public", admits: func(*request) bool { return true }}
	// anyone admits callers without a token too. The handler shows each what they may see.
	anyone     = access{name: "anyone", admits: func(*request) bool { return true }}
	anyToken   = access{name: "any token", admits: func(r *request) bool { return r.authenticated }}
	management = access{name: "management", admits: func(r *request) bool { return r.grants.Management() }}

	agentRead     = inArea("agent:read", acl.Agent, acl.Read)
	agentWrite    = inArea("agent:write", acl.Agent, acl.Write)
	nodeRead      = inArea("node:read", acl.Node, acl.Read)
	nodeWrite     = inArea("node:write", acl.Node, acl.Write)
	operatorRead  = inArea("operator:read", acl.Operator, acl.Read)
	operatorWrite = inArea("operator:write", acl.Operator, acl.Write)
)

func inArea(name string, area acl.Area, level acl.Level) access {
	return access{name: name, admits: func(r *request) bool { return r.grants.Allows(area, level) }}
}

// inNamespace asks for one of the capabilities in the namespace of the query.
// A handler that serves namespace=* filters with r.inNamespace.
func inNamespace(anyOf ...acl.Capability) access {
	return access{name: "namespace", inNamespace: anyOf, admits: func(r *request) bool {
		if r.namespace() == api.AllNamespaces {
			return r.grants.InSomeNamespace(anyOf...)
		}
		return r.mayActIn(r.namespace())
	}}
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
