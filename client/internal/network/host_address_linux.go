package network

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/resource/lan"
)

// HostHas reports whether an interface of the host is up and has the address. It reports true if it cannot tell.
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

// Unplugged reports whether the host has network cards, and none with a carrier. It reports false if it cannot tell.
func (*Manager) Unplugged() bool {
	links, err := dumpWhole(netlink.LinkList)
	cards := slices.DeleteFunc(links, func(link netlink.Link) bool {
		isCard := link.Type() == "device" || link.Type() == "veth" && lan.IsUplink(link.Type(), link.Attrs().Name)
		return !isCard || link.Attrs().RawFlags&unix.IFF_LOOPBACK != 0
	})
	return err == nil && len(cards) > 0 &&
		!slices.ContainsFunc(cards, func(card netlink.Link) bool { return card.Attrs().RawFlags&unix.IFF_LOWER_UP != 0 })
}
