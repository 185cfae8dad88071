package overlay

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// routeProtocol marks the routes that Berth made. No routing daemon is known to use it.
const routeProtocol = 98

// byIndex is all that netlink needs of a link whose entries it changes.
func byIndex(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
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

func syncAddresses(index int, want map[netip.Prefix]struct{}) error {
	link := byIndex(index)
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
	return converge("address", have, want, with(netlink.AddrReplace), with(netlink.AddrDel))
}

// permanentEntries leaves out what the kernel makes and removes by itself.
func permanentEntries(index, family int, visit func(netip.Addr, mac)) error {
	entries, err := list(func() ([]netlink.Neigh, error) { return netlink.NeighList(index, family) })
	for _, entry := range entries {
		if entry.State&netlink.NUD_PERMANENT != 0 && len(entry.HardwareAddr) == len(mac{}) && entry.IP != nil {
			visit(addrOf(entry.IP), mac(entry.HardwareAddr))
		}
	}
	return err
}

// readVXLAN returns the device's neighbours and forwarding entries.
func readVXLAN(index int) (*plan, error) {
	have := &plan{neighbours: map[netip.Addr]mac{}, forwarding: map[mac]netip.Addr{}}
	if err := permanentEntries(index, unix.AF_BRIDGE, func(endpoint netip.Addr, hardware mac) { have.forwarding[hardware] = endpoint }); err != nil {
		return nil, fmt.Errorf("list its forwarding entries: %w", err)
	}
	if err := permanentEntries(index, netlink.FAMILY_ALL, func(gateway netip.Addr, hardware mac) { have.neighbours[gateway] = hardware }); err != nil {
		return nil, fmt.Errorf("list its neighbours: %w", err)
	}
	return have, nil
}

func changeVXLAN(index int, have, want *plan) error {
	entry := func(address netip.Addr, hardware mac) *netlink.Neigh {
		return &netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: address.AsSlice(), HardwareAddr: hardware[:]}
	}
	forwarding := func(change func(*netlink.Neigh) error) func(mac, netip.Addr) error {
		return func(hardware mac, endpoint netip.Addr) error {
			forwarding := entry(endpoint, hardware)
			forwarding.Family, forwarding.Flags = unix.AF_BRIDGE, netlink.NTF_SELF
			return change(forwarding)
		}
	}
	neighbour := func(change func(*netlink.Neigh) error) func(netip.Addr, mac) error {
		return func(gateway netip.Addr, hardware mac) error { return change(entry(gateway, hardware)) }
	}
	return cmp.Or(
		converge("forwarding entry", have.forwarding, want.forwarding, forwarding(netlink.NeighSet), forwarding(netlink.NeighDel)),
		converge("neighbour", have.neighbours, want.neighbours, neighbour(netlink.NeighSet), neighbour(netlink.NeighDel)))
}

// readRoutes returns Berth's routes into the tunnels with the given indexes, and where routes through other devices lead.
func readRoutes(tunnels []int) (own map[netip.Prefix]hop, foreign map[netip.Prefix]bool, err error) {
	routes, err := list(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, nil, fmt.Errorf("list the routes: %w", err)
	}
	own, foreign = map[netip.Prefix]hop{}, map[netip.Prefix]bool{}
	for _, route := range routes {
		switch block := prefixOf(route.Dst); {
		case !slices.Contains(tunnels, route.LinkIndex):
			foreign[block] = true
		case route.Protocol == routeProtocol:
			own[block] = hop{route.LinkIndex, addrOf(route.Gw)}
		}
	}
	return own, foreign, nil
}

// changeRoutes moves a route from one tunnel to another in one step.
func changeRoutes(have, want map[netip.Prefix]hop) error {
	with := func(change func(*netlink.Route) error) func(netip.Prefix, hop) error {
		return func(block netip.Prefix, next hop) error {
			route := &netlink.Route{LinkIndex: next.index, Dst: netipx.PrefixIPNet(block), Protocol: routeProtocol}
			if next.gateway.IsValid() {
				route.Gw, route.Flags = next.gateway.AsSlice(), int(netlink.FLAG_ONLINK)
			}
			return change(route)
		}
	}
	return converge("route to", have, want, with(netlink.RouteReplace), with(netlink.RouteDel))
}

// indexesOf leaves out the devices that do not exist.
func indexesOf(names []string) (indexes []int) {
	for _, name := range names {
		if link, _ := findTunnel(name); link != nil { // What cannot be found has no routes to move.
			indexes = append(indexes, link.Attrs().Index)
		}
	}
	return indexes
}
