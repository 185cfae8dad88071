package probe

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-sockaddr/template"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// assumedMBits is the speed of a link that does not tell its own.
const assumedMBits = 1000

// HostNetwork names the host addresses that match both CIDR and Interface, of
// which one may be empty.
type HostNetwork struct {
	Name          string
	CIDR          string
	Interface     string // a name or a go-sockaddr template
	ReservedPorts string // such as "22,8000-8100"
}

// Interfaces sorts the host's addresses into host networks.
type Interfaces struct {
	Root fs.FS
	// Default is the configured interface of the default host network, if any.
	Default      string
	PreferIPv6   bool
	HostNetworks []HostNetwork
	// ForAllocations reports whether an interface exists to serve allocations.
	// Such a one comes and goes with them, so it is used only if asked for by name.
	ForAllocations func(name string) bool

	chosen string
}

// Probe returns the default host network's interface, and every interface that
// is in a host network, the default's first.
func (p *Interfaces) Probe(links []Link) (structs.NodeNetwork, []structs.HostInterface, error) {
	main, err := p.defaultLink(links)
	if err != nil {
		return structs.NodeNetwork{}, nil, err
	}
	networks, err := p.resolve(main.Name)
	if err != nil {
		return structs.NodeNetwork{}, nil, err
	}
	var interfaces []structs.HostInterface
	others := slices.DeleteFunc(slices.Clone(links), func(link Link) bool { return link.Name == main.Name })
	for _, link := range append([]Link{main}, others...) {
		if addresses := p.memberships(link, networks); len(addresses) > 0 {
			interfaces = append(interfaces, structs.HostInterface{
				Mode: structs.NetworkModeHost, Device: link.Name, MacAddress: link.MAC, Speed: p.speed(link), Addresses: addresses,
				NoCarrier: link.NoCarrier,
			})
		}
	}
	p.chosen = main.Name
	ip := p.ordered(main)[0]
	return structs.NodeNetwork{
		Mode: structs.NetworkModeHost, Device: main.Name, IP: ip, CIDR: netip.PrefixFrom(ip, ip.BitLen()), MBits: p.speed(main),
	}, interfaces, nil
}

func (p *Interfaces) defaultLink(links []Link) (Link, error) {
	if p.Default != "" {
		name, err := interfaceName(p.Default)
		if err != nil {
			return Link{}, fmt.Errorf("network_interface: %w", err)
		}
		if i := slices.IndexFunc(links, func(link Link) bool { return link.Name == name }); i >= 0 {
			return links[i], nil
		}
		var names []string
		for _, link := range links {
			names = append(names, link.Name)
		}
		return Link{}, fmt.Errorf("network_interface %q is missing, down or without an address: bring it up, or choose one of %q",
			name, names)
	}
	for _, preferred := range []func(Link) bool{
		func(link Link) bool { return link.DefaultRoute },
		// A default route that lapses for a moment must not move the node's address.
		func(link Link) bool { return link.Name == p.chosen && !link.Loopback },
		func(link Link) bool { return !link.Loopback && !p.ForAllocations(link.Name) },
		func(link Link) bool { return link.Loopback },
	} {
		if i := slices.IndexFunc(links, preferred); i >= 0 {
			return links[i], nil
		}
	}
	return Link{}, errors.New("no interface is up with an address: bring one up, for example with `ip link set lo up`")
}

// resolve returns the host networks with their templates evaluated. One named
// "default" in the config replaces the one on the default interface.
func (p *Interfaces) resolve(defaultInterface string) ([]HostNetwork, error) {
	var networks []HostNetwork
	if !slices.ContainsFunc(p.HostNetworks, func(n HostNetwork) bool { return n.Name == structs.DefaultHostNetwork }) {
		networks = append(networks, HostNetwork{Name: structs.DefaultHostNetwork, Interface: defaultInterface})
	}
	for _, network := range p.HostNetworks {
		if network.Interface != "" {
			var err error
			network.Interface, err = interfaceName(network.Interface)
			if err != nil {
				return nil, fmt.Errorf("host_network %q: %w", network.Name, err)
			}
			if network.Interface == "" {
				continue // The template matches nothing at present.
			}
		}
		networks = append(networks, network)
	}
	return networks, nil
}

// interfaceName evaluates a name or a go-sockaddr template.
func interfaceName(text string) (string, error) {
	if !strings.Contains(text, "{{") {
		return text, nil
	}
	name, err := template.Parse(text)
	return strings.TrimSpace(name), err
}

func (p *Interfaces) memberships(link Link, networks []HostNetwork) []structs.HostAddress {
	var addresses []structs.HostAddress
	for _, network := range networks {
		if network.Interface != link.Name && (network.Interface != "" || p.ForAllocations(link.Name) && !link.DefaultRoute) {
			continue
		}
		subnet, _ := netip.ParsePrefix(network.CIDR) // It is valid or empty.
		for _, ip := range p.ordered(link) {
			if subnet.IsValid() && !subnet.Contains(ip) {
				continue
			}
			family := "ipv6"
			if ip.Is4() {
				family = "ipv4"
			}
			address := structs.HostAddress{Family: family, Alias: network.Name, Address: ip, ReservedPorts: network.ReservedPorts}
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// ordered returns the link's addresses with the preferred family first.
func (p *Interfaces) ordered(link Link) []netip.Addr {
	var preferred, rest []netip.Addr
	for _, prefix := range link.Addresses {
		if ip := prefix.Addr(); ip.Is6() == p.PreferIPv6 {
			preferred = append(preferred, ip)
		} else {
			rest = append(rest, ip)
		}
	}
	return append(preferred, rest...)
}

func (p *Interfaces) speed(link Link) int {
	speed, _ := strconv.Atoi(content(p.Root, "sys/class/net/"+link.Name+"/speed")) // Virtual links have none, or -1.
	return cmp.Or(max(0, speed), assumedMBits)
}
