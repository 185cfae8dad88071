package netpolicy

import (
	"cmp"
	"fmt"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Title names a policy in a message.
func Title(policy *structs.NetworkPolicy) string {
	return fmt.Sprintf("policy %q in namespace %q", policy.Name, policy.Namespace)
}

// Enforces reports whether a node has said that it can enforce policies.
func Enforces(node *structs.Node) bool { return node.Attributes[structs.AttrNetworkPolicy] == "true" }

// WhyNotEnforced says why Enforces is false for a node.
func WhyNotEnforced(node *structs.Node) string {
	if _, reported := node.Attributes[structs.AttrNetworkPolicy]; !reported {
		return "its agent is of an older release, or does not run as root on Linux"
	}
	return cmp.Or(node.Attributes[structs.AttrNetworkPolicy+".problem"], "its firewall does not work")
}

// Binding returns a policy for whose sake a group may run only on nodes that enforce policies, or nil.
func (s *Set) Binding(job *structs.Job, group *structs.TaskGroup) *structs.NetworkPolicy {
	if !group.HasOwnNetwork() {
		return nil
	}
	for policy := range s.Covering(IdentityOf(job, group.Name)) {
		return policy
	}
	return nil
}
