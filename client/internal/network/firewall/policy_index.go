package firewall

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// scope is a job of a namespace. An empty job, and structs.AnyNamespace, stand for all.
type scope struct{ namespace, job string }

// byScope has some things under each scope. No inner map is empty.
type byScope[T comparable] map[string]map[string]map[T]bool

func (b byScope[T]) add(s scope, thing T) {
	if b[s.namespace] == nil {
		b[s.namespace] = map[string]map[T]bool{}
	}
	if b[s.namespace][s.job] == nil {
		b[s.namespace][s.job] = map[T]bool{}
	}
	b[s.namespace][s.job][thing] = true
}

func (b byScope[T]) remove(s scope, thing T) {
	delete(b[s.namespace][s.job], thing)
	if len(b[s.namespace][s.job]) == 0 {
		delete(b[s.namespace], s.job)
	}
	if len(b[s.namespace]) == 0 {
		delete(b, s.namespace)
	}
}

func (b byScope[T]) at(s scope) iter.Seq[T] { return maps.Keys(b[s.namespace][s.job]) }

// within returns the things of a scope, and of all that it includes.
func (b byScope[T]) within(s scope) (things []T) {
	namespaces := []string{s.namespace}
	if s.namespace == structs.AnyNamespace {
		namespaces = slices.Collect(maps.Keys(b))
	}
	for _, namespace := range namespaces {
		if s.job != "" {
			things = slices.AppendSeq(things, b.at(scope{namespace, s.job}))
			continue
		}
		for _, ofJob := range b[namespace] {
			things = slices.AppendSeq(things, maps.Keys(ofJob))
		}
	}
	return things
}

// policyIndex finds what bears on one job, so that a change need not look at the others.
type policyIndex struct {
	// covering is by whom they cover. naming is by whom their rules name, and lacks those for a whole namespace.
	covering, naming byScope[*structs.NetworkPolicy]
	// sets has, for each scope that a policy covers, its policies and those of its whole namespace.
	sets map[scope]*netpolicy.Set
}

func newPolicyIndex() policyIndex {
	return policyIndex{byScope[*structs.NetworkPolicy]{}, byScope[*structs.NetworkPolicy]{}, map[scope]*netpolicy.Set{}}
}

func coveredBy(policy *structs.NetworkPolicy) scope { return scope{policy.Namespace, policy.Job} }

// namedBy returns a scope that includes every allocation which a rule names.
func namedBy(policy *structs.NetworkPolicy, rule structs.NetworkRule) scope {
	if !rule.NamesAllocations() {
		return scope{namespace: structs.AnyNamespace}
	}
	return scope{cmp.Or(rule.Namespace, policy.Namespace), rule.Job}
}

// change adds some policies, and removes others that were added before.
func (x policyIndex) change(removed, added []*structs.NetworkPolicy) {
	stale := map[scope]bool{}
	for i, policy := range slices.Concat(removed, added) {
		edit := byScope[*structs.NetworkPolicy].add
		if i < len(removed) {
			edit = byScope[*structs.NetworkPolicy].remove
		}
		edit(x.covering, coveredBy(policy), policy)
		stale[coveredBy(policy)] = true
		for _, rule := range slices.Concat(policy.Ingress, policy.Egress) {
			namesSome := rule.NamesAllocations() || len(rule.CIDRs) == 0 && len(rule.Ports) > 0
			if namesSome && (policy.Job != "" || policy.Group != "") {
				edit(x.naming, namedBy(policy, rule), policy)
			}
		}
	}
	for s := range stale {
		x.renew(s)
		if s.job == "" {
			for job := range x.covering[s.namespace] {
				x.renew(scope{s.namespace, job})
			}
		}
	}
}

func (x policyIndex) renew(s scope) {
	policies := slices.Collect(x.covering.at(s))
	if len(policies) == 0 {
		delete(x.sets, s)
		return
	}
	if s.job != "" {
		policies = slices.AppendSeq(policies, x.covering.at(scope{namespace: s.namespace}))
	}
	x.sets[s] = netpolicy.NewSet(slices.Values(policies))
}

// of returns a set that has every policy which covers a group.
func (x policyIndex) of(id netpolicy.Identity) *netpolicy.Set {
	return cmp.Or(x.sets[scope{id.Namespace, id.Job}], x.sets[scope{namespace: id.Namespace}])
}

func (x policyIndex) limits(direction netpolicy.Direction, id netpolicy.Identity) bool {
	return x.of(id).Limits(direction, id)
}

func (x policyIndex) passes(direction netpolicy.Direction, own, peer netpolicy.End) netpolicy.Ports {
	return x.of(own.Identity).Passes(direction, own, peer)
}

// singledOut returns scopes that include each group with which more may pass than with the rest of its class.
func (x policyIndex) singledOut(id netpolicy.Identity) map[scope]bool {
	scopes := map[scope]bool{}
	for policy := range x.of(id).Covering(id) {
		for _, rule := range slices.Concat(policy.Ingress, policy.Egress) {
			if rule.Job != "" || rule.Group != "" {
				scopes[namedBy(policy, rule)] = true
			}
		}
	}
	for _, namespace := range []string{id.Namespace, structs.AnyNamespace} {
		for _, job := range []string{id.Job, ""} {
			for policy := range x.naming.at(scope{namespace, job}) {
				scopes[coveredBy(policy)] = true
			}
		}
	}
	return scopes
}
