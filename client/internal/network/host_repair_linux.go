package network

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/resource/lan"
)

// connectedPriority6 is that of the route to an IPv6 address's own subnet.
const connectedPriority6 = 256

// hostState is one reading of the host's network, with the repairs made since.
type hostState struct {
	links     map[string]netlink.Link
	addresses map[linkAddress]bool
	routes    map[netip.Prefix]bool
	// uplinks has, by bridge, the ports that lead off the host.
	uplinks map[string][]netlink.Link

	// damages has, by device, what has been repaired. It concerns every allocation behind that device.
	damages map[string]string
	// settings has the outcome for each setting that has been looked at.
	settings         map[string]error
	restoredSettings []string
}

type linkAddress struct {
	index   int
	address netip.Addr
}

func readHost() (*hostState, error) {
	links, errLinks := dumpWhole(netlink.LinkList)
	addresses, errAddresses := dumpWhole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	routes, errRoutes := dumpWhole(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err := cmp.Or(errLinks, errAddresses, errRoutes); err != nil {
		return nil, err
	}
	h := &hostState{
		links: map[string]netlink.Link{}, addresses: map[linkAddress]bool{}, routes: map[netip.Prefix]bool{},
		uplinks: map[string][]netlink.Link{}, damages: map[string]string{}, settings: map[string]error{},
	}
	names := map[int]string{}
	for _, link := range links {
		h.links[link.Attrs().Name] = link
		names[link.Attrs().Index] = link.Attrs().Name
	}
	for name, link := range h.links {
		if master := names[link.Attrs().MasterIndex]; master != "" && lan.IsUplink(link.Type(), name) {
			h.uplinks[master] = append(h.uplinks[master], link)
		}
	}
	for _, address := range addresses {
		ip, _ := netipx.FromStdIP(address.IP)
		h.addresses[linkAddress{address.LinkIndex, ip}] = true
	}
	for _, route := range routes {
		h.routes[destinationOf(route)] = true
	}
	return h, nil
}

// repair restores one end. uplinked says whether its bridge has been seen with an uplink.
func (h *hostState) repair(end *hostEnd, uplinked bool) hostFindings {
	var found hostFindings
	veth := h.links[end.veth]
	if veth == nil {
		return found // Its peer is gone too, which the allocation's watch sees.
	}
	if end.joinsLAN(uplinked) {
		found.problem = h.checkHostsBridge(end.bridge)
		if found.problem != nil {
			return found
		}
	}
	bridge := h.links[end.bridge]
	if end.bridge != "" && !end.settings.plain() && (bridge == nil || veth.Attrs().MasterIndex != bridge.Attrs().Index) {
		found.rebuildCause = fmt.Sprintf("%s was not on the bridge %s", end.veth, end.bridge)
		return found
	}
	err := h.restore(end, veth)
	damage := cmp.Or(h.damages[end.bridge], h.damages[end.veth])
	switch {
	case err != nil && linkExists(end.veth):
		found.problem = fmt.Errorf("%s, and that cannot be repaired: %w", cmp.Or(damage, "forwarding is off"), err)
	case err == nil && damage != "":
		found.repairs = []string{"repaired it, since " + damage}
	}
	return found
}

// checkHostsBridge is for a bridge that joins allocations to a LAN. Made anew, it would lead nowhere.
func (h *hostState) checkHostsBridge(name string) error {
	bridge := h.links[name]
	if bridge == nil || !isUp(bridge) {
		return fmt.Errorf("the host's bridge %s is gone or down", name)
	}
	for _, uplink := range h.uplinks[name] {
		if uplink.Attrs().RawFlags&unix.IFF_LOWER_UP != 0 {
			return nil
		}
	}
	return fmt.Errorf("the host's bridge %s has no uplink with a carrier", name)
}

// note keeps a device's first damage, which explains the rest.
func (h *hostState) note(device, format string, args ...any) {
	h.damages[device] = cmp.Or(h.damages[device], fmt.Sprintf(format, args...))
}

func (h *hostState) restore(end *hostEnd, veth netlink.Link) error {
	gateway := veth
	if end.bridge != "" {
		bridge, err := h.restoreBridge(end)
		if err != nil {
			return err
		}
		if err := h.restorePort(end, veth, bridge); err != nil {
			return err
		}
		gateway = bridge
	}
	if err := h.restoreUp(veth); err != nil {
		return err
	}
	return h.restoreGateway(end, gateway)
}

func (h *hostState) restoreBridge(end *hostEnd) (netlink.Link, error) {
	if h.links[end.bridge] == nil {
		h.note(end.bridge, "the bridge %s was gone", end.bridge)
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MTU = end.bridge, end.settings.MTU
		if len(end.gateways) > 0 {
			attrs.HardwareAddr = end.bridgeMAC
		}
		// A plugin may be making it for another allocation.
		if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs}); err != nil && !errors.Is(err, unix.EEXIST) {
			return nil, err
		}
		bridge, err := netlink.LinkByName(end.bridge)
		if err != nil {
			return nil, err
		}
		// As the plugin does, keep tasks from advertising routes to the host. The setting is absent without IPv6.
		_ = os.WriteFile(filepath.Join("/proc/sys/net/ipv6/conf", end.bridge, "accept_ra"), []byte("0"), 0o644)
		if end.settings.PromiscMode {
			if err := netlink.SetPromiscOn(bridge); err != nil {
				return nil, err
			}
		}
		h.links[end.bridge] = bridge
	}
	bridge := h.links[end.bridge]
	if bridge.Type() != "bridge" {
		h.note(end.bridge, "the bridge %s was gone", end.bridge)
		return nil, fmt.Errorf("a %s device has its name", bridge.Type())
	}
	return bridge, h.restoreUp(bridge)
}

func (h *hostState) restorePort(end *hostEnd, veth, bridge netlink.Link) error {
	if veth.Attrs().MasterIndex == bridge.Attrs().Index {
		return nil
	}
	h.note(end.veth, "%s was not on the bridge %s", end.veth, end.bridge)
	if err := netlink.LinkSetMaster(veth, bridge); err != nil {
		return err
	}
	if end.fromLoopback { // A new bridge has lost what mapping the port had set.
		if err := h.turnOn("ipv4/conf/" + end.bridge + "/route_localnet"); err != nil {
			return err
		}
	}
	if end.settings.HairpinMode {
		return netlink.LinkSetHairpin(veth, true)
	}
	return nil
}

func (h *hostState) restoreUp(link netlink.Link) error {
	if isUp(link) {
		return nil
	}
	h.note(link.Attrs().Name, "%s was down", link.Attrs().Name)
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	link.Attrs().Flags |= net.FlagUp
	return nil
}

// restoreGateway makes the host route for the allocation. It leaves alone a route that leads elsewhere.
func (h *hostState) restoreGateway(end *hostEnd, link netlink.Link) error {
	name, index := link.Attrs().Name, link.Attrs().Index
	for _, gateway := range end.gateways {
		settings := []string{"ipv6/conf/all/forwarding"}
		if gateway.Addr().Is4() {
			settings = []string{"ipv4/ip_forward", "ipv4/conf/" + name + "/forwarding"}
		}
		for _, setting := range settings {
			if err := h.turnOn(setting); err != nil {
				return err
			}
		}
		if key := (linkAddress{index, gateway.Addr()}); !h.addresses[key] {
			h.note(name, "%s had lost the address %s", name, gateway)
			if err := addAddress(link, gateway); err != nil {
				return err
			}
			h.addresses[key] = true
		}
	}
	for _, to := range end.routes {
		if h.routes[to] {
			continue
		}
		h.note(name, "the host's route to %s was gone", to)
		// This is the route that the kernel makes for an address, and may just have made.
		route := &netlink.Route{LinkIndex: index, Dst: netipx.PrefixIPNet(to), Scope: netlink.SCOPE_LINK}
		if to.Addr().Is6() {
			route.Priority = connectedPriority6
		}
		if err := netlink.RouteAdd(route); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add the route to %s: %w", to, err)
		}
		h.routes[to] = true
	}
	return nil
}

// turnOn sets one of the kernel's network settings to 1, unless it is that already.
func (h *hostState) turnOn(setting string) error {
	if err, seen := h.settings[setting]; seen {
		return err
	}
	path := filepath.Join("/proc/sys/net", setting)
	value, err := os.ReadFile(path)
	if err == nil && string(bytes.TrimSpace(value)) == "0" {
		err = os.WriteFile(path, []byte("1"), 0o644)
		if err == nil {
			h.restoredSettings = append(h.restoredSettings, setting)
		}
	}
	h.settings[setting] = err
	return err
}
