package network

import (
	"context"
	"fmt"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// mappingsOf returns the mappings that one of an allocation's networks should have.
func mappingsOf(alloc *structs.Allocation, index int) []PortMapping {
	var mappings []PortMapping
	for _, port := range alloc.Ports {
		if declaredBy(alloc.Group().Networks, port) == index {
			mappings = append(mappings, portMappings(port)...)
		}
	}
	return mappings
}

// Maps reports whether the attachment's mappings are those of the allocation's ports.
func (a *Attachment) Maps(alloc *structs.Allocation) bool {
	for i := range a.Networks {
		if !slices.Equal(a.Networks[i].PortMappings, mappingsOf(alloc, i)) {
			return false
		}
	}
	return true
}

// MovePorts maps the ports of an attachment that is up on the host addresses that the allocation has now.
// It changes a only if it succeeds, and may be repeated. The caller saves a afterwards.
func (m *Manager) MovePorts(ctx context.Context, a *Attachment, alloc *structs.Allocation) error {
	m.adoptRebuilds(a)
	moved := a.clone()
	for i := range moved.Networks {
		if err := m.movePluginPorts(ctx, moved, &moved.Networks[i], mappingsOf(alloc, i)); err != nil {
			return fmt.Errorf("network %s: %w", moved.Networks[i].Mode, err)
		}
	}
	if err := m.Remap(ctx, moved); err != nil {
		return err
	}
	*a = *moved
	return nil
}

// movePluginPorts gives a network new mappings, and runs those of its plugins again that take mappings.
func (m *Manager) movePluginPorts(ctx context.Context, a *Attachment, n *Network, mappings []PortMapping) error {
	defer func() { n.PortMappings = mappings }()
	if n.ENI != nil || slices.Equal(n.PortMappings, mappings) {
		return nil
	}
	return m.withChain(ctx, a, n, func(c *chain) error { return c.movePorts(ctx, mappings) })
}

func (c *chain) movePorts(ctx context.Context, mappings []PortMapping) error {
	n, old := c.network, c.network.PortMappings
	for i, plugin := range c.definition.Plugins {
		if !plugin.Network.Capabilities["portMappings"] {
			continue
		}
		if i == 0 {
			return fmt.Errorf("plugin %s cannot move its mappings without removing the interface", plugin.Network.Type)
		}
		n.PortMappings = old
		if err := c.delPlugin(ctx, plugin, n.Result, pluginLimit); err != nil {
			return err
		}
		n.PortMappings = mappings
		err := c.gates.of(c.definition.Name, plugin.Network.Type).add(ctx, c.kind(), func() error {
			_, err := c.addPlugin(ctx, plugin, n.Result)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// adoptRebuilds takes the results of networks that a watch has rebuilt out of their journals.
func (m *Manager) adoptRebuilds(a *Attachment) {
	for i := range a.Networks {
		n := &a.Networks[i]
		c, err := m.newChain(a, n, nil)
		if err != nil {
			continue // An ENI has no conflist, and its result never changes.
		}
		done, _ := c.recall()
		saved, errSaved := n.status(n.Result)
		latest, errLatest := n.status(done.Result)
		whole := done.Added == len(c.definition.Plugins)
		if whole && errSaved == nil && errLatest == nil && slices.Equal(saved.Addresses, latest.Addresses) {
			n.Result = done.Result
		}
	}
}

func (a *Attachment) clone() *Attachment {
	own := *a
	own.Networks = slices.Clone(a.Networks)
	return &own
}
