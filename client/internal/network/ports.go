package network

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-scheduler/berth/internal/cniconf"
)

// mapPorts follows the plugins on the built-in bridge. It also restores the
// rules that all allocations there share, such as after a flush.
func (c *chain) mapPorts(ctx context.Context, addresses []netip.Prefix, layout Layout) error {
	device, allocID := c.network.Bridge, c.attachment.ContainerID
	for _, address := range addresses {
		program := iptablesOf(address.Addr())
		change := &ruleChange{allocID: allocID, lock: c.lock, shared: rulesFor(device, address.Masked(), layout), ports: c.network.portsOf(program)}
		for _, port := range change.ports {
			change.rules = append(change.rules, portRule(device, allocID, port, address.Addr()))
		}
		if err := c.firewalls[program].apply(ctx, change); err != nil {
			return fmt.Errorf("write the bridge's firewall rules: %w", err)
		}
		// This is safe only now that the rules include loopbackGuard.
		if slices.ContainsFunc(change.ports, PortMapping.onLoopback) {
			if err := os.WriteFile(filepath.Join("/proc/sys/net/ipv4/conf", device, "route_localnet"), []byte("1"), 0o644); err != nil {
				return fmt.Errorf("route loopback to the bridge: %w", err)
			}
		}
	}
	return c.record(progress{Added: len(c.definition.Plugins), Result: c.network.Result, Mapped: true})
}

// unmapPorts goes by the allocation's ID, and so spares the next holder of a port or an address.
func (c *chain) unmapPorts(ctx context.Context) error {
	for _, program := range []iptables{iptables4, iptables6} {
		if c.network.Bridge == "" || len(c.network.portsOf(program)) == 0 ||
			!slices.ContainsFunc(c.pools(), func(pool cniconf.Pool) bool { return program.servesAny(pool.Subnets()) }) {
			continue
		}
		if err := c.firewalls[program].apply(ctx, &ruleChange{allocID: c.attachment.ContainerID, lock: c.lock}); err != nil {
			return fmt.Errorf("remove the mapped ports: %w", err)
		}
	}
	return nil
}

func (n *Network) portsOf(program iptables) []PortMapping {
	return slices.DeleteFunc(slices.Clone(n.PortMappings), func(m PortMapping) bool { return iptablesOf(m.HostIP) != program })
}

func (m PortMapping) onLoopback() bool {
	return m.HostIP.Is4() && (m.HostIP.IsLoopback() || m.HostIP.IsUnspecified())
}

// Remap makes the firewall follow an attachment that is up, after its networks' PortMappings or
// Results have changed. The caller saves a afterwards. Like Up and Down, Remap needs a to itself.
func (m *Manager) Remap(ctx context.Context, a *Attachment) error {
	if err := a.saveSpare(); err != nil {
		return err
	}
	lock, err := m.lock(ctx, a)
	if err != nil {
		return err
	}
	defer unlock(lock)
	for i := range a.Networks {
		network := &a.Networks[i]
		if network.Bridge == "" {
			continue
		}
		status, err := network.status(network.Result)
		if err != nil {
			return err
		}
		c, err := m.newChain(a, network, lock)
		if err != nil {
			return err
		}
		if err := c.mapPorts(ctx, status.Addresses, m.Layout()); err != nil {
			return err
		}
	}
	return nil
}
