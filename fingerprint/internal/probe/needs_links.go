package probe

import (
	"cmp"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

func (i Inventory) master(want cni.Master) *Device {
	if want.Name == "" {
		return i.find(func(d Device) bool { return d.DefaultRoute })
	}
	return i.named(want.Name)
}

// masterProblem says why an existing master cannot carry the allocation's interface.
func (i Inventory) masterProblem(want cni.Master, master *Device) string {
	rival := i.find(func(d Device) bool {
		return d.Parent == master.Name && !canShare(want, stackedOn(d))
	})
	var problem string
	switch {
	case !master.Ethernet:
		problem = "is no Ethernet interface: name another"
	case !master.Up:
		problem = fmt.Sprintf("is down: run `ip link set %s up`", master.Name)
	case !master.Carrier:
		problem = "has no carrier: check its cable or its peer"
	case want.MTU > master.MTU:
		problem = fmt.Sprintf("has MTU %d, below the file's %d: raise the one or lower the other", master.MTU, want.MTU)
	case master.PortOf != "" && want.Type != "vlan":
		problem = fmt.Sprintf("is a port of %s: name that instead", master.PortOf)
	case want.Passthru() && master.DefaultRoute:
		problem = "has the host's default route, and passthru would take all its traffic: use another mode or interface"
	case rival != nil:
		problem = fmt.Sprintf("already carries %s %s, which excludes it: remove that, or name another", rival.Type, rival.Name)
	default:
		return ""
	}
	return fmt.Sprintf("%s: master %s %s", want.Type, master.Name, problem)
}

func missingMaster(want cni.Master) string {
	if want.Name == "" {
		return want.Type + `: the host has no default route, whose interface would be the master: set "master"`
	}
	return fmt.Sprintf("%s: master %s does not exist: create it, or name another", want.Type, want.Name)
}

// stackedOn returns the use that a host's own device makes of its parent.
func stackedOn(d Device) cni.Master {
	use := cni.Master{Type: strings.Replace(d.Type, "vtap", "vlan", 1), VLAN: d.VLAN}
	if d.Passthru {
		use.Mode = "passthru"
	}
	return use
}

// canShare reports whether the kernel stacks both on one master.
func canShare(a, b cni.Master) bool {
	receives := func(m cni.Master) bool { return m.Type == "macvlan" || m.Type == "ipvlan" }
	switch {
	case a.Type == "vlan" && b.Type == "vlan":
		return a.VLAN != b.VLAN
	case !receives(a) || !receives(b):
		return true
	case a.Type == "ipvlan" && b.Type == "ipvlan":
		// The mode is the master's, so a second one would change it for the first.
		return a.Mode == "" || b.Mode == "" || a.Mode == b.Mode
	}
	return a.Type == b.Type && !a.Passthru() && !b.Passthru()
}

// device finds the interface that host-device would take. Its label is the same whether or not that is on the host.
func (i Inventory) device(root fs.FS, want cni.Device) (label string, found *Device) {
	var patterns []string
	switch {
	case want.Name != "":
		return want.Name, i.named(want.Name)
	case want.MAC != "":
		mac, err := net.ParseMAC(want.MAC)
		return want.MAC, i.find(func(d Device) bool { return err == nil && d.MAC == mac.String() })
	case want.KernelPath != "":
		patterns = []string{path.Join(".", want.KernelPath, "net/*")}
	default:
		dir := path.Join(pciDevices, want.PCIAddress)
		patterns = []string{dir + "/net/*", dir + "/virtio*/net/*"}
	}
	label = cmp.Or(want.KernelPath, want.PCIAddress)
	for _, pattern := range patterns {
		if matches, _ := fs.Glob(root, pattern); len(matches) > 0 {
			return label, i.named(path.Base(matches[0]))
		}
	}
	return label, nil
}

const pciDevices = "sys/bus/pci/devices"

// drivenFromUserSpace reports whether a PCI device is set up for DPDK, and so rightly has no interface.
func drivenFromUserSpace(root fs.FS, address string) bool {
	driver, _ := fs.ReadLink(root, path.Join(pciDevices, address, "driver"))
	return address != "" && slices.Contains([]string{"vfio-pci", "uio_pci_generic", "igb_uio"}, path.Base(driver))
}

// deviceProblem says why an existing device cannot move into an allocation.
func deviceProblem(device *Device) string {
	switch {
	case device.DefaultRoute:
		return fmt.Sprintf("host-device: %s has the host's default route, so taking it would cut the node off: name another", device.Name)
	case device.Type == "bridge" || device.Type == "bond" || device.Name == "lo":
		return fmt.Sprintf("host-device: the kernel does not let %s leave the host: name another", device.Name)
	}
	return ""
}

// bridgeProblem says why the bridge plugin would refuse an existing device.
func bridgeProblem(want cni.HostBridge, device *Device) string {
	if device.Type != "bridge" {
		return fmt.Sprintf("bridge: %s exists and is no bridge: name another", device.Name)
	}
	for _, gateway := range want.Gateways {
		clash := slices.IndexFunc(device.Addresses, func(p netip.Prefix) bool { return clashes(p, gateway) })
		if clash >= 0 && !want.Force && !slices.Contains(want.Gateways, device.Addresses[clash]) {
			return fmt.Sprintf("bridge: %s has the address %s, not %s: remove that, or name another bridge",
				device.Name, device.Addresses[clash], gateway)
		}
	}
	return ""
}

// lacksGateway reports whether the bridge plugin would give an existing bridge a new address.
func lacksGateway(want cni.HostBridge, device *Device) bool {
	if len(want.Gateways) == 0 { // A pool or DHCP names it. The plugin replaces an address only by force.
		hasAddress := slices.ContainsFunc(device.Addresses, func(p netip.Prefix) bool { return p.Addr().IsGlobalUnicast() })
		return want.IsGateway && (want.Force || !hasAddress)
	}
	return slices.ContainsFunc(want.Gateways, func(gateway netip.Prefix) bool { return !slices.Contains(device.Addresses, gateway) })
}

// sharedGateway is the problem of a bridge that would take an address which the LAN's router or another node may have.
func sharedGateway(want cni.HostBridge) string {
	gateway := "the gateway's address"
	if len(want.Gateways) > 0 {
		gateway += " " + want.Gateways[0].String()
	}
	return fmt.Sprintf("bridge: %s leads to other machines, and would take %s on every node: remove isGateway and isDefaultGateway "+
		"or, if only this node is the gateway, give %[1]s that address yourself and remove forceAddress", want.Name, gateway)
}

// clashes reports whether the bridge plugin would keep only one of two addresses.
func clashes(a, b netip.Prefix) bool { return a.Addr().Is4() && b.Addr().Is4() || a.Overlaps(b) }
