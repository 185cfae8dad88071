package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// replugLimit is how long one attempt at a rebuild waits for a cloud's interface.
const replugLimit = time.Second

// rebuild attaches one network anew, with the addresses that it had, while the tasks run.
func (m *Manager) rebuild(ctx context.Context, a *Attachment, n *Network) error {
	before, err := n.status(n.Result)
	if err != nil {
		return err
	}
	scratch := filepath.Join(a.dir(), "leases")
	defer os.RemoveAll(scratch)
	again := *n
	if n.ENI == nil {
		again.Config, err = pinned(n.Config, before.Addresses, scratch)
		if err != nil {
			return err
		}
	}
	if err := m.reattach(ctx, a, &again, before); err != nil {
		return err
	}
	n.Result = again.Result
	if err := os.Remove(a.baselinePath(n)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var taken []structs.AllocatedAddress
	for _, address := range before.Addresses {
		taken = append(taken, structs.AllocatedAddress{Address: address})
	}
	if err := announce(a.NamespacePath, before.InterfaceName, taken); err != nil {
		m.log.Warn("cannot announce a new interface; neighbours may be slow to find it", "alloc_id", a.ContainerID, "error", err)
	}
	return m.Remap(ctx, a)
}

func (m *Manager) reattach(ctx context.Context, a *Attachment, n *Network, before structs.AllocNetwork) error {
	lock, err := m.lock(ctx, a)
	if err != nil {
		return err
	}
	defer unlock(lock)
	if err := m.detach(ctx, a, n, lock); err != nil {
		return err
	}
	after, err := withRoutes(a.NamespacePath, n, func() (structs.AllocNetwork, error) {
		if n.ENI != nil {
			ctx, cancel := context.WithTimeout(ctx, replugLimit)
			defer cancel()
			return m.attachENI(ctx, a, n)
		}
		c, err := m.newChain(a, n, lock)
		if err != nil {
			return structs.AllocNetwork{}, err
		}
		return c.add(ctx)
	})
	if err == nil && !slices.Equal(after.Addresses, before.Addresses) {
		err = fmt.Errorf("its plugins now give %v in place of %v", after.Addresses, before.Addresses)
	}
	if err != nil {
		return err
	}
	return limitBandwidth(a.NamespacePath, after.InterfaceName, n.Bandwidth)
}

// pinned returns a conflist whose host-local hands out the given addresses, and keeps its leases in
// scratch. The true leases thus stay the allocation's between the DEL and the ADD of a rebuild.
func pinned(conflist json.RawMessage, addresses []netip.Prefix, scratch string) (json.RawMessage, error) {
	definition, err := cni.Parse(conflist)
	if err != nil {
		return nil, err
	}
	var ips []netip.Addr
	for _, address := range addresses {
		ips = append(ips, address.Addr())
	}
	type section = map[string]any
	for i, plugin := range definition.Plugins {
		if plugin.Network.IPAM.Type != cni.HostLocal {
			continue
		}
		config := struct{ IPAM, Args section }{Args: section{}}
		if err := json.Unmarshal(plugin.Bytes, &config); err != nil {
			return nil, err
		}
		wellKnown, _ := config.Args["cni"].(section)
		config.IPAM["dataDir"] = scratch
		args := with(config.Args, "cni", with(wellKnown, "ips", ips))
		definition.Plugins[i], err = libcni.InjectConf(plugin, section{"ipam": config.IPAM, "args": args})
		if err != nil {
			return nil, err
		}
	}
	return definition.JSON()
}

// with sets a key in a JSON object that may be absent.
func with(object map[string]any, key string, value any) map[string]any {
	if object == nil {
		object = map[string]any{}
	}
	object[key] = value
	return object
}

// check runs CNI's CHECK, if the network speaks it. portmap is left out: it fails on sound attachments.
func (c *chain) check(ctx context.Context) error {
	if speaks, _ := version.GreaterThanOrEqualTo(c.definition.SpecVersion(), "0.4.0"); !speaks {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pluginLimit)
	defer cancel()
	for _, plugin := range c.definition.Plugins {
		if plugin.Network.Type == "portmap" {
			continue
		}
		list, err := c.listOf(plugin, c.network.Result)
		if err != nil {
			return err
		}
		if err := c.cni.CheckNetworkList(ctx, list, c.runtime()); err != nil {
			return fmt.Errorf("plugin %s: %w", plugin.Network.Type, err)
		}
	}
	return nil
}

// master names the host's interface on which the network's is stacked, if the conflist does.
func (n *Network) master() string {
	for _, plugin := range n.plugins() {
		var config struct {
			Master          string
			LinkInContainer bool
		}
		stacked := slices.Contains([]string{"macvlan", "ipvlan", "vlan"}, plugin.Network.Type)
		if stacked && json.Unmarshal(plugin.Bytes, &config) == nil && !config.LinkInContainer {
			return config.Master
		}
	}
	return ""
}
