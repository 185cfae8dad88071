package policyreport

import (
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const notEncrypted = "Connect reaches only instances on the caller's own node, since traffic between nodes is not encrypted: " +
	`give the servers cluster_network { cidrs = ["10.96.0.0/16"] }, with backend = "wireguard"`

// Proposed reports on a canonical job as it is written. Its own namespace's policies are no secret to its submitter.
func (r *Reporter) Proposed(job *structs.Job) api.JobNetwork {
	var policies []string
	var notes warnings
	if slices.ContainsFunc(job.TaskGroups, (*structs.TaskGroup).UsesConnect) && (r.Snapshot.ClusterNetwork() == nil || r.Snapshot.ClusterNetwork().Backend != "wireguard") {
		notes.add(notEncrypted)
	}
	for _, group := range job.TaskGroups {
		id := netpolicy.IdentityOf(job, group.Name)
		for policy := range r.set.Covering(id) {
			policies = append(policies, policy.Name)
			notes.add(notLimited(job, group, policy))
		}
		if len(r.naming) > 0 && outsideOf(group) != "" {
			r.noteRulesNaming(&notes, job, group)
		}
	}
	slices.Sort(policies)
	return api.JobNetwork{Policies: slices.Compact(policies), Warnings: notes}
}

func (r *Reporter) noteRulesNaming(notes *warnings, job *structs.Job, group *structs.TaskGroup) {
	end := netpolicy.End{Identity: netpolicy.IdentityOf(job, group.Name)}
	for _, namespace := range []string{job.Namespace, structs.AnyNamespace} {
		for _, policy := range slices.Concat(r.naming[state.JobKey{Namespace: namespace, ID: end.Job}], r.naming[state.JobKey{Namespace: namespace}]) {
			if policy.Namespace != job.Namespace && !r.MayRead(policy.Namespace) {
				continue
			}
			for rule := range rulesForAllocations(policy) {
				if singlesOut(rule) && netpolicy.Names(policy, &rule.NetworkRule, end) {
					notes.add(notRecognized(job, group, policy, rule))
				}
			}
		}
	}
}

// singlesOut is false for a rule that names every allocation of the cluster, which says nothing of any one job.
func singlesOut(rule placedRule) bool {
	return rule.Namespace != structs.AnyNamespace || rule.Job != "" || rule.Group != ""
}

// Stored is Proposed for a stored job, with its allocations.
func (r *Reporter) Stored(job *structs.Job) api.JobNetwork {
	report := r.Proposed(job)
	if len(report.Policies) == 0 {
		return report
	}
	notes := warnings(report.Warnings)
	for _, alloc := range r.unenforced(func(id netpolicy.Identity) bool {
		return id.Namespace == job.Namespace && id.Job == job.SubmittedID() && r.limited(id)
	}) {
		notes.add(notEnforced(alloc))
	}
	report.Warnings = notes
	return report
}

func (r *Reporter) limited(id netpolicy.Identity) bool {
	return r.set.Limits(netpolicy.Ingress, id) || r.set.Limits(netpolicy.Egress, id)
}

// unenforced returns the wanted allocations that have a network of their own on a node that cannot enforce policies.
// Such nodes are few, so it starts from them.
func (r *Reporter) unenforced(wanted func(netpolicy.Identity) bool) (found []api.UnenforcedAlloc) {
	if r.unenforcing == nil {
		r.unenforcing = []*structs.Node{}
		for node := range r.Snapshot.Nodes("") {
			if !netpolicy.Enforces(node) {
				r.unenforcing = append(r.unenforcing, node)
			}
		}
	}
	for _, node := range r.unenforcing {
		for alloc := range r.Snapshot.Holders(node.ID) {
			if alloc.Ended() || !wanted(netpolicy.IdentityOf(alloc.Job, alloc.TaskGroup)) || !alloc.Group().HasOwnNetwork() {
				continue
			}
			found = append(found, api.UnenforcedAlloc{
				ID: alloc.ID, JobID: alloc.JobID, TaskGroup: alloc.TaskGroup,
				NodeID: node.ID, NodeName: node.Name, Reason: netpolicy.WhyNotEnforced(node),
			})
		}
	}
	return found
}

func notEnforced(alloc api.UnenforcedAlloc) string {
	return fmt.Sprintf("allocation %.8s of job %q runs on node %q, which enforces no network policy (%s): "+
		"fix the node, or move the allocation with `berth alloc stop %.8[1]s`", alloc.ID, alloc.JobID, alloc.NodeName, alloc.Reason)
}
