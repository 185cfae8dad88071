package state

import (
	"github.com/berth-scheduler/berth/internal/feature"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// NetworkPolicies has the policies of the service network.
var NetworkPolicies = declare(&Table[structs.NetworkPolicy]{
	name: "network_policies", frame: 70, level: feature.Directory, keyedBy: namespaceAndName,
	identify: func(p *structs.NetworkPolicy) (string, string) { return p.Namespace, p.Name },
	onChange: (*tx).policyChanged,
})
