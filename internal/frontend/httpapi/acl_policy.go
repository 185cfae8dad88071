package httpapi

import (
	"cmp"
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
	return api.ACLPolicyStub{Name: p.Name, Description: p.Description, JobACL: p.JobACL, CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex}
}

func (h *handler) listPolicies(r *request) error {
	snapshot, err := h.read(r, state.ACLTopic)
	if err != nil {
		return err
	}
	page, err := listing[*structs.ACLPolicy]{
		position: func(policy *structs.ACLPolicy) position { return position{id: policy.Name} },
		keep:     func(policy *structs.ACLPolicy) bool { return r.maySeePolicy(policy.Name) },
		forms:    []func(*structs.ACLPolicy) any{asStored[*structs.ACLPolicy]},
	}.page(r, snapshot.Policies(""))
	if err != nil {
		return err
	}
	return replyList(r, page, policyStub)
}

func (h *handler) readPolicy(r *request) error {
	snapshot, err := h.read(r, state.ACLTopic)
	if err != nil {
		return err
	}
	policy := snapshot.Policy(r.id)
	if policy == nil {
		return notFound("ACL policy")
	}
	return r.reply(api.ACLPolicy{ACLPolicyStub: policyStub(policy), Rules: policy.Rules})
}

func (h *handler) putPolicy(r *request) error {
	var body api.ACLPolicy
	if err := r.decode(&body); err != nil {
		return err
	}
	if err := r.checkSame("policy", body.Name); err != nil {
		return err
	}
	policy := &structs.ACLPolicy{Name: cmp.Or(body.Name, r.id), Description: body.Description, Rules: body.Rules}
	if body.JobACL != nil && *body.JobACL != (structs.JobACL{}) {
		policy.JobACL = body.JobACL
	}
	return r.replyWritten(h.write(r, state.Policies.PutCommand(policy)))
}

func (h *handler) deletePolicy(r *request) error {
	return r.replyWritten(h.write(r, state.Policies.DeleteCommand("", r.id)))
}
