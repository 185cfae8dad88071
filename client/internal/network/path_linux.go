package network

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// Only a default route leads to these. Nothing is sent to them.
var elsewhere4, elsewhere6 = net.ParseIP("203.0.113.254"), net.ParseIP("2001:db8:ffff::fffe")

// findPath asks the routes of the host and of the namespace. What cannot be read counts as no route.
func findPath(namespace, name string, address netip.Addr) (p path) {
	var inner netlink.Link
	var gateway net.IP
	_ = inNamespace(namespace, func() (err error) {
		inner, err = netlink.LinkByName(name)
		if err != nil {
			return err
		}
		far := elsewhere6
		if address.Is4() {
			far = elsewhere4
		}
		routes, err := netlink.RouteGetWithOptions(far, &netlink.RouteGetOptions{SrcAddr: address.AsSlice()})
		if err == nil && len(routes) > 0 && routes[0].LinkIndex == inner.Attrs().Index {
			p.hasDefault = true
			gateway = routes[0].Gw
		}
		return err
	})
	if gateway != nil {
		routes, _ := netlink.RouteGet(gateway)
		p.returns = len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
	}

	routes, err := netlink.RouteGet(address.AsSlice())
	if err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST || inner == nil {
		return p
	}
	outer, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return p
	}
	p.device = outer.Attrs().Name
	// The kernel passes nothing between such a link and its master.
	apart := slices.Contains([]string{"macvlan", "ipvlan"}, inner.Type()) && inner.Attrs().ParentIndex == outer.Attrs().Index
	p.apart = apart && routes[0].Gw == nil
	p.source, _ = netipx.FromStdIP(routes[0].Src)
	p.forwards = routes[0].Gw == nil && !apart && isForwarding(address, p.device)
	return p
}

// isForwarding is left as the host has it: turned on, it would make the node a router for its neighbours.
func isForwarding(address netip.Addr, device string) bool {
	setting := "/proc/sys/net/ipv6/conf/all/forwarding"
	if address.Is4() {
		setting = filepath.Join("/proc/sys/net/ipv4/conf", device, "forwarding")
	}
	value, err := os.ReadFile(setting)
	return err == nil && strings.TrimSpace(string(value)) != "0"
}
