package probe

import (
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/internal/cniconf"
	"github.com/berth-scheduler/berth/internal/lan"
)

// uplinkProblem is for a bridge that joins allocations to a LAN. Without its uplink the plugin
// would succeed all the same, and would even make the bridge anew, but it would lead nowhere.
func (c *CNI) uplinkProblem(want cniconf.HostBridge, host Inventory) string {
	if want.IsGateway {
		return ""
	}
	uplinks := slices.DeleteFunc(slices.Clone(host.Devices), func(d Device) bool {
		return d.PortOf != want.Name || !lan.IsUplink(d.Type, d.Name)
	})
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
	if slices.ContainsFunc(uplinks, func(d Device) bool { return d.Carrier }) {
		return ""
	}
	return fmt.Sprintf("bridge: %s's uplink %s has no carrier: check its cable or its peer", want.Name, uplinks[0].Name)
}
