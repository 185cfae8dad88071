package probe

import (
	"net/netip"
	"slices"
)

// Inventory is the host's interfaces, without the veths of allocations.
type Inventory struct {
	Links   []Link
	Devices []Device
}

// Device is one of the host's interfaces, in any state.
type Device struct {
	Name     string
	AltNames []string
	Type     string // such as device, bridge or vlan
	MAC      string
	MTU      int
	Ethernet bool
	Up       bool
	Carrier  bool
	// DefaultRoute is as in Link.
	DefaultRoute bool
	Addresses    []netip.Prefix
	// PortOf names the bridge or bond that has it as a port.
	PortOf string
	// Parent names the interface on which a macvlan, ipvlan or vlan is stacked.
	Parent   string
	VLAN     int
	Passthru bool
}

func (i Inventory) find(match func(Device) bool) *Device {
	if at := slices.IndexFunc(i.Devices, match); at >= 0 {
		return &i.Devices[at]
	}
	return nil
}

// named returns the device that the kernel finds under a name, or nil.
func (i Inventory) named(name string) *Device {
	return i.find(func(d Device) bool { return d.Name == name || slices.Contains(d.AltNames, name) })
}
