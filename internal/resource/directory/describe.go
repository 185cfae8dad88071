package directory

import (
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/resource/netpolicy"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

//msgp:ignore Placement

// Placement is an allocation with what decides where its addresses can be reached from.
type Placement struct {
	Alloc   *structs.Allocation
	Node    *structs.Node           // nil once it is purged
	Network *structs.ClusterNetwork // nil if the cluster has none
}

// IsWorkload reports whether an allocation, which may be nil, has addresses of its own.
func IsWorkload(alloc *structs.Allocation) bool {
	return alloc != nil && !alloc.Vacated &&
		slices.ContainsFunc(alloc.Networks, func(n structs.AllocNetwork) bool { return len(n.Addresses) > 0 })
}

// SameAddresses reports whether two accounts of an allocation's networks agree on its addresses.
func SameAddresses(a, b []structs.AllocNetwork) bool {
	return slices.EqualFunc(a, b, func(x, y structs.AllocNetwork) bool { return slices.Equal(x.Addresses, y.Addresses) })
}

// Workload describes an allocation for which IsWorkload holds.
func (p Placement) Workload() *Workload {
	alloc := p.Alloc
	workload := &Workload{
		AllocID: alloc.ID, NodeID: alloc.NodeID, Identity: Identity(netpolicy.IdentityOf(alloc.Job, alloc.TaskGroup)),
		Declared: netpolicy.Declared(alloc.Group(), alloc.Ports), NodeAddresses: NodeAddresses(p.Node),
	}
	var unmapped []int
	for _, network := range alloc.Networks {
		unmapped = append(unmapped, network.UnmappedPorts...)
		for _, prefix := range network.Addresses {
			workload.Addresses = append(workload.Addresses, Address{prefix.Addr(), network.Mode, p.isLocal(network.Mode, prefix.Addr())})
		}
	}
	for _, port := range alloc.Ports {
		if slices.Contains(unmapped, port.Value) {
			continue
		}
		to := port.Value
		if port.To > 0 {
			to = port.To
		}
		for _, host := range withPort(port.HostIPs, uint16(port.Value)) {
			workload.Mapped = append(workload.Mapped, Mapping{host, uint16(to)})
		}
	}
	return workload
}

// Instance describes one of the allocation's registrations.
func (p Placement) Instance(r *structs.ServiceRegistration) *Instance {
	instance := &Instance{
		ID: r.ID, Namespace: r.Namespace, Service: KeyOf(r.Namespace, r.ServiceName).Name, AllocID: r.AllocID, NodeID: r.NodeID,
		Datacenter: r.Datacenter, Tags: r.Tags, Status: r.Status, Weight: r.Weight, Address: r.Address, Port: r.Port,
	}
	if route := r.Route; route != nil {
		instance.Own = withPort(route.Own, route.OwnPort)
		instance.OwnIsLocal = slices.ContainsFunc(route.Own, func(own netip.Addr) bool { return p.isLocal(route.OwnMode, own) })
		instance.Mapped = withPort(route.Host, route.HostPort)
		instance.ShutdownDelay = route.ShutdownDelay
		instance.Connect = route.Connect
	}
	return instance
}

func withPort(addresses []netip.Addr, port uint16) (ends []netip.AddrPort) {
	for _, address := range addresses {
		ends = append(ends, netip.AddrPortFrom(address, port))
	}
	return ends
}

func (p Placement) isLocal(mode string, address netip.Addr) bool {
	if mode == structs.NetworkModeBridge {
		return p.Network == nil || !slices.ContainsFunc(p.Network.CIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(address) })
	}
	return !ipam.Has(p.Alloc, address) && p.Node != nil && hasOwnRanges(p.Node.Network(mode))
}

// hasOwnRanges reports whether a network, which may be nil, gives out addresses that other nodes may give out too.
func hasOwnRanges(network *structs.NodeNetwork) bool {
	return network != nil && !network.SharedLink && len(network.RangeSets) > 0
}

// NodeAddresses returns the sorted addresses that the NAT of a node, which may be nil, gives to calls. One that
// enforces no policy has none: other nodes admit these addresses because the caller's node has judged the call.
func NodeAddresses(node *structs.Node) []netip.Addr {
	if node == nil || node.Attributes[structs.AttrNetworkPolicy] != "true" {
		return nil
	}
	addresses := slices.DeleteFunc(ipam.OfNode(node), func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
	for _, block := range node.CIDRs {
		addresses = append(addresses, block.Addr().Next())
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// SameNode reports whether two versions of a node give its allocations the same entries.
func SameNode(a, b *structs.Node) bool {
	localModes := func(node *structs.Node) (modes []string) {
		for i := range node.NodeResources.Networks {
			if network := &node.NodeResources.Networks[i]; hasOwnRanges(network) {
				modes = append(modes, network.Mode)
			}
		}
		return modes
	}
	return slices.Equal(NodeAddresses(a), NodeAddresses(b)) && slices.Equal(localModes(a), localModes(b))
}
