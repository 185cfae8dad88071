package policyreport

import (
	"fmt"
	"iter"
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
	if slices.ContainsFunc(job.TaskGroups, (*structs.TaskGroup).UsesConnect) && !r.Snapshot.ClusterNetworkEncrypted() {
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
		byName, byNamespace := state.JobKey{Namespace: namespace, ID: end.Job}, state.JobKey{Namespace: namespace}
		for _, policy := range slices.Concat(r.naming[byName], r.naming[byNamespace]) {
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
	r.noteUnenforced(&notes, job, r.limited)
	report.Warnings = notes
	return report
}

func (r *Reporter) limited(id netpolicy.Identity) bool {
	return r.set.Limits(netpolicy.Ingress, id) || r.set.Limits(netpolicy.Egress, id)
}

// noteUnenforced warns of the wanted allocations of a job that are on a node that cannot enforce policies.
func (r *Reporter) noteUnenforced(notes *warnings, job *structs.Job, wanted func(netpolicy.Identity) bool) {
	for _, alloc := range r.unenforced(r.Snapshot.JobAllocs(state.JobKey{Namespace: job.Namespace, ID: job.ID}), wanted) {
		notes.add(notEnforced(alloc))
	}
}

// unenforced returns the wanted allocations that have a network of their own on a node that cannot enforce policies.
func (r *Reporter) unenforced(allocs iter.Seq[*structs.Allocation], wanted func(netpolicy.Identity) bool) (found []api.UnenforcedAlloc) {
	for alloc := range allocs {
		if alloc.Ended() || !wanted(netpolicy.IdentityOf(alloc.Job, alloc.TaskGroup)) || !alloc.Group().HasOwnNetwork() {
			continue
		}
		if node := r.Snapshot.Node(alloc.NodeID); node != nil && !netpolicy.Enforces(node) {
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
