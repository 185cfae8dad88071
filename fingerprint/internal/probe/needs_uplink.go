package probe

import (
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/internal/resource/cni"
	"github.com/berth-scheduler/berth/internal/resource/lan"
)

// uplinkProblem is for a bridge that joins allocations to a LAN. Without its uplink the plugin
// would succeed all the same, and would even make the bridge anew, but it would lead nowhere.
func (c *CNI) uplinkProblem(want cni.HostBridge, host Inventory) string {
	if want.IsGateway {
		return ""
	}
	uplinks := host.uplinks(want.Name)
	if len(uplinks) == 0 {
		if c.uplinked[want.Name] {
			return fmt.Sprintf("bridge: %s has lost its uplink: restore it, or restart the agent if it is to have none", want.Name)
		}
		return ""
	}
	if c.uplinked == nil {
		c.uplinked = map[string]bool{}
	}
	c.uplinked[want.Name] = true
	if anyCarrier(uplinks) {
		return ""
	}
	return fmt.Sprintf("bridge: %s's uplink %s has no carrier: check its cable or its peer", want.Name, uplinks[0].Name)
}

func (i Inventory) uplinks(bridge string) []Device {
	return slices.DeleteFunc(slices.Clone(i.Devices), func(d Device) bool { return d.PortOf != bridge || !lan.IsUplink(d.Type, d.Name) })
}

func anyCarrier(devices []Device) bool {
	return slices.ContainsFunc(devices, func(d Device) bool { return d.Carrier })
}

// unplugged reports whether a device has lost its way to other machines. A bridge's own carrier
// comes and goes with its containers, so its uplinks tell; without any, it serves only this host.
func (i Inventory) unplugged(device *Device) bool {
	if device.Type != "bridge" {
		return !device.Carrier
	}
	uplinks := i.uplinks(device.Name)
	return len(uplinks) > 0 && !anyCarrier(uplinks)
}
