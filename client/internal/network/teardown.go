package network

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/containernetworking/cni/libcni"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// interfacePlugins leave nothing on the host once the allocation's interface is
// gone, but may fail to find it.
var interfacePlugins = []string{"host-device", "loopback", "sbr", "tuning", "vrf"}

// del undoes add, however far that came.
func (c *chain) del(ctx context.Context) error {
	plugins := c.definition.Plugins
	done, journaled := c.recall()
	// A DEL of a plugin that was never added may fail, for the reason that its
	// ADD did. That must not keep the earlier plugins from releasing theirs.
	certain, possible := done.Added, min(done.Added+1, len(plugins))
	if !journaled {
		possible = len(plugins)
		if c.holdsAddresses(c.network.Result) {
			done = progress{Added: len(plugins), Result: c.network.Result}
		}
	}
	attached := c.attached(done.Result)

	for i, plugin := range slices.Backward(plugins[:possible]) {
		limit := pluginLimit
		if c.network.hung && i >= certain {
			limit /= 12 // It would most likely hang again, and the replacement waits.
		}
		if err := c.delPlugin(ctx, plugin, done.Result, limit); err != nil {
			harmless := i >= certain || !attached && slices.Contains(interfacePlugins, plugin.Network.Type)
			if !harmless || ctx.Err() != nil {
				return err
			}
			c.log.Debug("a plugin with nothing to remove failed its DEL", "error", err)
			c.delWithoutIPAM(ctx, plugin, done.Result, limit)
		}
		// The firewall's rules name only the address. Once that is free, a
		// repeated DEL would remove the rules of its next holder.
		done.Added = min(done.Added, i)
		if err := c.record(done); err != nil {
			c.log.Warn("cannot record the teardown's progress", "error", err) // A full disk must not stop it.
		}
	}
	if !attached || certain < len(plugins) {
		if err := c.sweep(ctx, done.Result); err != nil {
			return err
		}
	}
	c.network.Result = nil
	return nil
}

// delWithoutIPAM lets a plugin get as far as its interface, which it leaves alone if its IPAM plugin fails.
// Only the plugin can give a borrowed device back to the host.
func (c *chain) delWithoutIPAM(ctx context.Context, plugin *libcni.PluginConfig, result json.RawMessage, limit time.Duration) {
	if plugin.Network.IPAM.Type == "" {
		return
	}
	bare, err := libcni.InjectConf(plugin, map[string]any{"ipam": struct{}{}})
	if err == nil {
		err = c.delPlugin(ctx, bare, result, limit)
	}
	if err != nil {
		c.log.Debug("a plugin failed its DEL without IPAM too", "error", err)
	}
}

// attached reports whether the namespace has the interface and addresses of result.
func (c *chain) attached(result json.RawMessage) bool {
	status, err := c.network.status(result)
	return err == nil && checkInterface(c.attachment.NamespacePath, status.InterfaceName, status.Addresses) == nil
}

// holdsAddresses reports whether the addresses of result are still the
// allocation's, as far as leases can tell.
func (c *chain) holdsAddresses(result json.RawMessage) bool {
	status, err := c.network.status(result)
	if err != nil {
		return false
	}
	pools := c.pools()
	return len(pools) == 0 || slices.ContainsFunc(pools, func(pool cni.Pool) bool {
		return slices.ContainsFunc(status.Addresses, func(address netip.Prefix) bool {
			lease, err := cni.ReadLease(pool.LeaseDir, address.Addr())
			return err == nil && c.holds(lease)
		})
	})
}

func (c *chain) holds(lease cni.Lease) bool {
	return lease.ContainerID == c.attachment.ContainerID && (lease.Interface == c.network.Interface || lease.Interface == "")
}

func (c *chain) pools() []cni.Pool {
	pools, _ := c.definition.Pools() // host-local leases nothing from invalid ranges.
	return pools
}

// sweep removes what plugins leave behind when their ADD did not finish, or
// when they do not find the interface as they made it.
func (c *chain) sweep(ctx context.Context, result json.RawMessage) error {
	if isNamespace(c.attachment.NamespacePath) {
		if err := removeInterface(c.attachment.NamespacePath, c.network.Interface); err != nil {
			return err
		}
	}
	if parsed, err := parseResult(result); err == nil {
		for _, device := range parsed.Interfaces {
			if device.Sandbox != "" {
				continue
			}
			if err := removeVeth(device.Name, device.Mac); err != nil {
				return err
			}
		}
	}
	if c.definition.Masquerades() {
		status, _ := c.network.status(result) // Without a result, no address is known.
		if err := firewall.RemovePluginNAT(ctx, c.definition.Name, c.attachment.ContainerID, status.Addresses); err != nil {
			return err
		}
	}
	for _, pool := range c.pools() {
		if err := c.releaseLeases(ctx, pool); err != nil {
			return fmt.Errorf("release the leases in %s: %w", pool.LeaseDir, err)
		}
	}
	return nil
}

// releaseLeases calls host-local itself, if the plugin that should have did not.
func (c *chain) releaseLeases(ctx context.Context, pool cni.Pool) error {
	leases, err := cni.ReadLeases(pool.LeaseDir)
	if err != nil || !slices.ContainsFunc(leases, c.holds) {
		return err
	}
	hostLocal, err := libcni.InjectConf(pool.Plugin, map[string]any{"type": cni.HostLocal})
	if err != nil {
		return err
	}
	return c.delPlugin(ctx, hostLocal, nil, pluginLimit)
}
