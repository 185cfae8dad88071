package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// replyTables plus an interface's index numbers the table for what is sent from
// its addresses. The sbr plugin counts from 100.
const replyTables = 4600

// withRoutes calls add, which attaches one network, and then settles the routes.
// The earlier networks' default routes are out of the way meanwhile, since plugins
// that find one either fail or share the traffic with it.
func withRoutes(namespace string, n *Network, add func() (structs.AllocNetwork, error)) (structs.AllocNetwork, error) {
	var earlier []netlink.Route
	err := inNamespace(namespace, func() (err error) {
		earlier, err = takeDefaultRoutes(func(netlink.Route) bool { return true })
		return err
	})
	if err != nil {
		return structs.AllocNetwork{}, err
	}
	status, err := add()
	if err != nil {
		// Tasks go on using the other networks if it was a rebuild that failed.
		return status, errors.Join(err, inNamespace(namespace, func() error { return appendRoutes(earlier) }))
	}
	return status, inNamespace(namespace, func() error {
		if err := n.useGateways(status.InterfaceName, earlier); err != nil {
			return err
		}
		return restoreDefaultRoutes(earlier, status)
	})
}

// useGateways sends through a pool's gateway the default route, and the conflist's
// routes that have no other. After sbr, whose table serves the network's own
// addresses, the main table needs these only if no earlier network has a default route.
func (n *Network) useGateways(device string, earlier []netlink.Route) error {
	bySource := len(n.Claims) > 0 && n.routesBySource()
	for _, claim := range n.Claims {
		sameFamily := func(route netlink.Route) bool { return (route.Family == netlink.FAMILY_V4) == claim.Gateway.Is4() }
		if !claim.Gateway.IsValid() || bySource && slices.ContainsFunc(earlier, sameFamily) {
			continue
		}
		link, err := netlink.LinkByName(device)
		if err != nil {
			return fmt.Errorf("find interface %s: %w", device, err)
		}
		destinations, err := n.throughGateway(claim)
		if err != nil {
			return err
		}
		for _, destination := range destinations {
			route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: netipx.PrefixIPNet(destination), Gw: claim.Gateway.AsSlice()}
			if bySource || !claim.Address.Contains(claim.Gateway) {
				route.SetFlag(netlink.FLAG_ONLINK)
			}
			if err := netlink.RouteReplace(route); err != nil {
				return fmt.Errorf("route %s through %s, the gateway of pool %q: %w", destination, claim.Gateway, claim.Pool, err)
			}
		}
	}
	return nil
}

func (n *Network) throughGateway(claim structs.AllocatedAddress) ([]netip.Prefix, error) {
	result, err := parseResult(n.Result)
	if err != nil {
		return nil, err
	}
	everywhere := netip.PrefixFrom(claim.Gateway, 0).Masked()
	destinations := []netip.Prefix{everywhere}
	for _, route := range result.Routes {
		if route == nil || route.GW != nil || route.Table != nil || route.Scope != nil {
			continue
		}
		if to, ok := netipx.FromStdIPNet(&route.Dst); ok && everywhere.Contains(to.Addr()) && !claim.Address.Contains(to.Addr()) {
			destinations = append(destinations, to)
		}
	}
	return destinations, nil
}

// takeDefaultRoutes removes and returns the chosen default routes of the main table.
func takeDefaultRoutes(chosen func(netlink.Route) bool) ([]netlink.Route, error) {
	routes, err := listRoutes(nil)
	if err != nil {
		return nil, err
	}
	routes = slices.DeleteFunc(routes, func(route netlink.Route) bool { return !isDefault(route) || !chosen(route) })
	for _, route := range routes {
		if err := netlink.RouteDel(&route); err != nil {
			return nil, fmt.Errorf("set aside the default route: %w", err)
		}
	}
	return routes, nil
}

// restoreDefaultRoutes puts the earlier networks' routes back. Those that they
// displace go on serving the new interface's own addresses, so that an answer
// leaves the way its question came.
func restoreDefaultRoutes(earlier []netlink.Route, status structs.AllocNetwork) error {
	displaced, err := takeDefaultRoutes(func(route netlink.Route) bool {
		return slices.ContainsFunc(earlier, func(old netlink.Route) bool { return old.Family == route.Family })
	})
	if err != nil {
		return err
	}
	if err := appendRoutes(earlier); err != nil {
		return err
	}
	if len(displaced) == 0 {
		return nil
	}
	if err := routeBySource(status, displaced); err != nil {
		return fmt.Errorf("route the answers of interface %s: %w", status.InterfaceName, err)
	}
	return nil
}

func appendRoutes(defaults []netlink.Route) error {
	for _, route := range defaults {
		if err := netlink.RouteAppend(&route); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("restore the default route: %w", err)
		}
	}
	return nil
}

func routeBySource(status structs.AllocNetwork, defaults []netlink.Route) error {
	link, err := netlink.LinkByName(status.InterfaceName)
	if err != nil {
		return err
	}
	routes, err := listRoutes(link)
	if err != nil {
		return err
	}
	table := replyTables + link.Attrs().Index
	// A gateway must be reachable before a route can name it.
	slices.SortStableFunc(routes, func(a, b netlink.Route) int { return len(a.Gw) - len(b.Gw) })
	for _, route := range slices.Concat(routes, defaults) {
		route.Table = table
		if err := netlink.RouteReplace(&route); err != nil {
			return err
		}
	}
	for _, address := range status.Addresses {
		rule := netlink.NewRule()
		rule.Table, rule.Src = table, netipx.AddrIPNet(address.Addr())
		if err := netlink.RuleAdd(rule); err != nil {
			return err
		}
	}
	return nil
}

// listRoutes returns the main table's routes, or one link's, fit to be added again.
func listRoutes(link netlink.Link) ([]netlink.Route, error) {
	var routes []netlink.Route
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		some, err := netlink.RouteList(link, family)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, fmt.Errorf("list the routes: %w", err)
		}
		for _, route := range some {
			route.Flags &= unix.RTNH_F_ONLINK // The others are the kernel's to set.
			if route.Family == family {       // A kernel without IPv6 answers with every family.
				routes = append(routes, route)
			}
		}
	}
	return routes, nil
}

func isDefault(route netlink.Route) bool {
	if route.Dst == nil {
		return true
	}
	bits, _ := route.Dst.Mask.Size()
	return bits == 0
}
