package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/berth-scheduler/berth/client/internal/network/balancer"
)

func (k serviceKernel) Prepare(member balancer.Member, needs balancer.Needs) error {
	if member.AllocID == "" {
		return k.prepareHost(member.Addresses, needs)
	}
	hairpin := needs.Hairpin && member.BridgeFirst && len(member.Interfaces) > 0
	if !hairpin && !needs.Loopback && len(needs.Routes) == 0 {
		return nil
	}
	var inner netlink.Link
	err := inNamespace(member.Namespace, func() (err error) {
		for _, virtual := range needs.Routes {
			if i := slices.IndexFunc(member.Addresses, sameFamilyAs(virtual)); i >= 0 {
				err = errors.Join(err, ensureRoute(virtual, member.Interfaces[i]))
			}
		}
		if needs.Loopback {
			err = errors.Join(err, routeLoopback("all"))
		}
		if hairpin {
			inner, _ = netlink.LinkByName(member.Interfaces[0]) // The watch tells of an interface that is gone.
		}
		return err
	})
	if err != nil || inner == nil {
		return err
	}
	return allowHairpin(inner)
}

func (k serviceKernel) prepareHost(subnets []netip.Prefix, needs balancer.Needs) (err error) {
	for _, virtual := range needs.Routes {
		if slices.ContainsFunc(subnets, sameFamilyAs(virtual)) {
			err = errors.Join(err, ensureRoute(virtual, k.bridge))
		}
	}
	if needs.Loopback {
		err = errors.Join(err, routeLoopback(k.bridge))
	}
	return err
}

func sameFamilyAs(a netip.Prefix) func(netip.Prefix) bool {
	return func(b netip.Prefix) bool { return a.Addr().Is4() == b.Addr().Is4() }
}

// ensureRoute adds a route to a range that has none, as without a default route. Where it leads
// does not matter, since NAT routes each call anew. It does nothing while the device is gone or down.
func ensureRoute(to netip.Prefix, device string) error {
	if _, err := netlink.RouteGet(to.Addr().Next().AsSlice()); err == nil {
		return nil
	}
	link, err := netlink.LinkByName(device)
	if isNoLink(err) || err == nil && !isUp(link) {
		return nil
	}
	if err == nil {
		err = netlink.RouteReplace(&netlink.Route{Dst: netipx.PrefixIPNet(to), LinkIndex: link.Attrs().Index, Scope: netlink.SCOPE_LINK})
	}
	if err != nil {
		return fmt.Errorf("route the virtual addresses %s: %w", to, err)
	}
	return nil
}

// routeLoopback lets packets pass between loopback and a device, if that exists.
func routeLoopback(device string) error {
	err := os.WriteFile(filepath.Join("/proc/sys/net/ipv4/conf", device, "route_localnet"), []byte("1"), 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("route loopback to other interfaces: %w", err)
	}
	return nil
}

// allowHairpin lets the bridge send a frame back to the allocation that it came from.
// With br_netfilter, that is the way of a call that NAT has led to its own caller.
func allowHairpin(inner netlink.Link) error {
	outer, err := netlink.LinkByIndex(inner.Attrs().ParentIndex)
	if err != nil || outer.Type() != "veth" || outer.Attrs().MasterIndex == 0 {
		return nil // The watch repairs that, and then comes back.
	}
	if err := netlink.LinkSetHairpin(outer, true); err != nil {
		return fmt.Errorf("let the allocation reach its own service: %w", err)
	}
	return nil
}

// tendServices restores what the allocation's services need, and returns what it has yet to be told of them.
func (w *watch) tendServices() []string {
	notices, err := w.manager.balancer.Tend(w.attachment.ContainerID, w.changed)
	if err != nil {
		w.log.Warn("cannot restore the way to the allocation's services", "error", err)
	}
	return notices
}
