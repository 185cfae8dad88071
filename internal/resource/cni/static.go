package cni

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// IPsCapability is the capability through which a plugin is told its addresses.
const IPsCapability = "ips"

// static is the IPAM plugin that only repeats the addresses it is given.
const static = "static"

// TakesAddresses reports whether a plugin can be told which addresses to use.
func (n *Network) TakesAddresses() bool {
	return slices.ContainsFunc(n.Plugins, func(plugin *libcni.PluginConfig) bool { return plugin.Network.Capabilities[IPsCapability] })
}

// NeedsAddresses reports whether a plugin uses static IPAM without addresses of its own.
func (n *Network) NeedsAddresses() bool {
	return slices.ContainsFunc(n.Plugins, func(plugin *libcni.PluginConfig) bool {
		var config struct {
			IPAM struct{ Addresses []json.RawMessage }
			Args struct{ CNI struct{ IPs []string } }
		}
		_ = json.Unmarshal(plugin.Bytes, &config) // The plugin itself reports a wrong type.
		return plugin.Network.IPAM.Type == static && len(config.IPAM.Addresses)+len(config.Args.CNI.IPs) == 0
	})
}

// WithoutAddresses returns the network with no IPAM, if its interface can do without and then has no address that another could hold.
func (n *Network) WithoutAddresses() (*Network, bool) {
	list := *n.NetworkConfigList
	list.Plugins = slices.Clone(list.Plugins)
	for i, plugin := range list.Plugins {
		if plugin.Network.IPAM.Type == "" {
			continue
		}
		var fields map[string]json.RawMessage
		if !IsReference(plugin) || json.Unmarshal(plugin.Bytes, &fields) != nil {
			return nil, false
		}
		maps.DeleteFunc(fields, func(key string, _ json.RawMessage) bool { return strings.EqualFold(key, "ipam") })
		text, err := json.Marshal(fields)
		if err != nil {
			return nil, false
		}
		list.Plugins[i], err = libcni.NetworkPluginConfFromBytes(text)
		if err != nil {
			return nil, false
		}
	}
	bare := &Network{NetworkConfigList: &list, Source: n.Source}
	needs := bare.Needs()
	return bare, len(needs.Mistakes) == 0 && needs.MAC == "" && !slices.Contains(n.Programs(), flannel)
}

// RoutesBySource reports whether the sbr plugin moves the network's routes out of the main table.
func (n *Network) RoutesBySource() bool { return slices.Contains(n.Programs(), "sbr") }

// WithGateways returns the network for an allocation that holds the given
// addresses. static forgets every gateway when it is given ips, so a plugin that
// makes the host the gateway would take the wrong address, or fail, and sbr would
// make no default route. Then static gets addresses and gateways in its ipam section instead.
func (n *Network) WithGateways(allocated []structs.AllocatedAddress) (*Network, error) {
	list := *n.NetworkConfigList
	list.Plugins = slices.Clone(list.Plugins)
	for i, plugin := range list.Plugins {
		if plugin.Network.IPAM.Type != static || !plugin.Network.Capabilities[IPsCapability] ||
			!slices.ContainsFunc(allocated, func(held structs.AllocatedAddress) bool { return n.missesGateway(plugin, held) }) {
			continue
		}
		var err error
		list.Plugins[i], err = withStaticAddresses(plugin, allocated)
		if err != nil {
			return nil, err
		}
	}
	return &Network{NetworkConfigList: &list, Source: n.Source}, nil
}

// missesGateway reports whether the plugin needs to be told the address's gateway.
// Without one, ptp fails and bridge takes the subnet's first address.
func (n *Network) missesGateway(plugin *libcni.PluginConfig, held structs.AllocatedAddress) bool {
	if !held.Gateway.IsValid() {
		return false
	}
	settings := settingsOf(plugin)
	return plugin.Network.Type == "ptp" || n.RoutesBySource() ||
		(settings.IsGateway || settings.IsDefaultGateway) && held.Gateway != held.Address.Masked().Addr().Next()
}

func withStaticAddresses(plugin *libcni.PluginConfig, allocated []structs.AllocatedAddress) (*libcni.PluginConfig, error) {
	type address struct {
		Address netip.Prefix `json:"address"`
		Gateway netip.Addr   `json:"gateway,omitzero"`
	}
	var fields map[string]any
	if err := json.Unmarshal(plugin.Bytes, &fields); err != nil {
		return nil, err
	}
	ipam := section(fields, "ipam")
	maps.DeleteFunc(fields, func(key string, _ any) bool { return strings.EqualFold(key, "capabilities") })
	var addresses []address
	for _, held := range allocated {
		addresses = append(addresses, address{held.Address, held.Gateway})
	}
	ipam["type"], ipam["addresses"] = static, addresses
	capabilities := maps.Clone(plugin.Network.Capabilities)
	delete(capabilities, IPsCapability)
	fields["capabilities"] = capabilities
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	return libcni.NetworkPluginConfFromBytes(text)
}
