package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/base/notify"
)

// maxGained bounds what a task that adds addresses adds to the cluster's state.
const maxGained = 32

// inspection is what a look inside the namespace has found and done.
type inspection struct {
	addresses []netip.Prefix
	repairs   []string
	// elsewhere is set if the interface is not in the namespace, and none has taken its name.
	elsewhere    bool
	rebuildCause string
}

// inspect runs inside the namespace. It restores what is missing from an interface, but
// never what has been replaced, and takes nothing away that a task may have added.
func (w *watch) inspect(watched *watchedInterface, found *inspection) error {
	link, err := netlink.LinkByIndex(watched.baseline.Index)
	if watched.baseline.Index == 0 || isNoLink(err) {
		found.elsewhere = !linkExists(watched.name)
		return nil
	}
	if err != nil {
		return err
	}
	if !isUp(link) && watched.network.usesDHCP() && !w.tasksManage(watched) {
		found.rebuildCause = "its DHCP lease may have ended" // That is how the daemon gives up an address.
		return nil
	}
	// The limits guard the node's other allocations, so they are never left to the tasks.
	reshaped, err := shape(link, watched.name, watched.network.Bandwidth)
	if err != nil {
		return err
	}
	if reshaped {
		found.repairs = append(found.repairs, "restored the limits on its bandwidth")
	}
	have, err := addressesOf(link)
	if err != nil {
		return err
	}
	gained := slices.DeleteFunc(slices.Clone(have), func(p netip.Prefix) bool { return hasAddress(watched.addresses, p) })
	kept := slices.DeleteFunc(slices.Clone(watched.addresses), func(p netip.Prefix) bool {
		// A new IPv6 address is no sign of a replacement, since routers add them too.
		replaced := p.Addr().Is4() && slices.ContainsFunc(gained, func(other netip.Prefix) bool { return other.Addr().Is4() })
		return !hasAddress(have, p) && (replaced && w.control != TasksCannot || w.tasksManage(watched))
	})
	found.addresses = slices.Concat(kept, gained[:min(len(gained), maxGained)])

	// A task that has swapped an address, or made the interface a port of its own bridge, has taken it over.
	if !w.tasksManage(watched) && len(kept) == len(watched.addresses) && link.Attrs().MasterIndex == 0 {
		if err := w.restore(watched, link, have, found); err != nil {
			return err
		}
	}
	// An interface that has just come up is looked at again for the event that this causes.
	if isUp(link) && link.Attrs().RawFlags&unix.IFF_LOWER_UP == 0 {
		return fmt.Errorf("interface %s has no carrier", watched.name)
	}
	return nil
}

func (w *watch) restore(watched *watchedInterface, link netlink.Link, have []netip.Prefix, found *inspection) error {
	lacking := slices.DeleteFunc(slices.Clone(watched.addresses), func(p netip.Prefix) bool { return hasAddress(have, p) })
	routes, err := listAllRoutes()
	if err != nil {
		return err
	}
	unrouted := watched.baseline.missingFrom(routes)

	// Routes go with an address, and both with a link, so the first damage explains the rest.
	var damage string
	switch {
	case !isUp(link):
		damage = fmt.Sprintf("interface %s was down", watched.name)
	case len(lacking) > 0:
		damage = fmt.Sprintf("the address %s was gone", lacking[0])
	case len(unrouted) > 0:
		damage = fmt.Sprintf("the route to %s was gone", unrouted[0].To)
	default:
		return nil
	}
	if w.tasksInsist(watched, damage) {
		watched.baseline.LeftToTasks = true
		found.repairs = append(found.repairs, fmt.Sprintf("left %s to the tasks, since %s again", watched.name, damage))
		notify.Send(w.changed)
		w.saveBaseline(watched)
		return nil
	}
	if err := restoreInterface(link, lacking, watched.baseline); err != nil {
		return fmt.Errorf("%s, and that cannot be repaired: %w", damage, err)
	}
	if w.control == TasksMay {
		watched.undone[damage] = append(watched.undone[damage], time.Now())
	}
	found.repairs = append(found.repairs, "repaired it, since "+damage)
	return nil
}

func restoreInterface(link netlink.Link, lacking []netip.Prefix, b baseline) error {
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	for _, address := range lacking {
		if err := addAddress(link, address); err != nil {
			return err
		}
	}
	routes, err := listAllRoutes()
	if err != nil {
		return err
	}
	// With an address the kernel adds the route to its subnet, which plugins such as ptp had removed.
	for _, route := range routes {
		implied := route.LinkIndex == b.Index && route.Protocol == unix.RTPROT_KERNEL && route.Table == unix.RT_TABLE_MAIN
		to := destinationOf(route)
		if implied && slices.ContainsFunc(b.Routes, func(r savedRoute) bool { return r.To == to && r.Gateway.IsValid() }) {
			route.Flags = 0
			if err := netlink.RouteDel(&route); err != nil {
				return err
			}
		}
	}
	routes, err = listAllRoutes()
	if err != nil {
		return err
	}
	for _, route := range b.missingFrom(routes) {
		if err := netlink.RouteAdd(route.on(b.Index)); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add the route to %s: %w", route.To, err)
		}
	}
	return nil
}

// missingFrom returns the saved routes whose destination no route has, in an order in which they can be added.
func (b baseline) missingFrom(routes []netlink.Route) []savedRoute {
	missing := slices.DeleteFunc(slices.Clone(b.Routes), func(saved savedRoute) bool {
		return slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Table == saved.Table && destinationOf(r) == saved.To })
	})
	slices.SortStableFunc(missing, func(a, b savedRoute) int { return a.Gateway.BitLen() - b.Gateway.BitLen() })
	return missing
}

// addressesOf leaves out the IPv6 addresses that are link-local or change by the hour.
func addressesOf(link netlink.Link) ([]netip.Prefix, error) {
	all, err := dumpWhole(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	var addresses []netip.Prefix
	for _, address := range all {
		prefix, ok := netipx.FromStdIPNet(address.IPNet)
		temporary := address.Flags&unix.IFA_F_TEMPORARY != 0
		if ok && (prefix.Addr().Is4() || !temporary && !prefix.Addr().IsLinkLocalUnicast()) {
			addresses = append(addresses, prefix)
		}
	}
	return addresses, err
}

func hasAddress(list []netip.Prefix, wanted netip.Prefix) bool {
	return slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Addr() == wanted.Addr() })
}

// addAddress gives an interface back an address that was its own, and so needs no detection of duplicates.
func addAddress(link netlink.Link, prefix netip.Prefix) error {
	address := &netlink.Addr{IPNet: netipx.PrefixIPNet(prefix)}
	if prefix.Addr().Is6() {
		address.Flags = unix.IFA_F_NODAD
	}
	if err := netlink.AddrAdd(link, address); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add the address %s: %w", prefix, err)
	}
	return nil
}

func isUp(link netlink.Link) bool { return link.Attrs().Flags&net.FlagUp != 0 }

// forgetNeighbours makes an interface ask for its gateway again, which may have another MAC address now.
func forgetNeighbours(namespace string, index int) error {
	return inNamespace(namespace, func() error {
		neighbours, err := netlink.NeighList(index, netlink.FAMILY_ALL)
		for _, neighbour := range neighbours {
			if neighbour.State&(netlink.NUD_PERMANENT|netlink.NUD_NOARP) == 0 {
				err = errors.Join(err, netlink.NeighDel(&neighbour))
			}
		}
		return err
	})
}
