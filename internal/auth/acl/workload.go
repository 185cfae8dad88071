package acl

import (
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Workload is a task that calls with its identity. For a job that was
// dispatched or launched, JobID is that of the job that was submitted.
type Workload struct{ Namespace, JobID, Group, Task string }

// Holds reports whether a policy is attached to the task.
func (w Workload) Holds(policy *structs.ACLPolicy) bool {
	to := policy.JobACL
	fits := func(wanted, actual string) bool { return wanted == "" || wanted == actual }
	return to != nil && to.Namespace == w.Namespace && fits(to.JobID, w.JobID) && fits(to.Group, w.Group) && fits(to.Task, w.Task)
}

// Grants adds what every task may do, short of a deny, to what its policies grant.
func (w Workload) Grants(ofPolicies *Grants) *Grants {
	grants, path := *ofPolicies, "nomad"
	grants.ownVariables = nil
	for _, step := range []string{"jobs", w.JobID, w.Group, w.Task} {
		path += "/" + step
		grants.ownVariables = append(grants.ownVariables, variableName(w.Namespace, path))
	}
	return &grants
}

// WithEverywhere returns the grants with one more capability in every namespace that they do not deny.
func (g *Grants) WithEverywhere(capability Capability) *Grants {
	widened := *g
	widened.everywhere = capability
	return &widened
}

func (g *Grants) grantsEverywhere(anyOf []Capability) bool {
	return g.everywhere != "" && slices.Contains(anyOf, g.everywhere)
}
