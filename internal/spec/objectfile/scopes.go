package objectfile

import (
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Namespace is the file of `namespace apply`.
var Namespace = Kind[structs.Namespace]{
	Syntax: document.HCL2, Computed: []string{"CreateIndex", "ModifyIndex"},
	Keys: func(n *structs.Namespace) rule.Keys {
		pools := rule.Optional(&n.NodePoolConfiguration, func(c *structs.NamespaceNodePoolConfiguration) rule.Keys {
			return rule.Keys{"default": rule.Text(&c.Default), "allowed": rule.TextList(&c.Allowed), "denied": rule.TextList(&c.Denied)}
		})
		capabilities := rule.Optional(&n.Capabilities, func(c *structs.NamespaceCapabilities) rule.Keys {
			return rule.Keys{
				"enabled_task_drivers":   rule.TextList(&c.EnabledTaskDrivers),
				"disabled_task_drivers":  rule.TextList(&c.DisabledTaskDrivers),
				"enabled_network_modes":  rule.TextList(&c.EnabledNetworkModes),
				"disabled_network_modes": rule.TextList(&c.DisabledNetworkModes),
			}
		})
		return scopeKeys(n).With(capabilities, "capabilities").With(pools, "node_pool_config NodePoolConfiguration")
	},
}

// NodePool is the file of `node pool apply`. A node pool has the fields of a namespace without its rules.
var NodePool = Kind[structs.Namespace]{Syntax: document.HCL2, Block: "node_pool", Computed: Namespace.Computed, Keys: scopeKeys}

func scopeKeys(n *structs.Namespace) rule.Keys {
	return rule.Keys{"name": rule.Text(&n.Name), "description": rule.Text(&n.Description), "meta": rule.TextMap(&n.Meta)}
}
