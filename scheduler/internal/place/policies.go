package place

import (
	"fmt"

	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// SetPolicies replaces the network policies.
func (c *Cluster) SetPolicies(policies *netpolicy.Set) { c.policies = policies }

// policyCheck is for a group that a network policy covers. It is not the job's choice
// of nodes, so what runs stays when a policy is applied, or a node's firewall fails.
func policyCheck(policy string) check {
	return check{
		cause:  cause{reason: structs.ReasonPolicyNotEnforced},
		passes: func(e *entry) bool { return netpolicy.Enforces(e.node) },
		explain: func(node *structs.Node) cause {
			return cause{reason: structs.ReasonPolicyNotEnforced, subject: policy, detail: netpolicy.WhyNotEnforced(node)}
		},
	}
}

func (c cause) policyMessage() (message, remedy string) {
	return fmt.Sprintf("network policy %q covers the group, and the node cannot enforce it: %s", c.subject, c.detail),
		"upgrade or fix the node, or add one whose attribute network.policy is true"
}
