package taskenv

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// addNetworks gives every address of every interface. A network's number is its
// place in the group, which unlike its mode always makes a variable's name.
func (e *Env) addNetworks(networks []structs.AllocNetwork) {
	var all []string
	for i, network := range networks {
		name := "BERTH_NETWORK_" + strconv.Itoa(i) + "_"
		var own []string
		for _, prefix := range network.Addresses {
			all = append(all, prefix.Addr().String())
			own = append(own, prefix.String())
			family := name + "IPV6"
			if prefix.Addr().Is4() {
				family = name + "IPV4"
			}
			if e.Own[family] == "" {
				e.Own[family] = prefix.Addr().String()
			}
		}
		e.Own[name+"MODE"], e.Own[name+"INTERFACE"] = network.Mode, network.InterfaceName
		if len(own) > 0 {
			e.Own[name+"ADDRESSES"] = strings.Join(own, ",")
			e.Own[name+"IP"] = preferredAddress(network).String()
		}
	}
	if len(all) > 0 {
		e.Own["BERTH_ALLOC_IPS"] = strings.Join(all, ",")
		e.Own["NOMAD_ALLOC_IP"] = firstAddress(networks).String()
	}
}

// networkOf returns the interface of the network block that has the port, or else the first.
func networkOf(in Input, port structs.AllocatedPort) structs.AllocNetwork {
	if len(in.Networks) == 0 {
		return structs.AllocNetwork{}
	}
	labelled := func(p structs.Port) bool { return p.Label == port.Label }
	for i, ask := range in.Alloc.Group().Networks {
		if i < len(in.Networks) && port.Task == "" && slices.ContainsFunc(slices.Concat(ask.ReservedPorts, ask.DynamicPorts), labelled) {
			return in.Networks[i]
		}
	}
	return in.Networks[0]
}

// firstAddress returns the preferred address of the first network that has one.
func firstAddress(networks []structs.AllocNetwork) netip.Addr {
	for _, network := range networks {
		if len(network.Addresses) > 0 {
			return preferredAddress(network)
		}
	}
	return netip.Addr{}
}

// preferredAddress returns the first IPv4 address, or else the first.
func preferredAddress(network structs.AllocNetwork) netip.Addr {
	var first netip.Addr
	for _, prefix := range network.Addresses {
		if prefix.Addr().Is4() {
			return prefix.Addr()
		}
		if !first.IsValid() {
			first = prefix.Addr()
		}
	}
	return first
}
