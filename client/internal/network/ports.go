package network

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/containernetworking/cni/libcni"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const portsCapability = "portMappings"

// mapper says who maps a network's ports.
type mapper uint8

const (
	// ifReachable: Berth does, where the host has a way to the allocation.
	ifReachable mapper = iota
	// forPortmap: Berth does, in the place of a portmap plugin without options. Unlike the
	// plugin's rules, its own return after a flush and cannot outlive the allocation.
	forPortmap
	// byPlugin: a plugin does, in a way of its own.
	byPlugin
)

func mapperOf(definition *cni.Network) mapper {
	found := ifReachable
	for _, plugin := range definition.Plugins {
		if !plugin.Network.Capabilities[portsCapability] {
			continue
		}
		if !isPlainPortmap(plugin) {
			return byPlugin
		}
		found = forPortmap
	}
	return found
}

func isPlainPortmap(plugin *libcni.PluginConfig) bool {
	options := struct {
		SNAT, MasqAll              bool
		ConditionsV4, ConditionsV6 []string
	}{SNAT: true}
	return plugin.Network.Type == "portmap" && json.Unmarshal(plugin.Bytes, &options) == nil &&
		options.SNAT && !options.MasqAll && len(options.ConditionsV4)+len(options.ConditionsV6) == 0
}

// runtimeForAdd withholds the ports that Berth maps. DEL gets them, since an earlier release's ADD did.
func (c *chain) runtimeForAdd() *libcni.RuntimeConf {
	runtime := c.runtime()
	if mapperOf(c.definition) != byPlugin {
		delete(runtime.CapabilityArgs, portsCapability)
	}
	return runtime
}

// exposure is what the host does for one network of an allocation.
type exposure struct {
	endpoints []firewall.Endpoint
	// loopbackVia names the device through which calls to 127.0.0.1 must be routed, if any are mapped.
	loopbackVia string
	// unmapped are the host ports that nothing forwards.
	unmapped []int
}

func (n *Network) exposure(namespace string, status structs.AllocNetwork) (exposure, error) {
	mappedBy, common := ifReachable, firewall.Endpoint{OnBridge: n.Bridge != ""}
	if n.ENI == nil {
		definition, err := n.definition()
		if err != nil {
			return exposure{}, fmt.Errorf("read the saved conflist: %w", err)
		}
		mappedBy = mapperOf(definition)
		common.Masquerade = definition.Masquerades()
		common.PluginRules = len(n.rulePlugins(definition)) > 0
	}
	var e exposure
	mapped := map[int]bool{}
	for i, address := range status.Addresses {
		endpoint := common
		endpoint.Address = address
		sameFamily := func(other netip.Prefix) bool { return other.Addr().Is4() == address.Addr().Is4() }
		mappings := n.mappingsTo(address.Addr())
		if mappedBy == byPlugin || slices.ContainsFunc(status.Addresses[:i], sameFamily) {
			mappings = nil
		}
		device := n.Bridge
		if device == "" && len(mappings) > 0 {
			way := findPath(namespace, status.InterfaceName, address.Addr())
			device = way.device
			if mappedBy == ifReachable && !way.forwards {
				mappings = nil
			}
			// A file with portmap relies on its default route leading through the host, even by a gateway that is not the host's.
			endpoint.Proxied = len(mappings) > 0 && !way.returns && (mappedBy == ifReachable || !way.hasDefault)
		}
		for _, m := range mappings {
			mapped[m.HostPort] = true
			endpoint.Ports = append(endpoint.Ports, m.port())
			if m.onLoopback() {
				e.loopbackVia = device
			}
		}
		e.endpoints = append(e.endpoints, endpoint)
	}
	for _, m := range n.PortMappings {
		if mappedBy != byPlugin && !mapped[m.HostPort] && !slices.Contains(e.unmapped, m.HostPort) {
			e.unmapped = append(e.unmapped, m.HostPort)
		}
	}
	return e, nil
}

// path is how the host and an address of an allocation reach each other.
type path struct {
	// device is where the host sends to the address, if it has a route.
	device string
	// forwards is set if the address is on that link, and the host forwards there.
	forwards bool
	// hasDefault is set if the address has a default route, and returns if that leads to the host.
	hasDefault, returns bool
	// apart is set if the address is on a link of the host's and cannot exchange packets with it, as on a macvlan.
	apart bool
	// source is the address from which the host sends to it.
	source netip.Addr
}

// mappingsTo returns the mappings that are of an address's family.
func (n *Network) mappingsTo(address netip.Addr) []PortMapping {
	return slices.DeleteFunc(slices.Clone(n.PortMappings), func(m PortMapping) bool { return m.HostIP.Is4() != address.Is4() })
}

func (m PortMapping) port() firewall.Port {
	protocol := uint8(syscall.IPPROTO_TCP)
	if m.Protocol == "udp" {
		protocol = syscall.IPPROTO_UDP
	}
	host := netip.AddrPortFrom(m.HostIP.WithZone(""), uint16(m.HostPort))
	return firewall.Port{Protocol: protocol, Host: host, To: uint16(m.ContainerPort)}
}

func (m PortMapping) onLoopback() bool {
	return m.HostIP.Is4() && (m.HostIP.IsLoopback() || m.HostIP.IsUnspecified())
}

func (a *Attachment) owner(n *Network) firewall.Owner {
	return firewall.Owner{AllocID: a.ContainerID, Interface: n.Interface}
}

// expose gives a network that is attached its mapped ports and its NAT, and notes in status what it cannot map.
func (m *Manager) expose(ctx context.Context, a *Attachment, n *Network, status *structs.AllocNetwork) error {
	e, err := n.exposure(a.NamespacePath, *status)
	if err != nil {
		return err
	}
	m.shareLayout()
	if err := m.guard(a, n, n.Result, *status); err != nil {
		return err
	}
	if err := m.firewall.Set(ctx, a.owner(n), e.endpoints); err != nil {
		return err
	}
	if slices.ContainsFunc(e.endpoints, firewall.Endpoint.IsTracked) {
		m.AfterNAT()
	}
	status.UnmappedPorts = e.unmapped
	if e.loopbackVia == "" {
		return nil
	}
	// This is safe only now that the table guards the host's loopback.
	if err := os.WriteFile(filepath.Join("/proc/sys/net/ipv4/conf", e.loopbackVia, "route_localnet"), []byte("1"), 0o644); err != nil {
		return fmt.Errorf("route loopback to %s: %w", e.loopbackVia, err)
	}
	return nil
}

// unexpose undoes expose. It goes by the allocation, and so spares the next holder of a port or an address.
func (m *Manager) unexpose(ctx context.Context, a *Attachment, n *Network) error {
	if err := m.firewall.Set(ctx, a.owner(n), nil); err != nil {
		return fmt.Errorf("remove the mapped ports: %w", err)
	}
	return nil
}

// Remap makes the firewall follow an attachment that is up, after its networks' PortMappings or
// Results have changed. The caller saves a afterwards. Like Up and Down, Remap needs a to itself.
func (m *Manager) Remap(ctx context.Context, a *Attachment) error {
	if err := a.saveSpare(); err != nil {
		return err
	}
	var statuses []structs.AllocNetwork
	for i := range a.Networks {
		n := &a.Networks[i]
		status, err := n.status(n.Result)
		if err != nil {
			return err
		}
		if err := m.expose(ctx, a, n, &status); err != nil {
			return err
		}
		statuses = append(statuses, status)
	}
	if err := m.joinServices(a, statuses); err != nil {
		return err
	}
	return m.rerunRulePlugins(ctx, a)
}
