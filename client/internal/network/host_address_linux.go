package network

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
)

// HostHas reports whether an interface of the host is up and has the address. In doubt it does.
func HostHas(address netip.Addr) bool {
	all, err := dumpWhole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	return err != nil || slices.ContainsFunc(all, func(found netlink.Addr) bool {
		if ip, _ := netipx.FromStdIP(found.IP); ip != address {
			return false
		}
		link, err := netlink.LinkByIndex(found.LinkIndex)
		return err == nil && isUp(link)
	})
}
