package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// findUnderlay looks for the interface that has the endpoint. own names the devices that are not the host's.
func findUnderlay(endpoint netip.Addr, own ...string) (*underlay, error) {
	if !endpoint.IsValid() {
		return nil, errors.New(`the host network "default" has no address for the tunnel: fix its host_network block`)
	}
	addresses, err := list(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	var skipped []int
	for _, name := range own {
		if link, err := netlink.LinkByName(name); err == nil {
			skipped = append(skipped, link.Attrs().Index)
		}
	}
	under := &underlay{endpoint: endpoint}
	for _, address := range addresses {
		prefix := prefixOf(address.IPNet)
		if !slices.Contains(skipped, address.LinkIndex) {
			under.addresses = append(under.addresses, prefix)
		}
		if prefix.Addr() != endpoint {
			continue
		}
		if link, err := netlink.LinkByIndex(address.LinkIndex); err == nil {
			under.device, under.mtu = link.Attrs().Name, link.Attrs().MTU
		}
	}
	if under.device == "" {
		return nil, fmt.Errorf("no interface has the tunnel's address %s: bring it back, or set network_interface", endpoint)
	}
	return under, nil
}

// findTunnel returns nil if there is no device of that name.
func findTunnel(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return nil, nil
	}
	return link, err
}

func removeVXLAN(name string) error {
	link, err := findTunnel(name)
	if device, ok := link.(*netlink.Vxlan); ok {
		err = netlink.LinkDel(device)
	}
	return err
}

// ensureVXLAN returns the index of the device, which is up.
func ensureVXLAN(name string, plan vxlan, log hclog.Logger) (int, error) {
	link, err := ensureDevice(name, plan, log)
	if err != nil {
		return 0, err
	}
	return link.Attrs().Index, nil
}

func ensureDevice(name string, plan vxlan, log hclog.Logger) (netlink.Link, error) {
	link, err := findTunnel(name)
	if err != nil {
		return nil, err
	}
	have, ok := link.(*netlink.Vxlan)
	if link != nil && !ok {
		return nil, fmt.Errorf("a %s device has that name: remove it, or change bridge_network_name", link.Type())
	}
	if have == nil || have.VxlanId != vxlanID || have.Port != vxlanPort || addrOf(have.SrcAddr) != plan.endpoint ||
		have.Learning || have.VtepDevIndex != 0 || have.MasterIndex != 0 {
		log.Info("creating the tunnel", "device", name, "address", plan.endpoint, "mtu", plan.mtu)
		link, err = createDevice(name, plan)
		if err != nil {
			return nil, err
		}
	}
	attrs := link.Attrs()
	if !bytes.Equal(attrs.HardwareAddr, plan.mac[:]) {
		if err := netlink.LinkSetHardwareAddr(link, plan.mac[:]); err != nil {
			return nil, fmt.Errorf("set its MAC address: %w", err)
		}
	}
	if attrs.MTU != plan.mtu {
		if err := netlink.LinkSetMTU(link, plan.mtu); err != nil {
			return nil, fmt.Errorf("set its MTU to %d: %w", plan.mtu, err)
		}
	}
	if attrs.Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(link); errors.Is(err, unix.EADDRINUSE) {
			return nil, fmt.Errorf("UDP port %d is taken: stop what listens on it", vxlanPort)
		} else if err != nil {
			return nil, fmt.Errorf("bring it up: %w", err)
		}
	}
	return link, nil
}

func createDevice(name string, plan vxlan) (netlink.Link, error) {
	if err := removeVXLAN(name); err != nil {
		return nil, err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = name, plan.mtu, plan.mac[:]
	device := &netlink.Vxlan{LinkAttrs: attrs, VxlanId: vxlanID, Port: vxlanPort, SrcAddr: plan.endpoint.AsSlice(), UDPCSum: true}
	switch err := netlink.LinkAdd(device); {
	case errors.Is(err, unix.EEXIST):
		return nil, fmt.Errorf("another device has VXLAN ID %d on UDP port %d: remove it, and run one client in a network namespace",
			vxlanID, vxlanPort)
	case errors.Is(err, unix.EOPNOTSUPP):
		return nil, errors.New(`the kernel has no VXLAN: install its module, or use backend "none"`)
	case err != nil:
		return nil, fmt.Errorf("create it: %w", err)
	}
	return netlink.LinkByName(name)
}

// acceptAnyPath lets a peer's packets arrive in a tunnel other than the one that leads to it, as they do during a change.
// Loose filtering outranks the host's strict one. Where the setting is read-only, the host's stands.
func acceptAnyPath(name string) {
	const loose = "2\n"
	path := filepath.Join("/proc/sys/net/ipv4/conf", name, "rp_filter")
	if now, err := os.ReadFile(path); err == nil && string(now) != loose {
		_ = os.WriteFile(path, []byte(loose), 0)
	}
}

// list repeats a listing that a change interrupted. The last is good enough: the next pass fixes what it missed.
func list[T any](dump func() ([]T, error)) (items []T, err error) {
	for range 5 {
		items, err = dump()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			return items, err
		}
	}
	return items, nil
}

func addrOf(ip net.IP) netip.Addr {
	address, _ := netipx.FromStdIP(ip)
	return address
}

func prefixOf(subnet *net.IPNet) netip.Prefix {
	if subnet == nil {
		return netip.Prefix{}
	}
	prefix, _ := netipx.FromStdIPNet(subnet)
	return prefix
}
