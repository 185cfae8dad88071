package network

import (
	"errors"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// forgetFlows removes the tracked UDP flows to ports of one family. Only a flow's first
// packet passes the NAT rules, so a steady sender would never reach a port's new holder.
func forgetFlows(ports []PortMapping) error {
	if len(ports) == 0 {
		return nil
	}
	family := netlink.InetFamily(netlink.FAMILY_V6)
	if ports[0].HostIP.Is4() {
		family = netlink.FAMILY_V4
	}
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, udpFlowsTo(ports))
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		_, err = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, udpFlowsTo(ports))
	}
	return err
}

type udpFlowsTo []PortMapping

func (ports udpFlowsTo) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	to, _ := netipx.FromStdIP(flow.Forward.DstIP)
	return flow.Forward.Protocol == unix.IPPROTO_UDP && slices.ContainsFunc(ports, func(m PortMapping) bool {
		return m.HostPort == int(flow.Forward.DstPort) && (m.HostIP.IsUnspecified() || m.HostIP.WithZone("") == to)
	})
}
