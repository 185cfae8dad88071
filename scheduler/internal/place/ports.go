package place

import (
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/match"
)

type portAsk struct {
	structs.Port
	task    string
	dynamic bool
}

// hostNetwork is a set of addresses on which a port is taken all at once.
type hostNetwork struct {
	name      string
	addresses []netip.Addr
	claimed   []netip.Addr // those, and the one that stands for all
	reserved  []structs.PortRange
	parts     []*hostNetwork // see split
	carrier   bool           // one of its interfaces has one
}

func hostNetworksOf(node *structs.Node) map[string]*hostNetwork {
	// Servers admit only nodes whose port lists parse.
	everywhere, _ := structs.ParsePortRanges(node.ReservedResources.Networks.ReservedHostPorts)
	networks, reserved := map[string]*hostNetwork{}, map[netip.Addr][]structs.PortRange{}
	for _, device := range node.NodeResources.NodeNetworks {
		for _, member := range device.Addresses {
			if !member.Address.IsValid() {
				continue
			}
			if networks[member.Alias] == nil {
				networks[member.Alias] = &hostNetwork{name: member.Alias, reserved: slices.Clip(everywhere)}
			}
			network := networks[member.Alias]
			if !network.carrier && !device.NoCarrier {
				network.carrier, network.addresses = true, nil // Those without one count only while there are no others.
			}
			if network.carrier != device.NoCarrier && !slices.Contains(network.addresses, member.Address) {
				network.addresses = append(network.addresses, member.Address)
			}
			ranges, _ := structs.ParsePortRanges(member.ReservedPorts)
			reserved[member.Address] = append(reserved[member.Address], ranges...)
		}
	}
	// An address keeps its reserved ports in every network that it belongs to.
	for _, network := range networks {
		network.claimed = append(slices.Clip(network.addresses), ledger.AnyAddress(network.name))
		for _, address := range network.addresses {
			network.reserved = append(network.reserved, reserved[address]...)
		}
		network.split()
	}
	return networks
}

// hostNetwork resolves a port's host_network, which may refer to the node's meta.
func (e *entry) hostNetwork(name string) *hostNetwork {
	if name, found := match.Value(e.node, name); found {
		return e.hosts[name]
	}
	return nil
}

func (h *hostNetwork) free(port int, account *ledger.Account, inherited []ledger.Item, chosen []structs.AllocatedPort) bool {
	for _, reserved := range h.reserved {
		if int(reserved.First) <= port && port <= int(reserved.Last) {
			return false
		}
	}
	for _, address := range h.claimed {
		if item := ledger.PortItem(address, port); account.Holds(item) && !slices.Contains(inherited, item) {
			return false
		}
		for i := range chosen {
			if chosen[i].Value == port && slices.Contains(chosen[i].HostIPs, address) {
				return false
			}
		}
	}
	return true
}

// choosePorts starts each search at a place that follows from seed, so that a
// port just released is seldom the next one handed out.
func (a *Ask) choosePorts(entry *entry, account *ledger.Account, inherited []ledger.Item, seed uint64,
	chosen []structs.AllocatedPort,
) ([]structs.AllocatedPort, cause) {
	first := entry.node.NodeResources.MinDynamicPort
	span := entry.node.NodeResources.MaxDynamicPort - first + 1
	for _, ask := range a.ports {
		whole, value := entry.hostNetwork(ask.HostNetwork), ask.Value
		network := a.partFor(ask, entry, whole, account, inherited, chosen)
		if ask.dynamic {
			value = 0
			seed = seed*6364136223846793005 + 1442695040888963407
			for step := 0; step < span && value == 0; step++ {
				port := first + (int(seed>>40)+step)%span
				if port > 0 && network.free(port, account, inherited, chosen) && entry.limits.listener(port, network.addresses) == nil {
					value = port
				}
			}
		} else if listener := entry.limits.listener(value, network.addresses); listener != nil && !ask.IgnoreCollision {
			holder := describeListener(listener)
			return chosen, cause{reason: structs.ReasonPortInUse, subject: ask.Label, number: int64(value), detail: holder}
		}
		if value == 0 || !ask.dynamic && !ask.IgnoreCollision && !network.free(value, account, inherited, chosen) {
			return chosen, cause{reason: structs.ReasonPortInUse, subject: ask.Label, number: int64(value)}
		}
		chosen = append(chosen, structs.AllocatedPort{
			Label: ask.Label, Value: value, To: ask.To, HostNetwork: network.name, HostIPs: network.addresses,
			Partial: network != whole, Task: ask.task, Dynamic: ask.dynamic, IgnoreCollision: ask.IgnoreCollision && !ask.dynamic,
		})
	}
	return chosen, cause{}
}
