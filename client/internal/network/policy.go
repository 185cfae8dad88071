package network

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/network/firewall"
	"github.com/berth-scheduler/berth/client/internal/network/resolver"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Enforce puts a change of the directory in force for the allocations of a node. Call it only if TryPolicy has succeeded.
func (m *Manager) Enforce(nodeID string, update *directory.Update) error {
	return m.firewall.Enforce(nodeID, update)
}

// Drops returns what policy has dropped, by allocation. It lacks those for which none is enforced.
func (m *Manager) Drops() map[string]firewall.Drops { return m.firewall.Drops() }

// guard has policy apply to a network, of which its plugins' result and its status tell.
func (m *Manager) guard(a *Attachment, n *Network, result json.RawMessage, status structs.AllocNetwork) error {
	link := firewall.Link{Leased: n.usesDHCP(), NameServers: slices.Concat(n.Resolvers, resolver.Host().Servers)}
	if n.Bridge != "" {
		parsed, err := parseResult(result)
		if err != nil {
			return err
		}
		for _, device := range parsed.Interfaces {
			if device.Sandbox == "" && device.Name != n.Bridge {
				link.Port = device.Name
			}
		}
	}
	for _, address := range status.Addresses {
		link.Addresses = append(link.Addresses, address.Addr())
	}
	link.NameServers = append(link.NameServers, serversOf(status.DNS, func(text string) string { return text })...)
	return m.firewall.Attach(a.owner(n), link)
}

// resumeGuard is guard for a network of an earlier agent's, which may have been attaching it anew.
func (m *Manager) resumeGuard(a *Attachment, n *Network) error {
	status, attached := m.savedStatus(a, n)
	if n.Bridge == "" {
		return m.guard(a, n, nil, status)
	}
	c, err := m.newChain(a, n, nil)
	if err != nil || !attached {
		return err
	}
	done, _ := c.recall()
	return m.guard(a, n, done.Result, status)
}

// serversOf leaves out what is no address. The allocation is told of that when its resolv.conf is written.
func serversOf(dns *structs.DNSConfig, interpolate func(string) string) (servers []netip.Addr) {
	if dns == nil {
		return nil
	}
	for _, text := range strings.Fields(interpolate(strings.Join(dns.Servers, " "))) {
		if server, err := netip.ParseAddr(text); err == nil {
			servers = append(servers, server)
		}
	}
	return servers
}
