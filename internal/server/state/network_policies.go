package state

import (
	"bytes"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// NetworkPolicies say who may call whom. Each is in a namespace, and covers only that namespace's allocations.
var NetworkPolicies = declare(&Table[structs.NetworkPolicy]{
	name: "network_policies", frame: 70, level: feature.NetworkPolicies, keyedBy: namespaceAndName,
	identify: func(p *structs.NetworkPolicy) (string, string) { return p.Namespace, p.Name },
	onChange: func(t *tx, policy *structs.NetworkPolicy) {
		t.policyChanged(policy)
		t.changes.Rules = true
	},
	events: &eventRules[structs.NetworkPolicy]{
		topic: NetworkPolicyEvents, written: "NetworkPolicyUpserted", deleted: "NetworkPolicyDeleted",
		modifyIndex: func(p *structs.NetworkPolicy) uint64 { return p.ModifyIndex },
	},
	commands: &commandRules[structs.NetworkPolicy]{
		put: 140, delete: 141, name: "NetworkPolicy", field: "Policy", noun: "network policy",
		indexes: func(p *structs.NetworkPolicy) (_, _ *uint64) { return &p.CreateIndex, &p.ModifyIndex },
	},
})

func init() { NetworkPolicies.commands.checkPut = checkNetworkPolicy }

// PolicySet indexes all network policies. It reads them all, so keep it until their topic changes.
func (s *Snapshot) PolicySet() *netpolicy.Set {
	return netpolicy.NewSet(NetworkPolicies.List(s, AllNamespaces, ""))
}

func checkNetworkPolicy(t *tx, _, policy *structs.NetworkPolicy) error {
	if err := CheckName("network policy", policy.Name); err != nil {
		return err
	}
	if Namespaces.lookup(t.txn, "", policy.Namespace) == nil {
		return errkind.New(errkind.Invalid, "%s: that namespace does not exist: create it with `berth namespace apply`",
			netpolicy.Title(policy))
	}
	return nil
}

// PutNetworkPolicies creates or replaces all of some policies, or none, so that no call sees only a part of the change.
type PutNetworkPolicies struct{ Policies []structs.NetworkPolicy }

func (c *PutNetworkPolicies) apply(t *tx) error {
	for i := range c.Policies {
		if err := checkNetworkPolicy(t, nil, &c.Policies[i]); err != nil {
			return err
		}
	}
	for _, policy := range c.Policies {
		old := NetworkPolicies.lookup(t.txn, policy.Namespace, policy.Name)
		if old == nil || !samePolicy(*old, policy) { // every node would work through a change that is none
			NetworkPolicies.replace(t, old, &policy)
		}
	}
	return nil
}

func samePolicy(old, next structs.NetworkPolicy) bool {
	next.CreateIndex, next.ModifyIndex = old.CreateIndex, old.ModifyIndex
	before, _ := old.MarshalMsg(nil) // none of its fields can fail
	after, _ := next.MarshalMsg(nil)
	return bytes.Equal(before, after)
}
