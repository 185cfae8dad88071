package policyreport

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Status says whom a policy covers, and where it falls short.
func (r *Reporter) Status(policy *structs.NetworkPolicy) api.NetworkPolicyStatus {
	status := api.NetworkPolicyStatus{Policy: api.ShowNetworkPolicy(policy)}
	var notes warnings
	if missing := r.missing(policy.Namespace, policy.Job, policy.Group); missing != "" {
		notes.add("it covers " + missing)
	}
	for rule := range rulesOf(policy) {
		r.noteRule(&notes, policy, rule)
	}
	for job, group := range r.groups(policy.Namespace, policy.Job, policy.Group) {
		status.Groups = append(status.Groups, api.CoveredGroup{JobID: job.ID, TaskGroup: group.Name, Mode: modeOf(group)})
		notes.add(notLimited(job, group, policy))
	}
	if r.MayRead(policy.Namespace) {
		covered := func(id netpolicy.Identity) bool { return netpolicy.Covers(policy, id) }
		status.Unenforced = r.unenforced(slices.Values(r.onUnenforcingNodes()), covered)
	}
	for _, alloc := range status.Unenforced {
		notes.add(notEnforced(alloc))
	}
	status.Warnings = notes
	return status
}

// onUnenforcingNodes starts from the nodes, of which few or none cannot enforce, since a policy may cover many jobs.
func (r *Reporter) onUnenforcingNodes() []*structs.Allocation {
	if r.atRisk == nil {
		r.atRisk = []*structs.Allocation{}
		for node := range r.Snapshot.Nodes("") {
			if !netpolicy.Enforces(node) {
				r.atRisk = slices.AppendSeq(r.atRisk, r.Snapshot.Holders(node.ID))
			}
		}
	}
	return r.atRisk
}

func (r *Reporter) noteRule(notes *warnings, policy *structs.NetworkPolicy, rule placedRule) {
	inside := func(cidr netip.Prefix, blocks []netip.Prefix) bool {
		return slices.ContainsFunc(blocks, func(b netip.Prefix) bool { return b.Contains(cidr.Addr()) && cidr.Bits() >= b.Bits() })
	}
	cluster := cmp.Or(r.Snapshot.ClusterNetwork(), &structs.ClusterNetwork{})
	for _, cidr := range rule.CIDRs {
		switch {
		case inside(cidr, cluster.CIDRs):
			notes.add(fmt.Sprintf("%s names %s of the cluster network, but cidrs never match an allocation: name its namespace or job",
				rule, cidr))
		case inside(cidr, r.Snapshot.VirtualRanges().Prefixes()):
			notes.add(fmt.Sprintf("%s names %s of the virtual addresses, but a call to one is judged by the instance that gets it: "+
				"name its namespace or job", rule, cidr))
		}
	}
	if !rule.NamesAllocations() || !singlesOut(rule) {
		return
	}
	if missing := r.missing(rule.Namespace, rule.Job, rule.Group); missing != "" {
		notes.add(fmt.Sprintf("%s names %s", rule, missing))
	}
	for job, group := range r.groups(rule.Namespace, rule.Job, rule.Group) {
		notes.add(notRecognized(job, group, policy, rule))
	}
}

// missing describes the first of a namespace, job and group that does not exist, or returns "". The last two may be empty.
func (r *Reporter) missing(namespace, jobID, group string) string {
	if namespace == structs.AnyNamespace || !r.MayRead(namespace) {
		return ""
	}
	if r.Snapshot.Namespace(namespace) == nil {
		return fmt.Sprintf("namespace %q, which does not exist", namespace)
	}
	if jobID == "" {
		for range r.groups(namespace, "", group) {
			return ""
		}
		if group == "" {
			return ""
		}
		return fmt.Sprintf("group %q, which no job in namespace %q has", group, namespace)
	}
	switch record := r.Snapshot.Job(state.JobKey{Namespace: namespace, ID: jobID}); {
	case record == nil:
		return fmt.Sprintf("job %q, which does not exist in namespace %q", jobID, namespace)
	case record.Job().ParentID != "":
		return fmt.Sprintf("job %q, which policies know only as %q, from which it was started", jobID, record.Job().SubmittedID())
	case group != "" && record.Job().LookupTaskGroup(group) == nil:
		return fmt.Sprintf("group %q, which job %q does not have", group, jobID)
	}
	return ""
}
