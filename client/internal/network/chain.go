package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// chain runs one network's plugins for one allocation. It gives them to libcni
// one at a time and keeps a journal, because libcni forgets the result so far
// when a plugin fails, and the earlier ones need it to remove their rules.
type chain struct {
	attachment *Attachment
	network    *Network
	definition *cni.Network
	cni        *libcni.CNIConfig
	lock       *os.File
	gates      *gates
	collection *sync.RWMutex
	log        hclog.Logger
}

func (m *Manager) newChain(a *Attachment, network *Network, lock *os.File) (*chain, error) {
	definition, err := network.definition()
	if err != nil {
		return nil, fmt.Errorf("read the saved conflist: %w", err)
	}
	return &chain{
		attachment: a,
		network:    network,
		definition: definition,
		cni:        libcni.NewCNIConfigWithCacheDir(a.PluginPath, filepath.Join(a.dir(), "cache"), &cni.Exec{Lock: lock}),
		lock:       lock,
		gates:      &m.gates,
		collection: m.collections.of(definition.Name),
		log:        m.log.With("alloc_id", a.ContainerID, "mode", network.Mode),
	}, nil
}

// withChain calls use with a network's chain, while it holds the attachment's lock.
func (m *Manager) withChain(ctx context.Context, a *Attachment, network *Network, use func(*chain) error) error {
	lock, err := m.lock(ctx, a)
	if err != nil {
		return err
	}
	defer unlock(lock)
	c, err := m.newChain(a, network, lock)
	if err != nil {
		return err
	}
	return use(c)
}

// add runs ADD on every plugin, and records the result in the network.
func (c *chain) add(ctx context.Context) (structs.AllocNetwork, error) {
	var done progress
	if err := c.record(done); err != nil {
		return structs.AllocNetwork{}, err
	}
	kind := c.kind()
	for _, plugin := range c.definition.Plugins {
		err := c.await(ctx, plugin, "ADD", func() error {
			gate := c.gates.of(c.definition.Name, plugin.Network.Type)
			return gate.add(ctx, kind, func() (err error) {
				if gate.isProven(kind) {
					if result, err := c.join(ctx); result != nil || err != nil {
						done.Result = result
						return c.failure(err)
					}
				}
				done.Result, err = c.addPlugin(ctx, plugin, done.Result)
				c.network.hung = errors.Is(err, context.DeadlineExceeded)
				if c.network.hung && plugin.Network.IPAM.Type == cni.DHCP {
					err = fmt.Errorf("%w; check that a DHCP server on the link has a free address", err)
				}
				return c.failure(err)
			})
		})
		if err != nil {
			return structs.AllocNetwork{}, err
		}
		done.Added++
		if err := c.record(done); err != nil {
			return structs.AllocNetwork{}, err
		}
	}
	c.network.Result = done.Result
	status, err := c.network.status(done.Result)
	if err == nil && len(status.Addresses) == 0 {
		err = raiseInterface(c.attachment.NamespacePath, status.InterfaceName)
	}
	if err != nil {
		return status, c.failure(err)
	}
	return status, c.network.checkClaims(done.Result, status)
}

// kind is the same for two ADDs that need the same bridges and shared chains.
func (c *chain) kind() string {
	maps4 := slices.ContainsFunc(c.network.PortMappings, func(m PortMapping) bool { return m.HostIP.Is4() })
	maps6 := slices.ContainsFunc(c.network.PortMappings, func(m PortMapping) bool { return m.HostIP.Is6() })
	return fmt.Sprintf("%t %t %s", maps4, maps6, c.network.Config)
}

func (c *chain) addPlugin(ctx context.Context, plugin *libcni.PluginConfig, previous json.RawMessage) (json.RawMessage, error) {
	list, err := c.listOf(plugin, previous)
	if err != nil {
		return nil, err
	}
	c.collection.RLock()
	defer c.collection.RUnlock()
	ctx, cancel := pluginContext(ctx, pluginLimit)
	defer cancel()
	result, err := c.cni.AddNetworkList(ctx, list, c.runtimeForAdd())
	if err != nil {
		return nil, err
	}
	return json.Marshal(result)
}

func (c *chain) delPlugin(ctx context.Context, plugin *libcni.PluginConfig, result json.RawMessage, limit time.Duration) error {
	list, err := c.listOf(plugin, result)
	if err != nil {
		return err
	}
	return c.await(ctx, plugin, "DEL", func() error {
		return c.gates.of(c.definition.Name, plugin.Network.Type).pass(ctx, func() error {
			c.collection.RLock()
			defer c.collection.RUnlock()
			ctx, cancel := pluginContext(ctx, limit)
			defer cancel()
			return c.cni.DelNetworkList(ctx, list, c.runtime())
		})
	})
}

// pluginContext lets a plugin that has started finish. Killed half-way,
// host-local can leave a lease without an owner, which nothing ever frees.
func pluginContext(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), limit)
}

// listOf returns the network with one plugin alone, which gets result as its prevResult.
func (c *chain) listOf(plugin *libcni.PluginConfig, result json.RawMessage) (*libcni.NetworkConfigList, error) {
	if result != nil {
		var err error
		plugin, err = libcni.InjectConf(plugin, map[string]any{"prevResult": result})
		if err != nil {
			return nil, err
		}
	}
	list := *c.definition.NetworkConfigList
	list.CNIVersion, list.Plugins = c.definition.SpecVersion(), []*libcni.PluginConfig{plugin}
	return &list, nil
}

func (c *chain) runtime() *libcni.RuntimeConf {
	runtime := &libcni.RuntimeConf{ContainerID: c.attachment.ContainerID, IfName: c.network.Interface, Args: c.network.Args}
	if isNamespace(c.attachment.NamespacePath) {
		runtime.NetNS = c.attachment.NamespacePath
	}
	runtime.CapabilityArgs = map[string]any{}
	if len(c.network.PortMappings) > 0 {
		runtime.CapabilityArgs[portsCapability] = c.network.PortMappings
	}
	if ips := c.network.ips(); len(ips) > 0 {
		runtime.CapabilityArgs[cni.IPsCapability] = ips
	}
	return runtime
}
