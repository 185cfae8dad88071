package overlay

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"

	"github.com/hashicorp/go-hclog"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// routeProtocol marks the routes that Berth made. No routing daemon is known to use it.
const routeProtocol = 98

// applyTunnel changes only what differs from the plan.
func applyTunnel(name string, plan *tunnel, log hclog.Logger) error {
	link, err := ensureDevice(name, plan, log)
	if err != nil {
		return err
	}
	// A route comes last, so that no packet takes it before it leads somewhere.
	return cmp.Or(syncAddresses(link, plan), syncForwarding(link, plan), syncNeighbours(link, plan), syncRoutes(link, plan))
}

// converge makes one table of the kernel equal to want, as far as it can. Of several
// errors it returns the same each time, so that the node's description stays put.
func converge[K, V comparable](what string, have, want map[K]V, set, remove func(K, V) error) (first error) {
	note := func(verb string, key K, err error) {
		if err == nil {
			return
		}
		err = fmt.Errorf("%s the %s %v: %w", verb, what, key, err)
		if first == nil || err.Error() < first.Error() {
			first = err
		}
	}
	for key, value := range have {
		if _, wanted := want[key]; !wanted {
			note("remove", key, remove(key, value))
		}
	}
	for key, value := range want {
		if old, found := have[key]; !found || old != value {
			note("set", key, set(key, value))
		}
	}
	return first
}

func syncAddresses(link netlink.Link, plan *tunnel) error {
	addresses, err := list(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	if err != nil {
		return fmt.Errorf("list its addresses: %w", err)
	}
	have := map[netip.Prefix]struct{}{}
	for _, address := range addresses {
		if prefix := prefixOf(address.IPNet); !prefix.Addr().IsLinkLocalUnicast() {
			have[prefix] = struct{}{}
		}
	}
	with := func(change func(netlink.Link, *netlink.Addr) error) func(netip.Prefix, struct{}) error {
		return func(prefix netip.Prefix, _ struct{}) error {
			return change(link, &netlink.Addr{IPNet: netipx.PrefixIPNet(prefix), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE})
		}
	}
	return converge("address", have, plan.addresses, with(netlink.AddrReplace), with(netlink.AddrDel))
}

// permanentEntries leaves out what the kernel makes and removes by itself.
func permanentEntries(link netlink.Link, family int, visit func(netip.Addr, mac)) error {
	entries, err := list(func() ([]netlink.Neigh, error) { return netlink.NeighList(link.Attrs().Index, family) })
	for _, entry := range entries {
		if entry.State&netlink.NUD_PERMANENT != 0 && len(entry.HardwareAddr) == len(mac{}) && entry.IP != nil {
			visit(addrOf(entry.IP), mac(entry.HardwareAddr))
		}
	}
	return err
}

func entry(link netlink.Link, address netip.Addr, hardware mac) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: address.AsSlice(), HardwareAddr: hardware[:]}
}

func syncForwarding(link netlink.Link, plan *tunnel) error {
	have := map[mac]netip.Addr{}
	if err := permanentEntries(link, unix.AF_BRIDGE, func(endpoint netip.Addr, hardware mac) { have[hardware] = endpoint }); err != nil {
		return fmt.Errorf("list its forwarding entries: %w", err)
	}
	with := func(change func(*netlink.Neigh) error) func(mac, netip.Addr) error {
		return func(hardware mac, endpoint netip.Addr) error {
			forwarding := entry(link, endpoint, hardware)
			forwarding.Family, forwarding.Flags = unix.AF_BRIDGE, netlink.NTF_SELF
			return change(forwarding)
		}
	}
	return converge("forwarding entry", have, plan.forwarding, with(netlink.NeighSet), with(netlink.NeighDel))
}

func syncNeighbours(link netlink.Link, plan *tunnel) error {
	have := map[netip.Addr]mac{}
	if err := permanentEntries(link, netlink.FAMILY_ALL, func(gateway netip.Addr, hardware mac) { have[gateway] = hardware }); err != nil {
		return fmt.Errorf("list its neighbours: %w", err)
	}
	with := func(change func(*netlink.Neigh) error) func(netip.Addr, mac) error {
		return func(gateway netip.Addr, hardware mac) error { return change(entry(link, gateway, hardware)) }
	}
	return converge("neighbour", have, plan.neighbours, with(netlink.NeighSet), with(netlink.NeighDel))
}

// syncRoutes neither changes nor shadows a route that leads elsewhere.
func syncRoutes(link netlink.Link, plan *tunnel) error {
	routes, err := list(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return fmt.Errorf("list the routes: %w", err)
	}
	have, want := map[netip.Prefix]netip.Addr{}, maps.Clone(plan.routes)
	var conflict error
	for _, route := range routes {
		block, onTunnel := prefixOf(route.Dst), route.LinkIndex == link.Attrs().Index
		switch _, wanted := plan.routes[block]; {
		case onTunnel && route.Protocol == routeProtocol:
			have[block] = addrOf(route.Gw)
		case wanted && !onTunnel:
			delete(want, block)
			conflict = fmt.Errorf("the host has another route to %s, which is a node's block: remove it with `ip route del %[1]s`", block)
		}
	}
	with := func(change func(*netlink.Route) error) func(netip.Prefix, netip.Addr) error {
		return func(block netip.Prefix, gateway netip.Addr) error {
			return change(&netlink.Route{
				LinkIndex: link.Attrs().Index, Dst: netipx.PrefixIPNet(block), Gw: gateway.AsSlice(),
				Flags: int(netlink.FLAG_ONLINK), Protocol: routeProtocol,
			})
		}
	}
	return cmp.Or(converge("route to", have, want, with(netlink.RouteReplace), with(netlink.RouteDel)), conflict)
}
