package balancer

import (
	"net/netip"
	"slices"

	"github.com/berth-scheduler/berth/client/internal/network/reach"
	"github.com/berth-scheduler/berth/internal/resource/directory"
)

// front is an address that callers dial for a service.
type front struct {
	// at has port 0 for a virtual address.
	at       netip.AddrPort
	upstream *Upstream
}

func (f front) wants(instance *directory.Instance) bool {
	return f.upstream == nil || f.upstream.Datacenter == "" || f.upstream.Datacenter == instance.Datacenter
}

// sameFamily returns the first of the candidates that NAT can lead the front to, or the zero value.
func (f front) sameFamily(candidates ...netip.AddrPort) netip.AddrPort {
	for _, c := range candidates {
		if c.IsValid() && c.Port() != 0 && c.Addr().Is4() == f.at.Addr().Is4() {
			return c
		}
	}
	return netip.AddrPort{}
}

func within(prefixes []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(address) })
}

// target returns where a view's callers reach an instance from a front, or the zero value if they cannot.
func (b *Balancer) target(v *view, f front, instance *directory.Instance) netip.AddrPort {
	var target netip.AddrPort
	switch {
	case !f.wants(instance):
	case instance.Connect && f.at.Addr().Is6(): // Linux cannot lead IPv6 to loopback.
	case instance.AllocID == v.AllocID && len(instance.Own) > 0:
		// An allocation's call to itself passes none of its inbound rules.
		own := f.sameFamily(instance.Own...)
		return f.sameFamily(v.Connect.Server(own.Port()), own)
	case instance.NodeID == b.nodeID:
		target = b.localTarget(v, f, instance)
	default:
		target = b.remoteTarget(v, f, instance)
	}
	// Loopback is only the host's to offer, and only a port that the allocation was given there.
	if target.Addr().IsLoopback() && v == b.host && instance.NodeID == b.nodeID && slices.Contains(instance.Mapped, target) {
		return target
	}
	if address := target.Addr(); !address.IsGlobalUnicast() || (reach.Network{}).Admit(address) != nil {
		return netip.AddrPort{}
	}
	return target
}

// published returns where an instance is reached by those who have no way to its own addresses.
func (f front) published(instance *directory.Instance) netip.AddrPort {
	if len(instance.Own)+len(instance.Mapped) > 0 {
		return f.sameFamily(instance.Mapped...)
	}
	return f.sameFamily(registered(instance))
}

// registered returns the zero value for a host name.
func registered(instance *directory.Instance) netip.AddrPort {
	address, err := netip.ParseAddr(instance.Address)
	if err != nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(address.Unmap().WithZone(""), uint16(instance.Port))
}

func (b *Balancer) localTarget(v *view, f front, instance *directory.Instance) netip.AddrPort {
	own := f.sameFamily(instance.Own...)
	callee := b.views[instance.AllocID]
	switch {
	case own.IsValid() && within(v.Addresses, own.Addr()):
		return own
	case v.Apart && (!own.IsValid() || b.isBehindHost(instance, own)):
		return netip.AddrPort{}
	case v.ViaHost && callee != nil && callee.Apart:
		return netip.AddrPort{}
	case own.IsValid() && (v.ViaHost || v.OnBridge && within(b.layout.Subnets, own.Addr()) || !b.isBehindHost(instance, own)):
		return own
	case instance.Connect:
		return netip.AddrPort{}
	}
	return f.published(instance)
}

// isBehindHost reports whether the way to an instance's own address leads through its node.
func (b *Balancer) isBehindHost(instance *directory.Instance, own netip.AddrPort) bool {
	return instance.OwnIsLocal || within(b.layout.Cluster, own.Addr()) || within(b.all.Settings.ClusterCIDRs, own.Addr())
}

func (b *Balancer) remoteTarget(v *view, f front, instance *directory.Instance) netip.AddrPort {
	own := f.sameFamily(instance.Own...)
	tunnelled := !instance.OwnIsLocal && within(b.layout.Cluster, own.Addr()) && v.OnBridge
	switch {
	case instance.Connect || f.upstream != nil:
		if tunnelled && b.all.Settings.Encrypted {
			return own
		}
		return netip.AddrPort{}
	case tunnelled:
		return own
	case own.IsValid() && !b.isBehindHost(instance, own):
		// A job that advertises its mapped port knows of no route to its network, except from within.
		if within(v.Addresses, own.Addr()) || !slices.Contains(instance.Mapped, registered(instance)) {
			return own
		}
	}
	return f.published(instance)
}

// obstacle says what to set if an upstream has healthy instances and may use none of them.
func (b *Balancer) obstacle(f front) string {
	for _, instance := range b.all.Instances[f.upstream.Service] {
		if !instance.Healthy() || !f.wants(instance) || instance.NodeID == b.nodeID {
			continue
		}
		remedy := `run both groups in network mode "bridge", and give the service a port`
		switch {
		case len(b.layout.Cluster) == 0:
			remedy = `give the servers a cluster_network block, with an IPv4 range`
		case !b.all.Settings.Encrypted:
			remedy = `set backend = "wireguard" in the servers' cluster_network block`
		case !slices.ContainsFunc(b.layout.Cluster, func(p netip.Prefix) bool { return p.Addr().Is4() }):
			remedy = `add an IPv4 range to the servers' cluster_network block`
		}
		return "Upstream " + f.upstream.Service.Name + " has healthy instances only on other nodes, " +
			"and Connect's traffic between nodes must be encrypted: " + remedy
	}
	return ""
}
