package httpapi

import (
	"fmt"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// access is the rule that admits callers to a route while ACLs are on. The
// zero value admits nobody.
type access struct {
	name   string
	admits func(*request) bool
	// needs says what a caller who is refused lacks. It draws on the request alone, so it gives nothing of the state away.
	needs    func(*request) string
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
	anyToken   = access{name: "any token", needs: saying("a token"), admits: func(r *request) bool { return r.token != anonymousToken }}
	management = access{
		name: "management", needs: saying("a management token"),
		admits: func(r *request) bool { return r.grants.Management() },
	}

	agentRead     = inArea(acl.Agent, acl.Read)
	agentWrite    = inArea(acl.Agent, acl.Write)
	nodeRead      = inArea(acl.Node, acl.Read)
	nodeWrite     = inArea(acl.Node, acl.Write)
	operatorWrite = inArea(acl.Operator, acl.Write)
)

// The rules about what a path names.
var (
	namedNamespace = access{
		name:   "named namespace",
		admits: func(r *request) bool { return r.grants.InNamespace(r.id) },
		needs:  func(r *request) string { return capabilitiesIn(r.id) },
	}
	ownPolicy = access{
		name: "own policy", needs: saying("a management token, or a token that has this policy"),
		admits: func(r *request) bool { return r.maySeePolicy(r.id) },
	}
	ownToken = access{
		name: "own token", needs: saying("a management token, or the token itself"),
		admits: func(r *request) bool { return r.grants.Management() || r.token != nil && r.token.AccessorID == r.id },
	}
	poolNodes = access{
		name:   "pool nodes",
		admits: func(r *request) bool { return r.grants.InPool(r.id, acl.Read) && nodeRead.admits(r) },
		needs:  func(r *request) string { return inPool(acl.Read).needs(r) + ", and " + nodeRead.needs(r) },
	}
)

// check returns the error for a caller whom the rule does not admit.
func (a access) check(r *request) error {
	switch {
	case a.admits == nil:
		return denied("this route has no access rule")
	case !a.admits(r):
		return denied("needs %s", a.needs(r))
	}
	return nil
}

// denied begins with Nomad's words, which its tools look for.
func denied(format string, args ...any) error {
	return errkind.New(errkind.Forbidden, api.PermissionDenied+": "+format, args...)
}

func saying(text string) func(*request) string { return func(*request) string { return text } }

func oneOf(capabilities []acl.Capability) string {
	if len(capabilities) == 0 {
		return "a capability"
	}
	names := make([]string, len(capabilities))
	for i, capability := range capabilities {
		names[i] = string(capability)
	}
	return strings.Join(names, " or ")
}

func capabilitiesIn(namespace string, anyOf ...acl.Capability) string {
	if namespace == api.AllNamespaces {
		return oneOf(anyOf) + " in at least one namespace"
	}
	return fmt.Sprintf("%s in namespace %.128q", oneOf(anyOf), namespace)
}

func inArea(area acl.Area, capability acl.Capability) access {
	needs := fmt.Sprintf("%s { capabilities = [%q] }", area, capability)
	if capability == acl.Read || capability == acl.Write || capability == acl.ListPlugins {
		needs = fmt.Sprintf("%s { policy = %q }", area, capability)
	}
	return access{
		name: string(area) + ":" + string(capability), needs: saying(needs),
		admits: func(r *request) bool { return r.grants.InArea(area, capability) },
	}
}

// inNamespace asks for one of the capabilities in the namespace of the query.
// A handler that serves namespace=* filters with r.inNamespace.
func inNamespace(anyOf ...acl.Capability) access {
	return access{
		name: "namespace", inNamespace: anyOf, isScoped: true,
		admits: func(r *request) bool {
			if r.namespace() == api.AllNamespaces {
				return r.grants.InSomeNamespace(anyOf...)
			}
			return r.grants.InNamespace(r.namespace(), anyOf...)
		},
		needs: func(r *request) string { return capabilitiesIn(r.namespace(), anyOf...) },
	}
}

// scoped returns the rule for a route that reads the namespace that the query names.
func (a access) scoped() access {
	a.isScoped = true
	return a
}

// inNamespaceOf asks for one of the capabilities in the namespace of the thing acted on.
// Only the handler learns which that is: it must ask r.mayActIn or r.checkActIn.
func inNamespaceOf(noun string, anyOf ...acl.Capability) access {
	return access{
		name: "own namespace", inNamespace: anyOf,
		admits: func(r *request) bool { return r.grants.InSomeNamespace(anyOf...) },
		needs:  saying(fmt.Sprintf("%s in the %s's namespace", oneOf(anyOf), noun)),
	}
}

// onJob is inNamespaceOf a job, which is in the namespace of the query if that names one.
func onJob(anyOf ...acl.Capability) access {
	rule := inNamespaceOf("job", anyOf...)
	unnamed := rule.needs
	rule.needs = func(r *request) string {
		if namespace := r.query.Get("namespace"); namespace != "" && namespace != api.AllNamespaces {
			return capabilitiesIn(namespace, anyOf...)
		}
		return unnamed(r)
	}
	return rule
}

func onAlloc(anyOf ...acl.Capability) access      { return inNamespaceOf("allocation", anyOf...) }
func onDeployment(anyOf ...acl.Capability) access { return inNamespaceOf("deployment", anyOf...) }

// inSomePool asks for a capability in any node pool.
func inSomePool(capability acl.Capability) access {
	return access{
		needs:  saying(string(capability) + " in at least one node pool"),
		admits: func(r *request) bool { return r.grants.InSomePool(capability) },
	}
}

// inPool asks for a capability in the node pool of the path. If that names none, the handler checks again once it knows.
func inPool(capability acl.Capability) access {
	return access{
		name: "node_pool:" + string(capability),
		admits: func(r *request) bool {
			if r.id == "" {
				return r.grants.InSomePool(capability)
			}
			return r.grants.InPool(r.id, capability)
		},
		needs: func(r *request) string {
			if r.id == "" {
				return string(capability) + " in the node pool"
			}
			return fmt.Sprintf("%s in node pool %.128q", capability, r.id)
		},
	}
}

// checkIn returns the error for a caller who has none of the capabilities in a namespace.
// The request must have named that namespace, or the caller must be allowed to know it.
func (r *request) checkIn(namespace string, anyOf ...acl.Capability) error {
	if r.grants.InNamespace(namespace, anyOf...) {
		return nil
	}
	return denied("needs %s", capabilitiesIn(namespace, anyOf...))
}

// checkActIn is checkIn for what the route asks for.
func (r *request) checkActIn(namespace string) error {
	return r.checkIn(namespace, r.route.access.inNamespace...)
}

// mayActIn reports whether the caller has what the route asks for in a namespace.
func (r *request) mayActIn(namespace string) bool {
	return r.grants.InNamespace(namespace, r.route.access.inNamespace...)
}
