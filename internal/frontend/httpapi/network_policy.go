package httpapi

import (
	"cmp"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/frontend/policyreport"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	"github.com/berth-scheduler/berth/internal/spec/objectfile"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	networkPolicyRead  = inNamespace(acl.ReadJob, acl.WriteNetworkPolicy)
	networkPolicyWrite = inNamespaceOf("policy", acl.WriteNetworkPolicy).scoped()
)

var _ = serve(&object[structs.NetworkPolicy]{
	table: state.NetworkPolicies, noun: "network policy",
	listPath: "/v1/network/policies", itemPath: "/v1/network/policy/{id}",
	list: networkPolicyRead, read: networkPolicyRead, events: networkPolicyRead,
	write: networkPolicyWrite, remove: inNamespace(acl.WriteNetworkPolicy),
	show:   func(_ view, p *structs.NetworkPolicy) any { return api.ShowNetworkPolicy(p) },
	accept: acceptNetworkPolicy, missing: noNetworkPolicy,
})

func noNetworkPolicy(name string) error {
	return errkind.New(errkind.NotFound, "network policy %q not found: see `berth network policy list -namespace '*'`", name)
}

func acceptNetworkPolicy(r *request) (*structs.NetworkPolicy, error) {
	kind := objectfile.NetworkPolicy
	kind.Block = ""
	kind.Keys = func(policy *structs.NetworkPolicy) rule.Keys {
		policy.Name = r.id
		return objectfile.NetworkPolicy.Keys(policy)
	}
	policies, err := r.decodeNetworkPolicies(kind)
	if err != nil {
		return nil, err
	}
	return &policies[0], r.checkSame("policy", policies[0].Name)
}

// decodeNetworkPolicies reads the body by the rules of a file, and gives each policy its namespace.
func (r *request) decodeNetworkPolicies(kind objectfile.Kind[structs.NetworkPolicy]) (policies []structs.NetworkPolicy, _ error) {
	body, err := r.readBody()
	if err != nil {
		return nil, err
	}
	r.takeCore()
	defer r.leaveCore()
	kind.Syntax = document.JSON
	placed, err := kind.ParseAll("body", body)
	if err != nil {
		return nil, invalid("%w", err)
	}
	seen := map[[2]string]bool{}
	for _, p := range placed {
		policy := p.Object
		policy.Namespace = cmp.Or(policy.Namespace, r.namespace())
		key := [2]string{policy.Namespace, policy.Name}
		switch {
		case policy.Namespace == api.AllNamespaces:
			return nil, invalid("%s: name the one namespace that it is in", netpolicy.Title(policy))
		case seen[key]:
			return nil, invalid("%s is defined twice: rename one, or merge them", netpolicy.Title(policy))
		}
		seen[key] = true
		policies = append(policies, *policy)
	}
	return policies, nil
}

// applyNetworkPolicies stores all of the body's policies or none, and answers with the status of each.
func (h *handler) applyNetworkPolicies(r *request) error {
	policies, err := r.decodeNetworkPolicies(objectfile.NetworkPolicy)
	if err != nil {
		return err
	}
	for _, policy := range policies {
		if err := r.checkActIn(policy.Namespace); err != nil {
			return err
		}
	}
	index, err := h.write(r, &state.PutNetworkPolicies{Policies: policies})
	if err != nil {
		return err
	}
	reporter := h.policyReporter(r, h.Server.State().Snapshot())
	statuses := make([]api.NetworkPolicyStatus, len(policies))
	for i, policy := range policies {
		stored := state.NetworkPolicies.Lookup(reporter.Snapshot, policy.Namespace, policy.Name)
		statuses[i] = reporter.Status(cmp.Or(stored, &policy)) // another request may have deleted it already
	}
	setIndex(r.w, index)
	return r.reply(statuses)
}

func (h *handler) policyReporter(r *request, snapshot *state.Snapshot) *policyreport.Reporter {
	index := h.shared.policies.get(snapshot.IndexOf(state.NetworkPolicies.Topic()), struct{}{},
		func() *policyreport.Index { return policyreport.IndexOf(snapshot) })
	mayRead := func(namespace string) bool { return r.grants.InNamespace(namespace, acl.ReadJob) }
	return &policyreport.Reporter{Index: index, Snapshot: snapshot, MayRead: mayRead}
}

// networkWarnings is for a job that has been admitted.
func (h *handler) networkWarnings(r *request, job *structs.Job) []string {
	return h.policyReporter(r, h.Server.State().Snapshot()).Proposed(job).Warnings
}

// readForReport is read for an answer that draws on policies, jobs, allocations and nodes.
func (h *handler) readForReport(r *request) (*policyreport.Reporter, error) {
	snapshot, err := h.read(r, state.LogTopic)
	if err != nil {
		return nil, err
	}
	return h.policyReporter(r, snapshot), nil
}

func (h *handler) readNetworkPolicyStatus(r *request) error {
	reporter, err := h.readForReport(r)
	if err != nil {
		return err
	}
	policy := state.NetworkPolicies.Lookup(reporter.Snapshot, r.namespace(), r.id)
	if policy == nil {
		return noNetworkPolicy(r.id)
	}
	if err := r.compute(); err != nil {
		return err
	}
	return r.reply(reporter.Status(policy))
}

func (h *handler) readJobNetwork(r *request) error {
	reporter, err := h.readForReport(r)
	if err != nil {
		return err
	}
	record := reporter.Snapshot.Job(r.jobKey())
	if record == nil {
		return notFound("job")
	}
	return r.reply(reporter.Stored(record.Job()))
}

func (h *handler) checkNetwork(r *request) error {
	var parties [2]policyreport.Party
	for i, name := range []string{"from", "to"} {
		job := state.JobKey{Namespace: cmp.Or(r.query.Get(name+"_namespace"), r.namespace()), ID: r.query.Get(name)}
		if job.ID == "" || job.Namespace == api.AllNamespaces {
			return invalid("name a job in the parameter %s, and one namespace in namespace or %[1]s_namespace", name)
		}
		parties[i] = policyreport.Party{Job: job, Group: r.query.Get(name + "_group")}
	}
	reporter, err := h.readForReport(r)
	if err != nil {
		return err
	}
	if err := cmp.Or(r.checkActIn(parties[0].Job.Namespace), r.checkActIn(parties[1].Job.Namespace)); err != nil {
		return err
	}
	if !reporter.Snapshot.Has(feature.NetworkPolicies) {
		return h.Server.Roster.RequireLevel(feature.NetworkPolicies, "network policy")
	}
	if err := r.compute(); err != nil {
		return err
	}
	check, err := reporter.Check(parties[0], parties[1], r.query.Get("port"))
	if err != nil {
		return err
	}
	return r.reply(check)
}
