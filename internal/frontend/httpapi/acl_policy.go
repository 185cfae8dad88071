package httpapi

import (
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// withACLs makes a handler that works only while ACLs are on.
func withACLs(handle func(*handler, *request) error) func(*handler, *request) error {
	return func(h *handler, r *request) error {
		if !h.ACLEnabled {
			return invalid("ACL support disabled: add acl { enabled = true } to every agent's configuration")
		}
		return handle(h, r)
	}
}

var errNoRoles = invalid("Berth has no ACL roles: give each token its policies")

// absentACLFeature names the part of Nomad's ACLs that a path without a route belongs to, or returns nil.
func absentACLFeature(path string) error {
	under := func(start string) bool { return strings.HasPrefix(path, "/v1/acl/"+start) }
	switch {
	case under("role"):
		return errNoRoles
	case slices.ContainsFunc([]string{"auth-method", "binding-rule", "login", "oidc"}, under):
		return invalid(`Berth has no ACL auth methods, binding rules or login: make tokens with "berth acl token create"`)
	}
	return nil
}

// maySeePolicy holds for the caller's own policies.
func (r *request) maySeePolicy(name string) bool {
	return r.grants.Management() || slices.Contains(r.policies, name)
}

func policyStub(p *structs.ACLPolicy) api.ACLPolicyStub {
	return api.ACLPolicyStub{
		Name: p.Name, Description: p.Description, JobACL: p.JobACL, CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex,
	}
}

var policies = serve(&object[structs.ACLPolicy]{
	table: state.Policies, noun: "ACL policy", onlyWithACLs: true,
	listPath: "/v1/acl/policies", itemPath: "/v1/acl/policy/{id}",
	list: anyone, read: ownPolicy, write: management, remove: management,
	visible: func(r *request, _, name string) bool { return r.maySeePolicy(name) },
	show: func(_ view, p *structs.ACLPolicy) any {
		return api.ACLPolicy{ACLPolicyStub: policyStub(p), Rules: p.Rules}
	},
	stub: func(_ view, p *structs.ACLPolicy) any { return policyStub(p) },
	adjust: func(_ *request, list *listing[*structs.ACLPolicy]) {
		list.forms = append(list.forms, asStored[*structs.ACLPolicy]) // so that a filter sees the rules
	},
	accept: acceptPolicy,
})

func acceptPolicy(r *request) (*structs.ACLPolicy, error) {
	var body api.ACLPolicy
	if err := r.decodeNamed("policy", &body, &body.Name); err != nil {
		return nil, err
	}
	policy := &structs.ACLPolicy{Name: body.Name, Description: body.Description, Rules: body.Rules}
	if body.JobACL != nil && *body.JobACL != (structs.JobACL{}) {
		policy.JobACL = body.JobACL
	}
	return policy, nil
}
