package probe

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// Links lists the host's interfaces in the kernel's order, without the veths of allocations.
func Links() ([]Link, error) {
	devices, errDevices := dump(netlink.LinkList)
	addresses, errAddresses := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	routes, errRoutes := dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err := cmp.Or(errDevices, errAddresses, errRoutes); err != nil {
		return nil, fmt.Errorf("list the host's interfaces: %w", err)
	}
	slices.SortFunc(devices, func(a, b netlink.Link) int { return cmp.Compare(a.Attrs().Index, b.Attrs().Index) })
	uplink := defaultRouteLink(routes)
	var links []Link
	for _, device := range devices {
		attrs := device.Attrs()
		if attrs.Flags&net.FlagUp == 0 || pluginVeth.MatchString(attrs.Name) && attrs.Index != uplink {
			continue
		}
		link := Link{Name: attrs.Name, MAC: attrs.HardwareAddr.String(), Loopback: attrs.Flags&net.FlagLoopback != 0, DefaultRoute: attrs.Index == uplink}
		for _, address := range addresses {
			if address.LinkIndex != attrs.Index {
				continue
			}
			prefix, ok := netipx.FromStdIPNet(address.IPNet)
			// Privacy addresses come and go by the hour.
			unfit := prefix.Addr().Is6() && address.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DADFAILED) != 0
			if ok && !unfit && !prefix.Addr().IsLinkLocalUnicast() {
				link.Addresses = append(link.Addresses, prefix)
			}
		}
		if len(link.Addresses) > 0 {
			links = append(links, link)
		}
	}
	return links, nil
}

// dump repeats a listing that a change, such as an allocation starting, interrupted.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 20 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// defaultRouteLink returns the index of the best default route's link, or 0.
func defaultRouteLink(routes []netlink.Route) int {
	routes = slices.DeleteFunc(routes, func(route netlink.Route) bool {
		if route.Type != unix.RTN_UNICAST || route.Dst == nil {
			return route.Type != unix.RTN_UNICAST
		}
		bits, _ := route.Dst.Mask.Size()
		return bits != 0
	})
	if len(routes) == 0 {
		return 0
	}
	best := slices.MinFunc(routes, func(a, b netlink.Route) int {
		return cmp.Or(cmp.Compare(a.Family, b.Family), cmp.Compare(a.Priority, b.Priority))
	})
	if len(best.MultiPath) > 0 {
		return best.MultiPath[0].LinkIndex
	}
	return best.LinkIndex
}
