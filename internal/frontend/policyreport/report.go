// Package policyreport tells users what the network policies mean for their jobs: whom a policy covers,
// where it cannot hold, and whether a call is allowed. The verdicts are those of package netpolicy.
package policyreport

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Index is what follows from the policies alone. It holds until their topic changes.
type Index struct {
	set *netpolicy.Set
	// naming has the policies with a rule for a namespace and job. The job is empty for a rule that names none.
	naming map[state.JobKey][]*structs.NetworkPolicy
}

// IndexOf reads all policies.
func IndexOf(snapshot *state.Snapshot) *Index {
	index := &Index{set: snapshot.PolicySet(), naming: map[state.JobKey][]*structs.NetworkPolicy{}}
	for policy := range state.NetworkPolicies.List(snapshot, state.AllNamespaces, "") {
		for rule := range rulesForAllocations(policy) {
			key := state.JobKey{Namespace: rule.Namespace, ID: rule.Job}
			if known := index.naming[key]; len(known) == 0 || known[len(known)-1] != policy {
				index.naming[key] = append(known, policy)
			}
		}
	}
	return index
}

// A Reporter answers one caller, and tells nothing of a namespace whose jobs the caller may not read.
type Reporter struct {
	*Index
	Snapshot *state.Snapshot
	MayRead  func(namespace string) bool

	atRisk []*structs.Allocation // of onUnenforcingNodes; nil until it is needed
}

// placedRule is a rule with its namespace filled in.
type placedRule struct {
	structs.NetworkRule
	direction netpolicy.Direction
	number    int // from 1
}

func (r placedRule) String() string { return fmt.Sprintf("%s rule %d", r.direction, r.number) }

func rulesOf(policy *structs.NetworkPolicy) iter.Seq[placedRule] {
	return func(yield func(placedRule) bool) {
		for _, direction := range []netpolicy.Direction{netpolicy.Ingress, netpolicy.Egress} {
			for i, rule := range direction.Rules(policy) {
				if rule.NamesAllocations() {
					rule.Namespace = cmp.Or(rule.Namespace, policy.Namespace)
				}
				if !yield(placedRule{rule, direction, i + 1}) {
					return
				}
			}
		}
	}
}

func rulesForAllocations(policy *structs.NetworkPolicy) iter.Seq[placedRule] {
	return func(yield func(placedRule) bool) {
		for rule := range rulesOf(policy) {
			if rule.NamesAllocations() && !yield(rule) {
				return
			}
		}
	}
}

// groups yields the groups that a namespace, job and group select, of the submitted jobs that are not stopped.
func (r *Reporter) groups(namespace, jobID, name string) iter.Seq2[*structs.Job, *structs.TaskGroup] {
	return func(yield func(*structs.Job, *structs.TaskGroup) bool) {
		for record := range r.Snapshot.Jobs(namespace, jobID) {
			job := record.Job()
			if jobID != "" && job.ID != jobID && namespace != state.AllNamespaces {
				return // the job of that very ID comes first
			}
			if job.Stop || job.ParentID != "" || cmp.Or(jobID, job.ID) != job.ID || !r.MayRead(job.Namespace) {
				continue
			}
			for _, group := range job.TaskGroups {
				if cmp.Or(name, group.Name) == group.Name && !yield(job, group) {
					return
				}
			}
		}
	}
}

func modeOf(group *structs.TaskGroup) string {
	if len(group.Networks) == 0 {
		return structs.NetworkModeHost
	}
	return group.Networks[0].Mode
}

// outsideOf says what of a group runs outside any network of its own, where policies do not see it, or returns "".
func outsideOf(group *structs.TaskGroup) string {
	if group.UsesHostNetwork() {
		return "is in host mode"
	}
	for _, task := range group.Tasks {
		if mode, _ := task.Config["network_mode"].(string); task.Driver == "docker" && mode != "" && mode != "none" {
			return fmt.Sprintf("has task %q outside its network, by network_mode = %q", task.Name, mode)
		}
	}
	return ""
}

func remedyFor(group *structs.TaskGroup) string {
	if group.UsesHostNetwork() {
		return `give the group network { mode = "bridge" }`
	}
	return "remove network_mode"
}

func groupTitle(job *structs.Job, group *structs.TaskGroup) string {
	return fmt.Sprintf("group %q of job %q", group.Name, job.ID)
}

// notLimited and notRecognized return "" for a group that is inside a network of its own.
func notLimited(job *structs.Job, group *structs.TaskGroup, policy *structs.NetworkPolicy) string {
	outside := outsideOf(group)
	if outside == "" {
		return ""
	}
	return fmt.Sprintf("%s %s, so network policy %q does not protect or limit it: %s",
		groupTitle(job, group), outside, policy.Name, remedyFor(group))
}

func notRecognized(job *structs.Job, group *structs.TaskGroup, policy *structs.NetworkPolicy, rule placedRule) string {
	outside := outsideOf(group)
	if outside == "" {
		return ""
	}
	return fmt.Sprintf("%s %s, so %s of network %s cannot tell it from its node, and does not let it pass: "+
		"%s, or name the nodes' addresses in cidrs", groupTitle(job, group), outside, rule, netpolicy.Title(policy), remedyFor(group))
}

// maxWarnings bounds an answer about a policy for a whole namespace.
const maxWarnings = 20

type warnings []string

func (w *warnings) add(text string) {
	switch {
	case text == "" || slices.Contains(*w, text):
	case len(*w) < maxWarnings:
		*w = append(*w, text)
	case len(*w) == maxWarnings:
		*w = append(*w, "there are more warnings than are listed here")
	}
}
