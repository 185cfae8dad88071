package structs

import "net/netip"

// AnyNamespace in a NetworkRule stands for the allocations of every namespace.
const AnyNamespace = "*"

// AttrNetworkPolicy is the node attribute that is "true" where network policies can be enforced.
// Any other value says why they cannot.
const AttrNetworkPolicy = "network.policy"

// NetworkPolicy limits who may call the allocations that it covers, and whom those may call.
type NetworkPolicy struct {
	Namespace   string
	Name        string
	Description string
	// Job and Group narrow whom it covers in its namespace. Job also covers what is dispatched or launched from it.
	Job   string
	Group string
	// With any rule for a direction, only what a rule of a covering policy names passes in that direction.
	Ingress     []NetworkRule
	Egress      []NetworkRule
	CreateIndex uint64
	ModifyIndex uint64
}

// NetworkRule names the other end of a call: allocations, or addresses that no allocation has.
// One with only Ports names everybody, and an empty one nobody.
type NetworkRule struct {
	// Namespace is that of the policy if it is empty while Job or Group is set.
	Namespace string
	Job       string
	Group     string
	CIDRs     []netip.Prefix
	// Ports are the callee's own, for TCP, UDP and SCTP. Without any, every port and protocol passes.
	Ports []uint16
}

// NamesAllocations reports whether the rule has a namespace, job or group.
func (r *NetworkRule) NamesAllocations() bool {
	return r.Namespace != "" || r.Job != "" || r.Group != ""
}
