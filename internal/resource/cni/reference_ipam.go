package cni

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"go4.org/netipx"
)

// DHCP is the IPAM plugin that asks a daemon of its own for a lease.
const DHCP = "dhcp"

// DHCPConfig returns the input that the dhcp plugin gets from the plugin that delegates to it.
func (n *Network) DHCPConfig() ([]byte, error) {
	at := slices.IndexFunc(n.Plugins, func(plugin *libcni.PluginConfig) bool { return plugin.Network.IPAM.Type == DHCP })
	if at < 0 {
		return nil, fmt.Errorf("network %s does not use dhcp", n.Name)
	}
	plugin, err := libcni.InjectConf(n.Plugins[at], map[string]any{"name": n.Name, "cniVersion": n.SpecVersion()})
	if err != nil {
		return nil, err
	}
	return plugin.Bytes, nil
}

// ipamPlugins reads the settings of each reference IPAM plugin.
var ipamPlugins = map[string]func(*survey){
	HostLocal: (*survey).hostLocal,
	static:    (*survey).static,
	DHCP:      (*survey).dhcp,
}

// hostLocal leaves the ranges to Pools.
func (s *survey) hostLocal() {
	var c struct {
		IPAM struct {
			ResolvConf string `json:"resolvConf"`
		} `json:"ipam"`
	}
	if s.decode(&c) && c.IPAM.ResolvConf != "" {
		s.ResolvConfs = append(s.ResolvConfs, c.IPAM.ResolvConf)
	}
	var subnets []netip.Prefix
	for _, pool := range s.pools {
		if pool.Plugin == s.plugin {
			subnets = pool.Subnets()
		}
	}
	s.addressed(subnets)
}

func (s *survey) dhcp() {
	var c struct {
		IPAM struct {
			Socket string `json:"daemonSocketPath"`
		} `json:"ipam"`
	}
	if s.decode(&c) {
		s.DHCPSockets = append(s.DHCPSockets, cmp.Or(c.IPAM.Socket, "/run/cni/dhcp.sock"))
	}
	if s.plugin.Network.Type == "ptp" {
		s.mistakef("its link leads to no DHCP server: use macvlan or bridge, or another IPAM plugin")
	}
}

func (s *survey) static() {
	var c struct {
		IPAM struct {
			Addresses []struct {
				Address string `json:"address"`
				Gateway string `json:"gateway"`
			} `json:"addresses"`
		} `json:"ipam"`
	}
	if !s.decode(&c) {
		return
	}
	replaced := s.network.TakesAddresses() // by a pool's addresses
	var subnets []netip.Prefix
	for _, fixed := range c.IPAM.Addresses {
		address, err := netip.ParsePrefix(fixed.Address)
		if err != nil {
			s.mistakef("static address %q is not in CIDR notation, such as 10.1.0.2/24", fixed.Address)
			continue
		}
		if _, err := addressOr("gateway", fixed.Gateway, netip.Addr{}); err != nil {
			s.mistakef("%v", err)
		}
		if replaced {
			continue
		}
		if fixed.Gateway == "" && s.plugin.Network.Type == "ptp" {
			s.mistakef(`static address %s has no "gateway", which the host's end needs: add one`, address)
		}
		s.Unique = append(s.Unique, "address "+address.Addr().String())
		subnets = append(subnets, address.Masked())
	}
	s.addressed(subnets)
}

// addressed checks the routes and the MTU of an interface whose subnets, if there are any, are known.
func (s *survey) addressed(subnets []netip.Prefix) {
	var c struct {
		IPAM struct {
			Routes []types.Route `json:"routes"`
		} `json:"ipam"`
	}
	if err := json.Unmarshal(s.plugin.Bytes, &c); err != nil {
		s.mistakef(`a route is wrong (%v): write routes as [{"dst": "0.0.0.0/0"}]`, err)
		return
	}
	if len(subnets) == 0 || referencePlugins[s.plugin.Network.Type] == nil {
		return
	}
	if s.mtu != 0 && s.mtu < minMTUOfIPv6 && slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Addr().Is6() }) {
		s.mistakef("mtu %d is below the %d that IPv6 needs: raise it", s.mtu, minMTUOfIPv6)
	}
	reached := slices.Clone(subnets)
	for _, route := range c.IPAM.Routes {
		gateway, named := netipx.FromStdIP(route.GW)
		if !named || gateway.IsUnspecified() || route.Scope != nil {
			// Such a route may be on the link itself.
			if destination, valid := netipx.FromStdIPNet(&route.Dst); valid {
				reached = append(reached, destination)
			}
			continue
		}
		onLink := gateway.Is6() && gateway.IsLinkLocalUnicast()
		if !onLink && !slices.ContainsFunc(reached, func(p netip.Prefix) bool { return p.Contains(gateway) }) {
			s.mistakef("the route to %s goes through %s, which is outside %s: name a gateway inside", &route.Dst, gateway, subnets[0])
		}
	}
}
