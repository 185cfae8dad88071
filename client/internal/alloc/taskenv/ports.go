package taskenv

import (
	"net/netip"
	"strconv"
)

func (e *Env) addPorts(in Input) {
	for _, port := range in.Alloc.Ports {
		label := port.Label
		if port.Task != "" && (in.Task == nil || port.Task != in.Task.Name) {
			label = port.Task + "_" + label
		}
		inner := port.Value
		if port.To > 0 {
			inner = port.To
		}
		e.setClean("NOMAD_PORT_"+label, strconv.Itoa(inner))
		e.setClean("NOMAD_HOST_PORT_"+label, strconv.Itoa(port.Value))
		e.Own["NOMAD_ALLOC_PORT_"+label] = strconv.Itoa(inner)
		if len(port.HostIPs) > 0 {
			e.addHostAddress(label, netip.AddrPortFrom(port.HostIPs[0], uint16(port.Value)))
		}
		network := networkOf(in, port)
		if address := preferredAddress(network); address.IsValid() {
			e.Own["NOMAD_ALLOC_INTERFACE_"+label] = network.InterfaceName
			e.Own["NOMAD_ALLOC_IP_"+label] = address.String()
			e.Own["NOMAD_ALLOC_ADDR_"+label] = netip.AddrPortFrom(address, uint16(inner)).String()
		}
	}
}

func (e *Env) addHostAddress(label string, host netip.AddrPort) {
	e.setClean("NOMAD_IP_"+label, host.Addr().String())
	e.setClean("NOMAD_ADDR_"+label, host.String())
	e.Own["NOMAD_HOST_IP_"+label] = host.Addr().String()
	e.Own["NOMAD_HOST_ADDR_"+label] = host.String()
}
