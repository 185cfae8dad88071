package cni

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Parent is the host's device to which a network attaches its allocations.
type Parent struct {
	// Plugin is the type of the plugin that makes the interface.
	Plugin string
	// Device is empty if the plugin finds it by itself.
	Device string
	VLAN   int
	// InContainer is set if Device is in the allocation's namespace, not the host's.
	InContainer bool
}

// Parent returns the device of the first known plugin that makes an interface, if there is one.
func (n *Network) Parent() (Parent, bool) {
	for _, plugin := range n.Plugins {
		var keys struct {
			Master, Device, Bridge string
			VLAN, VLANID           int
			LinkInContainer        bool
		}
		_ = json.Unmarshal(plugin.Bytes, &keys) // The plugin itself reports a wrong type.
		parent := Parent{Plugin: plugin.Network.Type}
		switch parent.Plugin {
		case "macvlan", "ipvlan", "vlan":
			parent.Device = keys.Master
			parent.VLAN = keys.VLANID
			parent.InContainer = keys.LinkInContainer
		case "host-device":
			parent.Device = keys.Device
		case "bridge":
			parent.Device, parent.VLAN = cmp.Or(keys.Bridge, "cni0"), keys.VLAN
		case "ptp":
		case "sriov", "ib-sriov", "ipoib", "macvtap", "bond", "ovs": // Others' plugins that lead onto a LAN.
		default:
			continue
		}
		return parent, true
	}
	return Parent{}, false
}

// RangeSets returns the addresses that the file itself hands out, through host-local or static.
// Each allocation takes one from every set.
func (n *Network) RangeSets() []structs.RangeSet {
	var sets []structs.RangeSet
	pools, _ := n.Pools() // host-local hands out nothing from invalid ranges.
	for _, pool := range pools {
		requested := requestedIn(pool.Plugin)
		for _, set := range pool.sets {
			sets = append(sets, rangeSetOf(set, requested))
		}
	}
	for _, plugin := range n.Plugins {
		if plugin.Network.IPAM.Type != static {
			continue
		}
		for _, address := range staticAddresses(plugin) {
			only := structs.AddressRange{First: address.Addr(), Last: address.Addr(), Prefix: address.Bits()}
			sets = append(sets, structs.RangeSet{Ranges: []structs.AddressRange{only}, Static: true})
		}
	}
	return sets
}

// rangeSetOf leaves out the gateways, or everything but an address that the file asks for.
func rangeSetOf(ranges []addressRange, requested []netip.Prefix) (set structs.RangeSet) {
	for _, r := range ranges {
		part := func(first, last netip.Addr) structs.AddressRange {
			return structs.AddressRange{First: first, Last: last, Prefix: r.subnet.Bits()}
		}
		for _, wanted := range requested {
			if r.Contains(wanted.Addr()) {
				return structs.RangeSet{Ranges: []structs.AddressRange{part(wanted.Addr(), wanted.Addr())}}
			}
		}
		if !r.Contains(r.gateway) {
			set.Ranges = append(set.Ranges, part(r.From(), r.To()))
			continue
		}
		if r.gateway != r.From() {
			set.Ranges = append(set.Ranges, part(r.From(), r.gateway.Prev()))
		}
		if r.gateway != r.To() {
			set.Ranges = append(set.Ranges, part(r.gateway.Next(), r.To()))
		}
	}
	return set
}

// requestedIn returns the addresses in a plugin's args.cni.ips.
func requestedIn(plugin *libcni.PluginConfig) []netip.Prefix {
	var config struct {
		Args struct{ CNI struct{ IPs []string } }
	}
	_ = json.Unmarshal(plugin.Bytes, &config) // The plugin itself reports a wrong type.
	return parseAddresses(config.Args.CNI.IPs)
}

func staticAddresses(plugin *libcni.PluginConfig) []netip.Prefix {
	if requested := requestedIn(plugin); len(requested) > 0 {
		return requested
	}
	var config struct {
		IPAM struct{ Addresses []struct{ Address string } }
	}
	_ = json.Unmarshal(plugin.Bytes, &config) // The plugin itself reports a wrong type.
	var texts []string
	for _, entry := range config.IPAM.Addresses {
		texts = append(texts, entry.Address)
	}
	return parseAddresses(texts)
}

// parseAddresses reads addresses with or without a prefix length, and skips anything else.
func parseAddresses(texts []string) (addresses []netip.Prefix) {
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			addresses = append(addresses, prefix)
		} else if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	return addresses
}

// WithRequests returns the network with host-local asked for those of the addresses that are
// in its ranges. They go into args.cni.ips, which, unlike the ips capability, every release reads.
func (n *Network) WithRequests(addresses []netip.Addr) (*Network, error) {
	pools, err := n.Pools()
	if err != nil {
		return nil, err
	}
	list := *n.NetworkConfigList
	list.Plugins = slices.Clone(list.Plugins)
	for _, pool := range pools {
		var ips []netip.Addr
		for _, address := range addresses {
			if slices.ContainsFunc(slices.Concat(pool.sets...), func(r addressRange) bool { return r.Contains(address) }) {
				ips = append(ips, address)
			}
		}
		if len(ips) == 0 {
			continue
		}
		i := slices.Index(list.Plugins, pool.Plugin)
		list.Plugins[i], err = withRequests(pool.Plugin, ips)
		if err != nil {
			return nil, err
		}
	}
	requesting := *n
	requesting.NetworkConfigList = &list
	return &requesting, nil
}

func withRequests(plugin *libcni.PluginConfig, ips []netip.Addr) (*libcni.PluginConfig, error) {
	var fields map[string]any
	if err := json.Unmarshal(plugin.Bytes, &fields); err != nil {
		return nil, err
	}
	cni := section(section(fields, "args"), "cni")
	maps.DeleteFunc(cni, func(key string, _ any) bool { return strings.EqualFold(key, "ips") })
	cni["ips"] = ips
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	return libcni.NetworkPluginConfFromBytes(text)
}

// section returns the object under a key, which it makes if need be. Plugins read keys in any
// case, so one section may be spread over several, and some may be null: it joins those.
func section(fields map[string]any, name string) map[string]any {
	joined := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if strings.EqualFold(key, name) {
			part, _ := fields[key].(map[string]any)
			maps.Copy(joined, part)
			delete(fields, key)
		}
	}
	fields[name] = joined
	return joined
}
