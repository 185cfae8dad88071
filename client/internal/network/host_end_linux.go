package network

import (
	"encoding/json"
	"net"
	"net/netip"
	"slices"

	current "github.com/containernetworking/cni/pkg/types/100"
	"go4.org/netipx"
)

// hostEnd is what the bridge or ptp plugin has made on the host for one of an allocation's networks.
type hostEnd struct {
	veth string
	// bridge is empty for ptp.
	bridge    string
	bridgeMAC net.HardwareAddr
	settings  bridgeSettings
	// gateways and routes are those of the bridge or, without one, of the veth.
	gateways, routes []netip.Prefix
	// fromLoopback is set if a port is mapped on the host's loopback.
	fromLoopback bool

	changed chan<- struct{}
	// findings is guarded by the hostWatch.
	findings hostFindings
}

// joinsLAN reports whether the bridge is the host's own, given whether it has been seen with an uplink.
func (e *hostEnd) joinsLAN(uplinked bool) bool {
	return e.bridge != "" && len(e.gateways) == 0 && uplinked
}

// hostFindings is what the hostWatch has to tell an allocation's watch.
type hostFindings struct {
	repairs      []string
	problem      error
	rebuildCause string
	// uplinked is set once the bridge has been seen with a port other than an allocation's.
	uplinked bool
}

// bridgeSettings is part of the bridge plugin's configuration.
type bridgeSettings struct {
	Type                        string
	IsGateway, IsDefaultGateway bool
	HairpinMode, PromiscMode    bool
	PortIsolation               bool
	MTU, VLAN                   int
	VLANTrunk                   []json.RawMessage
}

// plain reports whether Berth knows all that the plugin does to the bridge and its port.
func (s bridgeSettings) plain() bool { return s.VLAN == 0 && len(s.VLANTrunk) == 0 && !s.PortIsolation }

func settingsOf(n *Network) bridgeSettings {
	for _, plugin := range n.plugins() {
		// The plugin itself has refused a wrong type.
		switch plugin.Network.Type {
		case "bridge", "ptp":
			var settings bridgeSettings
			_ = json.Unmarshal(plugin.Bytes, &settings)
			return settings
		case "flannel":
			config := struct{ Delegate bridgeSettings }{bridgeSettings{Type: "bridge", IsGateway: true}}
			_ = json.Unmarshal(plugin.Bytes, &config)
			return config.Delegate
		}
	}
	return bridgeSettings{}
}

// hostEndOf returns nil for a network that has nothing known on the host.
func hostEndOf(n *Network, changed chan<- struct{}) *hostEnd {
	result, err := parseResult(n.Result)
	if err != nil {
		return nil
	}
	onHost := slices.DeleteFunc(slices.Clone(result.Interfaces), func(i *current.Interface) bool { return i.Sandbox != "" })
	end := &hostEnd{settings: settingsOf(n), changed: changed}
	switch {
	case end.settings.Type == "ptp" && len(onHost) >= 1:
		end.veth = onHost[0].Name
	case end.settings.Type == "bridge" && len(onHost) >= 2:
		end.bridge, end.veth = onHost[0].Name, onHost[1].Name
		end.bridgeMAC, _ = net.ParseMAC(onHost[0].Mac) // Without one, the kernel chooses.
	default:
		return nil
	}
	end.fromLoopback = slices.ContainsFunc(n.PortMappings, func(m PortMapping) bool { return m.HostIP.Is4() && m.HostIP.IsLoopback() })
	for _, ip := range result.IPs {
		address, _ := netipx.FromStdIPNet(&ip.Address)
		gateway, ok := netipx.FromStdIP(ip.Gateway)
		switch {
		case !ok || !address.IsValid():
		case end.bridge == "":
			end.gateways = append(end.gateways, netip.PrefixFrom(gateway, gateway.BitLen()))
			end.routes = append(end.routes, netip.PrefixFrom(address.Addr(), gateway.BitLen()))
		case (end.settings.IsGateway || end.settings.IsDefaultGateway) && end.settings.VLAN == 0:
			end.gateways = append(end.gateways, netip.PrefixFrom(gateway, address.Bits()))
			end.routes = append(end.routes, netip.PrefixFrom(gateway, address.Bits()).Masked())
		}
	}
	return end
}
