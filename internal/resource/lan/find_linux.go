package lan

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// Find returns the link under a network. One whose master is missing or unknown counts as shared.
func Find(parent cni.Parent) (Link, error) {
	isBridge := parent.Plugin == "bridge"
	if parent.Plugin == "ptp" || parent.InContainer {
		return Link{Shared: parent.InContainer}, nil
	}
	device, err := deviceOf(parent)
	if err != nil || device == nil {
		return Link{Shared: !isBridge}, err
	}
	link := Link{Shared: device.Type() != "dummy", VLAN: parent.VLAN}
	if isBridge {
		link.Shared, err = hasUplink(device)
	}
	if attrs := device.Attrs(); link.Shared && attrs.Flags&net.FlagUp != 0 && len(attrs.HardwareAddr) == macLen {
		link.Device = attrs.Index
	}
	return link, err
}

// deviceOf returns nil if there is no such device.
func deviceOf(parent cni.Parent) (netlink.Link, error) {
	var device netlink.Link
	var err error
	switch {
	case parent.Device != "":
		device, err = netlink.LinkByName(parent.Device)
	case parent.Plugin == "macvlan" || parent.Plugin == "ipvlan":
		device, err = defaultRouteDevice()
	}
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("find the device of plugin %s: %w", parent.Plugin, err)
	}
	return device, nil
}

// defaultRouteDevice returns what the plugins take for a master that the file does not name.
func defaultRouteDevice() (netlink.Link, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	for _, route := range routes {
		if route.LinkIndex != 0 && (route.Dst == nil || route.Dst.IP.IsUnspecified()) {
			return netlink.LinkByIndex(route.LinkIndex)
		}
	}
	return nil, nil
}

func hasUplink(bridge netlink.Link) (bool, error) {
	devices, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return false, fmt.Errorf("list the ports of bridge %s: %w", bridge.Attrs().Name, err)
	}
	found := slices.ContainsFunc(devices, func(port netlink.Link) bool {
		return port.Attrs().MasterIndex == bridge.Attrs().Index && IsUplink(port.Type(), port.Attrs().Name)
	})
	if found {
		return true, nil
	}
	return false, err // An interrupted listing may have missed it.
}
