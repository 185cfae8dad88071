package balancer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Connect is what an allocation's connect blocks ask of its namespace. It is stored as JSON.
type Connect struct {
	Upstreams []Upstream         `json:",omitempty"`
	Inbound   []firewall.Inbound `json:",omitempty"`
	Exposed   []ExposedPath      `json:",omitempty"`
}

// ExposedPath is one HTTP path of a server on loopback that any caller may have at one of the allocation's ports.
type ExposedPath struct {
	Port  uint16
	Path  string
	To    netip.AddrPort
	HTTP2 bool `json:",omitempty"`
}

// Upstream leads an address in the allocation to a service.
type Upstream struct {
	Bind    netip.AddrPort
	Service directory.ServiceKey
	// Datacenter is empty for any.
	Datacenter string `json:",omitempty"`
}

// ConnectOf reads an allocation's connect blocks. interpolate fills in their references.
func ConnectOf(alloc *structs.Allocation, interpolate func(string) string) (c Connect, err error) {
	for _, service := range alloc.Group().Services {
		if service.Sidecar() == nil {
			continue
		}
		proxy := cmp.Or(service.Proxy(), &structs.ConsulProxy{})
		server, err := parseLocal("local_service_address", interpolate(proxy.LocalServiceAddress))
		if err != nil {
			return Connect{}, err
		}
		if server.IsUnspecified() {
			server = localhost
		}
		port := cmp.Or(ownPort(alloc, interpolate(service.PortLabel)), proxy.LocalServicePort)
		c.admit(port, server, cmp.Or(proxy.LocalServicePort, port))
		if proxy.Expose != nil {
			for _, path := range proxy.Expose.Paths {
				listener := ownPort(alloc, interpolate(path.ListenerPort))
				if listener == 0 {
					return Connect{}, fmt.Errorf("the listener_port %q is no port of the group: add it to the network block", path.ListenerPort)
				}
				c.Exposed = append(c.Exposed, ExposedPath{
					Port: uint16(listener), Path: interpolate(path.Path), HTTP2: strings.EqualFold(path.Protocol, "http2"),
					To: netip.AddrPortFrom(server, uint16(cmp.Or(path.LocalPathPort, proxy.LocalServicePort, port))),
				})
			}
		}
		for _, upstream := range proxy.Upstreams {
			bind, err := parseLocal("local_bind_address", interpolate(upstream.BindAddress()))
			if err != nil {
				return Connect{}, err
			}
			namespace := cmp.Or(interpolate(upstream.DestinationNamespace), alloc.Namespace)
			c.Upstreams = append(c.Upstreams, Upstream{
				Bind:    netip.AddrPortFrom(bind, uint16(upstream.LocalBindPort)),
				Service: directory.KeyOf(namespace, interpolate(upstream.DestinationName)), Datacenter: interpolate(upstream.Datacenter),
			})
		}
	}
	return c, nil
}

func (c *Connect) admit(port int, server netip.Addr, serverPort int) {
	if port > 0 && serverPort > 0 && !c.Server(uint16(port)).IsValid() {
		c.Inbound = append(c.Inbound, firewall.Inbound{Port: uint16(port), To: netip.AddrPortFrom(server, uint16(serverPort))})
	}
}

// Server returns where the server behind one of the allocation's own ports listens, or the zero value if no connect block says.
func (c Connect) Server(port uint16) netip.AddrPort {
	if i := slices.IndexFunc(c.Inbound, func(in firewall.Inbound) bool { return in.Port == port }); i >= 0 {
		return c.Inbound[i].To
	}
	return netip.AddrPort{}
}

func parseLocal(key, text string) (netip.Addr, error) {
	if text == "" || text == "localhost" {
		return localhost, nil
	}
	address, err := netip.ParseAddr(text)
	if err != nil || !address.Is4() {
		return netip.Addr{}, fmt.Errorf("%s is %q, which is no IPv4 address: use one such as 127.0.0.1", key, text)
	}
	return address, nil
}

// ownPort returns the number that a port's label, or a number, stands for inside the allocation, or else 0.
func ownPort(alloc *structs.Allocation, label string) int {
	for _, port := range alloc.Ports {
		if port.Label != label || port.Task != "" {
			continue
		}
		if port.To > 0 {
			return port.To
		}
		return port.Value
	}
	number, _ := strconv.ParseUint(label, 10, 16) // The service's registration tells of an unknown label.
	return int(number)
}
