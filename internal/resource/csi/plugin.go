package csi

import (
	"iter"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Plugin is all that nodes report under one plugin ID. It is not stored, so it
// lasts as long as some node has it.
type Plugin struct {
	ID, Provider, Version string
	// Controllers and Nodes are in the order of the nodes that were given.
	Controllers, Nodes []Instance
}

// Instance is one service of a plugin on one node.
type Instance struct {
	Node         *structs.Node
	AllocID      string
	Problem      string // empty while it can be called
	Capabilities []string
}

// Plugins gathers the plugins of nodes, by ID.
func Plugins(nodes iter.Seq[*structs.Node]) map[string]*Plugin {
	plugins := map[string]*Plugin{}
	for node := range nodes {
		for _, reported := range node.CSIPlugins {
			if plugins[reported.ID] == nil {
				plugins[reported.ID] = &Plugin{ID: reported.ID}
			}
			plugins[reported.ID].add(node, reported)
		}
	}
	return plugins
}

// FindPlugin returns one plugin, which has no instances if no node reports it.
func FindPlugin(nodes iter.Seq[*structs.Node], id string) *Plugin {
	plugin := &Plugin{ID: id}
	for node := range nodes {
		for _, reported := range node.CSIPlugins {
			if reported.ID == id {
				plugin.add(node, reported)
			}
		}
	}
	return plugin
}

func (p *Plugin) add(node *structs.Node, reported structs.NodeCSIPlugin) {
	down := node.Status == structs.NodeStatusDown
	instance := func(allocID, problem string, capabilities []string) Instance {
		if down {
			problem = "its node is down"
		}
		return Instance{node, allocID, problem, capabilities}
	}
	if reported.Provider != "" && (p.Provider == "" || !down) {
		p.Provider, p.Version = reported.Provider, reported.Version
	}
	if service := reported.Controller; service != nil {
		p.Controllers = append(p.Controllers, instance(service.AllocID, service.Problem, service.Capabilities))
	}
	if service := reported.Node; service != nil {
		p.Nodes = append(p.Nodes, instance(service.AllocID, service.Problem, service.Capabilities))
	}
}

// Can reports whether the instance had a capability when it last answered.
func (i Instance) Can(capability string) bool { return slices.Contains(i.Capabilities, capability) }

// AnyCan reports whether one of the instances has a capability.
func AnyCan(instances []Instance, capability string) bool {
	return slices.ContainsFunc(instances, func(i Instance) bool { return i.Can(capability) })
}

// Healthy returns the instances that can be called.
func Healthy(instances []Instance) []Instance {
	return slices.DeleteFunc(slices.Clone(instances), func(i Instance) bool { return i.Problem != "" })
}

// HasController reports whether the plugin has a controller service, running or not.
func (p *Plugin) HasController() bool {
	return len(p.Controllers) > 0 || AnyCan(p.Nodes, HasController)
}
