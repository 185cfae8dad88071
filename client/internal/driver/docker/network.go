package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// joinsGroup reports whether the container runs in the namespace that Berth made for its group.
func (p *plan) joinsGroup() bool { return p.task.NetworkNamespace != "" && p.config.NetworkMode == "" }

// hostname is that of a container that joins its group.
// The default reaches past the ID's first hyphen, since resolvers take digits alone for an IPv4 address.
func (p *plan) hostname() string {
	return cmp.Or(p.config.Hostname, p.task.Hostname, p.task.AllocID[:min(13, len(p.task.AllocID))])
}

// addNetwork describes a network that Docker sets up.
func (p *plan) addNetwork() error {
	c, h := p.config, &p.host
	if p.joinsGroup() {
		if p.daemon.mapsUsers {
			return errors.New("a Docker daemon that is rootless or remaps users cannot enter a group's network: use network mode host")
		}
		return nil
	}
	h.NetworkMode = container.NetworkMode(c.NetworkMode)
	if c.BorrowsNetwork() {
		return nil
	}
	p.container.Hostname = cmp.Or(c.Hostname, p.task.Hostname)
	dns := p.ownResolver()
	h.DNS, h.DNSSearch, h.DNSOptions = dns.Servers, dns.Searches, dns.Options
	for _, host := range c.ExtraHosts {
		h.ExtraHosts = append(h.ExtraHosts, host.Name+":"+host.Address)
	}
	if c.NetworkMode == "host" || c.NetworkMode == "none" {
		return nil
	}
	if len(c.MACAddress) > 0 && !p.daemon.setsEndpointMAC {
		return errors.New("mac_address needs Docker 25 or later: upgrade the node's daemon, or remove it")
	}
	if c.UserNetwork() || len(c.MACAddress) > 0 {
		endpoint := &network.EndpointSettings{Aliases: c.NetworkAliases, MacAddress: network.HardwareAddr(c.MACAddress)}
		if c.IPv4Address.IsValid() || c.IPv6Address.IsValid() {
			endpoint.IPAMConfig = &network.EndpointIPAMConfig{IPv4Address: c.IPv4Address, IPv6Address: c.IPv6Address}
		}
		p.networking = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{cmp.Or(c.NetworkMode, "bridge"): endpoint}}
	}
	return p.publishPorts()
}

var notInVariables = regexp.MustCompile(`[^a-zA-Z0-9_.]`)

// publishPorts publishes the ports that the config names, and all that the task reserves itself.
func (p *plan) publishPorts() error {
	c := p.config
	usable := slices.DeleteFunc(slices.Clone(p.task.Ports), func(port structs.AllocatedPort) bool {
		return port.Task != "" && port.Task != p.task.Name
	})
	for _, label := range c.Ports {
		if !slices.ContainsFunc(usable, func(port structs.AllocatedPort) bool { return port.Label == label }) {
			return fmt.Errorf("there is no port %q to publish: add it to the group's network block", label)
		}
	}
	p.container.ExposedPorts, p.host.PortBindings = network.PortSet{}, network.PortMap{}
	for _, port := range usable {
		inner := port.Value
		if mapped := int(c.PortMap[port.Label]); mapped != 0 {
			inner = mapped
			p.env["NOMAD_PORT_"+notInVariables.ReplaceAllString(port.Label, "_")] = strconv.Itoa(inner)
		} else if port.Task == "" && !slices.Contains(c.Ports, port.Label) {
			continue
		} else if port.To > 0 {
			inner = port.To
		}
		for _, protocol := range []network.IPProtocol{network.TCP, network.UDP} {
			exposed, _ := network.PortFrom(uint16(inner), protocol)
			p.container.ExposedPorts[exposed] = struct{}{}
			for _, address := range port.HostIPs {
				if !address.IsLinkLocalUnicast() || len(port.HostIPs) == 1 {
					binding := network.PortBinding{HostIP: address, HostPort: strconv.Itoa(port.Value)}
					p.host.PortBindings[exposed] = append(p.host.PortBindings[exposed], binding)
				}
			}
		}
	}
	return nil
}

// Address returns the address that Docker gave the run's container, or the zero one if it gave none.
func (d *Driver) Address(ctx context.Context, runID string) (netip.Addr, error) {
	saved := d.saved(runID)
	if saved.ContainerID == "" {
		return netip.Addr{}, errNotRunning
	}
	found, err := d.engine.inspect(ctx, saved.ContainerID)
	if err != nil || found == nil || found.NetworkSettings == nil {
		return netip.Addr{}, err
	}
	endpoints := found.NetworkSettings.Networks
	for _, name := range slices.Sorted(maps.Keys(endpoints)) {
		first, second := endpoints[name].IPAddress, endpoints[name].GlobalIPv6Address
		if saved.IPv6First {
			first, second = second, first
		}
		if address := cmp.Or(first, second); address.IsValid() {
			return address, nil
		}
	}
	return netip.Addr{}, nil
}
