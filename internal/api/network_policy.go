package api

import (
	"net/netip"
	"net/url"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// NetworkPolicyPath returns the path of a network policy.
func NetworkPolicyPath(name string) string { return "network/policy/" + url.PathEscape(name) }

// NetworkPolicy is a structs.NetworkPolicy without what it leaves unset, since an empty value is refused when it is applied.
type NetworkPolicy struct {
	Namespace   string `json:",omitempty"`
	Name        string
	Description string        `json:",omitempty"`
	Job         string        `json:",omitempty"`
	Group       string        `json:",omitempty"`
	Ingress     []NetworkRule `json:",omitempty"`
	Egress      []NetworkRule `json:",omitempty"`
	CreateIndex uint64
	ModifyIndex uint64
}

// NetworkRule is one rule of a NetworkPolicy.
type NetworkRule struct {
	Namespace string         `json:",omitempty"`
	Job       string         `json:",omitempty"`
	Group     string         `json:",omitempty"`
	CIDRs     []netip.Prefix `json:",omitempty"`
	Ports     []uint16       `json:",omitempty"`
}

// ShowNetworkPolicy returns a policy in the API's shape.
func ShowNetworkPolicy(p *structs.NetworkPolicy) NetworkPolicy {
	rules := func(stored []structs.NetworkRule) (shown []NetworkRule) {
		for _, rule := range stored {
			shown = append(shown, NetworkRule(rule))
		}
		return shown
	}
	return NetworkPolicy{
		Namespace: p.Namespace, Name: p.Name, Description: p.Description, Job: p.Job, Group: p.Group,
		Ingress: rules(p.Ingress), Egress: rules(p.Egress), CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex,
	}
}

// NetworkPolicyStatus says whom a policy covers now, and where it falls short.
type NetworkPolicyStatus struct {
	Policy NetworkPolicy
	// Groups are those of the jobs that are not stopped.
	Groups []CoveredGroup
	// Unenforced has the covered allocations on nodes that cannot enforce policies.
	Unenforced []UnenforcedAlloc
	Warnings   []string
}

// CoveredGroup is a group that a policy covers.
type CoveredGroup struct {
	JobID     string
	TaskGroup string
	Mode      string // of its first network
}

// UnenforcedAlloc is an allocation on a node that cannot enforce policies.
type UnenforcedAlloc struct {
	ID        string
	JobID     string
	TaskGroup string
	NodeID    string
	NodeName  string
	Reason    string
}

// JobNetwork says which policies cover a job, and where they, or Connect, fall short for it.
type JobNetwork struct {
	Policies []string
	Warnings []string
}

// NetworkCheck says whether one job may call a port of another.
type NetworkCheck struct {
	// Allowed is set if all of Calls are.
	Allowed  bool
	Calls    []NetworkCall
	Warnings []string
}

// NetworkCall is the verdict for one pair of groups.
type NetworkCall struct {
	From, To NetworkEnd
	Port     uint16
	Allowed  bool
	// Egress is the say of the caller's policies, and Ingress that of the callee's.
	Egress, Ingress NetworkDecision
}

// NetworkEnd is a group that calls or is called.
type NetworkEnd struct {
	Namespace string
	JobID     string
	TaskGroup string
	Mode      string // of its first network
	// Address is the node's address by which a group in host mode was judged, if it has one.
	Address string `json:",omitempty"`
}

// NetworkDecision is what one end of a call says of it.
type NetworkDecision struct {
	Allowed bool
	// Policy and Rule, which counts from 1, are set if a rule allows the call.
	Policy string `json:",omitempty"`
	Rule   int    `json:",omitempty"`
	Reason string
}
