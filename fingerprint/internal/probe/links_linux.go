package probe

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// ReadInventory lists the host's interfaces in the kernel's order.
func ReadInventory() (Inventory, error) {
	devices, errDevices := dump(netlink.LinkList)
	addresses, errAddresses := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	routes, errRoutes := dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err := cmp.Or(errDevices, errAddresses, errRoutes); err != nil {
		return Inventory{}, fmt.Errorf("list the host's interfaces: %w", err)
	}
	slices.SortFunc(devices, func(a, b netlink.Link) int { return cmp.Compare(a.Attrs().Index, b.Attrs().Index) })
	uplink := defaultRouteLink(routes)
	byIndex := map[int]netlink.Link{}
	for _, device := range devices {
		byIndex[device.Attrs().Index] = device
	}
	usable := usableAddresses(addresses)
	var host Inventory
	for _, link := range devices {
		attrs := link.Attrs()
		if pluginVeth.MatchString(attrs.Name) && attrs.Index != uplink {
			continue
		}
		device := deviceOf(link, byIndex)
		device.DefaultRoute, device.Addresses = attrs.Index == uplink, usable[attrs.Index]
		host.Devices = append(host.Devices, device)
		if device.Up && len(device.Addresses) > 0 {
			host.Links = append(host.Links, Link{
				Name: device.Name, MAC: device.MAC, Loopback: attrs.Flags&net.FlagLoopback != 0,
				Addresses: device.Addresses, DefaultRoute: device.DefaultRoute,
			})
		}
	}
	for i, link := range host.Links {
		host.Links[i].NoCarrier = host.unplugged(host.named(link.Name))
	}
	return host, nil
}

// usableAddresses returns the addresses that others can rely on, by the index of their link.
func usableAddresses(addresses []netlink.Addr) map[int][]netip.Prefix {
	usable := map[int][]netip.Prefix{}
	for _, address := range addresses {
		prefix, ok := netipx.FromStdIPNet(address.IPNet)
		// Privacy addresses come and go by the hour.
		unfit := prefix.Addr().Is6() && address.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DADFAILED) != 0
		if ok && !unfit && !prefix.Addr().IsLinkLocalUnicast() {
			usable[address.LinkIndex] = append(usable[address.LinkIndex], prefix)
		}
	}
	return usable
}

// dump repeats a listing that a change, such as an allocation starting, interrupted.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 20 {
		items, err = list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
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
