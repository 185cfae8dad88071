package services

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// The values of address_mode.
const (
	modeAuto      = "auto"
	modeHost      = "host"
	modeAlloc     = "alloc"
	modeAllocIPv6 = "alloc_ipv6"
	modeDriver    = "driver"
)

// endpoint is where a service or a check is to be found.
type endpoint struct {
	host string
	port int
	// inside is set for an address in the allocation's network namespace, which the host may have no route to.
	inside bool
}

// locator finds the endpoints of one task, or of the group if task is empty.
type locator struct {
	status       runner.Status
	task         string
	nodeAddress  netip.Addr
	clusterCIDRs []netip.Prefix
	// driverAddress returns the zero Addr for a task that uses the host's network.
	driverAddress func(task string) (netip.Addr, error)
}

// locate takes a port's label, a number or nothing. An address of the job's own outranks the mode.
func (l locator) locate(mode, address, label string) (endpoint, error) {
	port, err := l.port(label)
	if err != nil {
		return endpoint{}, err
	}
	if address != "" {
		return endpoint{host: address, port: port.Value}, nil
	}
	network, inner := l.networkOf(port), port.Value
	if port.To > 0 {
		inner = port.To
	}
	mode = l.settle(mode, network, port)
	switch mode {
	case modeAlloc, modeAllocIPv6:
		own, err := ownAddress(network, mode == modeAllocIPv6)
		return endpoint{host: own.String(), port: inner, inside: true}, err
	case modeDriver:
		if own, err := l.driverAddress(l.task); err != nil || own.IsValid() {
			return endpoint{host: own.String(), port: l.containerPort(label, inner)}, err
		}
	}
	host := l.nodeAddress
	if len(port.HostIPs) > 0 {
		host = port.HostIPs[0]
	}
	if !host.IsValid() {
		return endpoint{}, errors.New("the node has no address: give the service a port or an address")
	}
	return endpoint{host: host.String(), port: port.Value}, nil
}

// route returns the ways to a service whose port has been found.
func (l locator) route(service *structs.Service, label string) *structs.ServiceRoute {
	port, _ := l.port(label)
	network := l.networkOf(port)
	route := &structs.ServiceRoute{Connect: service.Sidecar() != nil, ShutdownDelay: l.status.Group.ShutdownDelay}
	if task := l.status.Group.LookupTask(l.task); task != nil {
		route.ShutdownDelay += task.ShutdownDelay
	}
	if hosts := mappedOn(port, network); len(hosts) > 0 {
		route.Host, route.HostPort = hosts, uint16(port.Value)
	}
	for _, prefix := range network.Addresses {
		if prefix.Addr().IsGlobalUnicast() {
			route.Own = append(route.Own, prefix.Addr())
		}
	}
	if len(route.Own) > 0 {
		route.OwnMode = network.Mode
		route.OwnPort = ownPort(service, port)
	}
	return route
}

// mappedOn returns the host's addresses that lead to a port. None leads to an allocation that lacks its family.
func mappedOn(port structs.AllocatedPort, network structs.AllocNetwork) []netip.Addr {
	if slices.Contains(network.UnmappedPorts, port.Value) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(port.HostIPs), func(host netip.Addr) bool {
		sameFamily := func(own netip.Prefix) bool { return own.Addr().Is4() == host.Is4() }
		return len(network.Addresses) > 0 && !slices.ContainsFunc(network.Addresses, sameFamily)
	})
}

// ownPort returns a port's number inside the allocation. A Connect service without a port has that of its server.
func ownPort(service *structs.Service, port structs.AllocatedPort) uint16 {
	number := cmp.Or(max(port.To, 0), port.Value)
	if proxy := service.Proxy(); proxy != nil {
		number = cmp.Or(number, proxy.LocalServicePort)
	}
	return uint16(number)
}

// settle turns the modes that depend on the network into those that do not.
func (l locator) settle(mode string, network structs.AllocNetwork, port structs.AllocatedPort) string {
	mode = cmp.Or(mode, modeAuto)
	switch {
	case mode == modeDriver && (l.status.NetworkNamespace != "" || l.task == ""):
		return modeAlloc
	case mode != modeAuto:
		return mode
	case l.onDockerNetwork():
		return modeDriver
	case len(network.Addresses) == 0:
		return modeHost
	case network.Mode == structs.NetworkModeENI || strings.HasPrefix(network.Mode, structs.NetworkModeCNIPrefix):
		return modeAlloc
	case port.Value != 0 && port.Label == "": // a bare number is not mapped to the host
		return modeAlloc
	case l.isOnClusterNetwork(network) && cmp.Or(port.HostNetwork, structs.DefaultHostNetwork) == structs.DefaultHostNetwork:
		return modeAlloc
	}
	return modeHost
}

// isOnClusterNetwork reports whether every node reaches a bridge's address. One that is older than the cluster network is outside it.
func (l locator) isOnClusterNetwork(network structs.AllocNetwork) bool {
	own, _ := ownAddress(network, false)
	return slices.ContainsFunc(l.clusterCIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(own) })
}

// onDockerNetwork reports whether the task has joined a Docker network of the operator's own.
func (l locator) onDockerNetwork() bool {
	task := l.status.Group.LookupTask(l.task)
	if task == nil || l.status.NetworkNamespace != "" {
		return false
	}
	name, _ := task.Config["network_mode"].(string)
	return !slices.Contains([]string{"", "default", "bridge", "host", "none"}, name) && !strings.HasPrefix(name, "container:")
}

// checkMode sends a check that has no mode where its service is registered. The host may
// have no route to a driver's address, though, so a port that is published is tried there.
func (l locator) checkMode(serviceMode, label string) string {
	port, _ := l.port(label) // locate reports the error
	if port.Label != "" && l.settle(serviceMode, l.networkOf(port), port) == modeDriver {
		return modeHost
	}
	return serviceMode
}

func (l locator) port(label string) (structs.AllocatedPort, error) {
	ports := l.status.Alloc.Ports
	number, err := strconv.ParseUint(cmp.Or(label, "0"), 10, 16)
	for _, owner := range []string{l.task, ""} {
		if i := slices.IndexFunc(ports, func(p structs.AllocatedPort) bool { return p.Label == label && p.Task == owner }); i >= 0 {
			return ports[i], nil
		}
	}
	if err != nil {
		return structs.AllocatedPort{}, fmt.Errorf("the allocation has no port %q: add it to the group's network block", label)
	}
	return structs.AllocatedPort{Value: int(number)}, nil
}

// published lists the allocation's ports at the host's addresses.
func (l locator) published() (all []netip.AddrPort) {
	for _, port := range l.status.Alloc.Ports {
		hosts := port.HostIPs
		if len(hosts) == 0 {
			hosts = []netip.Addr{l.nodeAddress}
		}
		for _, host := range hosts {
			all = append(all, netip.AddrPortFrom(host, uint16(port.Value)))
		}
	}
	return all
}

// containerPort honours the port_map of a task that publishes its ports in the older way.
func (l locator) containerPort(label string, otherwise int) int {
	var maps []any
	switch given := l.status.Group.LookupTask(l.task).Config["port_map"].(type) {
	case []any:
		maps = given
	case map[string]any:
		maps = []any{given}
	}
	for _, entry := range maps {
		if ports, ok := entry.(map[string]any); ok {
			if number, err := strconv.Atoi(fmt.Sprint(ports[label])); err == nil {
				return number
			}
		}
	}
	return otherwise
}

// networkOf returns the interface of the network block that has the port, or else the first.
func (l locator) networkOf(port structs.AllocatedPort) structs.AllocNetwork {
	networks := l.status.Report.Networks
	if len(networks) == 0 {
		return structs.AllocNetwork{}
	}
	for i, block := range l.status.Group.Networks[:min(len(networks), len(l.status.Group.Networks))] {
		declared := slices.Concat(block.ReservedPorts, block.DynamicPorts)
		if slices.ContainsFunc(declared, func(p structs.Port) bool { return p.Label == port.Label }) {
			return networks[i]
		}
	}
	return networks[0]
}

// ownAddress prefers IPv4, unless it must be IPv6.
func ownAddress(network structs.AllocNetwork, onlyIPv6 bool) (netip.Addr, error) {
	for _, wantIPv6 := range []bool{onlyIPv6, true} {
		if i := slices.IndexFunc(network.Addresses, func(p netip.Prefix) bool { return p.Addr().Is6() == wantIPv6 }); i >= 0 {
			return network.Addresses[i].Addr(), nil
		}
	}
	if onlyIPv6 {
		return netip.Addr{}, errors.New(`the allocation has no IPv6 address: give its network one, or use address_mode = "alloc"`)
	}
	return netip.Addr{}, errors.New(`the allocation has no address of its own: use address_mode = "host"`)
}

func defaultAddress(node *structs.Node) netip.Addr {
	for _, device := range node.NodeResources.NodeNetworks {
		if i := slices.IndexFunc(device.Addresses, func(a structs.HostAddress) bool { return a.Alias == structs.DefaultHostNetwork }); i >= 0 {
			return device.Addresses[i].Address
		}
	}
	return netip.Addr{}
}
